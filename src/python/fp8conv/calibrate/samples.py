"""The windows of tokens to measure on: the caller's, a text's, or the model's own."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from fp8conv.calibrate import method
from fp8conv.calibrate.device import free_bytes
from fp8conv.calibrate.errors import CalibrationError, CalibrationWarning, first_line, nonfinite
from fp8conv.calibrate.loss import draw, uniform
from fp8conv.calibrate.model import Model
from fp8conv.calibrate.progress import Progress
from fp8conv.calibrate.text import read_windows

_MOST_SAMPLED_AT_ONCE = 32768
_CACHE_BYTES = {"cpu": 2 << 30, "cuda": 6 << 30}


def _check_length(model: Model, length: int) -> None:
    longest = getattr(model.text_config, "max_position_embeddings", None)
    if longest and length > longest > 0:
        raise CalibrationError(f"a window of {length} tokens is more than the model's {longest}")


def _shape(model: Model, tokens: int | None, window: int | None) -> tuple[int, int]:
    """How many windows, and how long."""
    tokens = tokens or method.DEFAULT_TOKENS
    if window is None:
        longest = getattr(model.text_config, "max_position_embeddings", None) or 0
        window = longest if 0 < longest < method.DEFAULT_WINDOW else method.DEFAULT_WINDOW
    window = min(window, tokens)
    _check_length(model, window)
    return -(-tokens // window), window


def given(model: Model, windows: torch.Tensor | Sequence[Sequence[int]]) -> torch.Tensor:
    rows = [torch.as_tensor(row) for row in windows]
    if len({row.shape for row in rows}) != 1 or rows[0].ndim != 1 or rows[0].is_floating_point():
        raise CalibrationError("the windows must be rows of token ids, all of one length")
    ids = torch.stack(rows).cpu().long()
    _check_length(model, ids.shape[1])
    vocabulary = len(model.module.get_input_embeddings().weight)
    if not ids.numel() or ids.min() < 0 or ids.max() >= vocabulary:
        raise CalibrationError(f"the token ids must lie within the model's {vocabulary}")
    return ids


def _tokenizer(model: Model) -> Any:
    folder = model.checkpoint.folder
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=model.trust_remote_code
        )
    except Exception as error:
        raise CalibrationError(
            f"{folder}: --text needs its tokenizer, which does not load ({first_line(error)})"
        ) from error
    # Without any files, transformers makes up a tokenizer of special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise CalibrationError(f"{folder}: --text needs its tokenizer, and it has none")
    return tokenizer


def from_text(model: Model, path: Path, tokens: int | None, window: int | None) -> torch.Tensor:
    count, length = _shape(model, tokens, window)
    ids = given(model, read_windows(path, _tokenizer(model), count, length))
    if ids.numel() < count * length:
        message = f"{path}: it fills only {ids.numel():,} of the {count * length:,} tokens"
        warnings.warn(message, CalibrationWarning, stacklevel=3)
    return ids


def _first_token(model: Model) -> int:
    """What a document follows."""
    vocabulary = len(model.module.get_input_embeddings().weight)
    for name in ("bos_token_id", "eos_token_id"):
        for config in (model.text_config, model.module.config):
            found = getattr(config, name, None)
            found = found[0] if isinstance(found, list) and found else found
            if isinstance(found, int) and 0 <= found < vocabulary:
                return found
    return 0


def _generate(model: Model, chances: torch.Tensor, progress: Progress) -> torch.Tensor:
    """At temperature 1, past any end of text, and whatever the model's own settings say."""
    count, length = chances.shape
    ids = torch.full((count, 1), _first_token(model), device=model.device)
    is_finite = torch.ones((), dtype=torch.bool, device=model.device)

    def choose(so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        progress.advance(count)
        probabilities = scores.softmax(-1)
        is_finite.logical_and_(probabilities.sum().isfinite())
        drawn = draw(probabilities, chances[:, so_far.shape[1]])
        return torch.zeros_like(scores).scatter_(1, drawn, 1)

    if length > 1:
        model.module.generation_config = transformers.GenerationConfig()
        ids = model.module.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=length - 1,
            do_sample=False,
            use_cache=True,
            eos_token_id=None,
            logits_processor=transformers.LogitsProcessorList([choose]),
        )
    if not is_finite:
        raise nonfinite(str(model.checkpoint.folder))
    return ids.cpu()


def _cache_bytes_per_token(model: Model) -> int:
    """About: an upper bound for most models."""
    hidden = getattr(model.text_config, "hidden_size", 4096)
    if not getattr(model.text_config, "is_heterogeneous", False):
        heads = getattr(model.text_config, "num_attention_heads", None) or 1
        hidden = (
            hidden * (getattr(model.text_config, "num_key_value_heads", None) or heads) // heads
        )
    return int(2 * len(model.layers) * hidden * model.dtype.itemsize)


def own(
    model: Model, tokens: int | None, window: int | None, seed: int, progress: Progress
) -> torch.Tensor:
    if tokens is None and model.device.type == "cpu":
        affordable = int(method.CPU_SAMPLING_WORK * torch.get_num_threads() / model.parameter_count)
        tokens = min(max(affordable, method.FEWEST_SAMPLED_TOKENS), method.DEFAULT_TOKENS)
    count, length = _shape(model, tokens, window)
    per_token = _cache_bytes_per_token(model)
    at_once = min(_CACHE_BYTES[model.device.type] // per_token, _MOST_SAMPLED_AT_ONCE)
    step = min(count, max(1, at_once // length))
    needed = model.parameter_count * model.dtype.itemsize + 2 * step * length * per_token
    free = free_bytes(model.device)
    if needed > 0.9 * free:
        raise CalibrationError(
            f"to sample its own text the whole model must be in memory: {needed / 1e9:.1f} GB, "
            f"and {model.device} has {free / 1e9:.1f} GB free; give --text FILE, which needs room "
            "for only one layer"
        )
    parts = [model.trunk_part, *model.layer_parts, model.head_part]
    progress.start("loading", len(parts))
    for part, then in zip(parts, [*parts[1:], ()], strict=True):
        model.load(part, then)
        progress.advance()
    progress.start("sampling", count * length)
    # The labels of the loss must not repeat these draws.
    chances = uniform((count, length), seed ^ 1 << 31, model.device)
    ids = torch.cat([_generate(model, some, progress) for some in chances.split(step)])
    for part in parts:
        model.free(part)
    return ids
