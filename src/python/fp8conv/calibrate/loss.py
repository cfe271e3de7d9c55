"""The gradient of the cross-entropy against labels drawn from the model's own predictions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from fp8conv.calibrate.device import batch_tokens
from fp8conv.calibrate.errors import nonfinite
from fp8conv.calibrate.model import Model
from fp8conv.calibrate.progress import Progress
from fp8conv.calibrate.recorder import Recorder

_LOGITS_PER_BATCH_TOKEN = 1 << 15


def uniform(shape: torch.Size | tuple[int, ...], seed: int, device: torch.device) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def draw(probabilities: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """A token for each row, [rows, 1], by a number from [0, 1) for each."""
    sums = probabilities.cumsum(-1)
    drawn = torch.searchsorted(sums, chances[:, None] * sums[:, -1:], right=True)
    return drawn.clamp(max=sums.shape[1] - 1)


@contextlib.contextmanager
def replaced_forward(module: Any, forward: Any) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def _logits(model: Model, kind: type, states: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """By the model's own forward pass, which may scale or cap them, with its trunk cut out."""
    with replaced_forward(model.trunk, lambda *_, **__: kind(last_hidden_state=states[None])):
        logits: torch.Tensor = model.module(input_ids=ids[None], use_cache=False).logits[0]
    return logits


def loss_gradient(
    model: Model, output: Any, ids: torch.Tensor, seed: int, recorder: Recorder, progress: Progress
) -> torch.Tensor:
    """Of the summed loss, at the hidden states in the trunk's `output`."""
    hidden = output.last_hidden_state.detach().flatten(0, 1)
    ids = ids.flatten()
    chances = uniform(ids.shape, seed, model.device)
    gradient = torch.empty_like(hidden)
    most = batch_tokens(model.device)
    step = min(most, max(16, most * _LOGITS_PER_BATCH_TOKEN // model.text_config.vocab_size))
    progress.start("output head", len(ids))
    for start in range(0, len(ids), step):
        chunk = slice(start, start + step)
        states = hidden[chunk].requires_grad_()
        with recorder.watching():
            logits = _logits(model, type(output), states, ids[chunk])
        slope = logits.detach().softmax(-1, dtype=torch.float32)
        labels = draw(slope, chances[chunk])
        slope.scatter_(1, labels, slope.gather(1, labels) - 1)
        (gradient[chunk],) = torch.autograd.grad(logits, states, slope.to(logits.dtype))
        recorder.keep()
        progress.advance(len(states))
    if not gradient.isfinite().all():
        raise nonfinite("the output head")
    return gradient.view(output.last_hidden_state.shape)
