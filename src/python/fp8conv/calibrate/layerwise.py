"""A forward and a backward pass over all windows, with one decoder layer in memory at a time.

The model's own forward pass runs once. Each layer in it is replaced by an autograd function that
loads the weights and keeps the input; on the way back it runs the layer again, and measures.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import MutableMapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch

from fp8conv.calibrate.attention import watching_attention
from fp8conv.calibrate.batching import Batch, batches, put_tensors, take_tensors
from fp8conv.calibrate.budget import choose_widths
from fp8conv.calibrate.device import batch_tokens, determinism, free_bytes
from fp8conv.calibrate.entries import write_layer
from fp8conv.calibrate.errors import CalibrationError, CalibrationWarning, first_line, nonfinite
from fp8conv.calibrate.loss import loss_gradient, replaced_forward
from fp8conv.calibrate.model import Model, Part
from fp8conv.calibrate.output import StatisticsFile
from fp8conv.calibrate.progress import Progress
from fp8conv.calibrate.recorder import Recorder
from fp8conv.calibrate.stash import Fetch, Stash

Gradients = Sequence["torch.Tensor | None"]


@dataclass
class _Visit:
    """A call of a decoder layer, with slots for its tensors."""

    index: int
    name: str
    forward: Any
    keywords: list[str]
    arguments: Any  # the positional ones, and the keywords' values
    inputs: list[Fetch] = field(default_factory=list)
    result: Any = None


class _TrunkDone(Exception):
    """Carries the trunk's output out of the model, before it computes all logits at once."""


class _NoGradient(Exception):
    pass


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, passes: _Passes, visit: _Visit, _anchor: Any, *inputs: Any) -> Any:
        ctx.passes, ctx.visit = passes, visit
        ctx.set_materialize_grads(False)
        return tuple(passes.advance(visit, inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, None, None, *ctx.passes.replay(ctx.visit, gradients, ctx.needs_input_grad[3:])


class _Passes:
    def __init__(
        self, model: Model, ids: torch.Tensor, file: StatisticsFile, progress: Progress
    ) -> None:
        self._model, self._file, self._progress = model, file, progress
        self._ids = ids.to(model.device)
        self._batches = list(batches(len(ids), ids.shape[1], batch_tokens(model.device)))
        self._widths = choose_widths(model)
        layer_bytes = model.parameter_count // len(model.layers) * model.dtype.itemsize
        spare = max(0, free_bytes(model.device) - 4 * layer_bytes) if self._ids.is_cuda else 0
        self._layer_inputs = Stash(spare * 2 // 5)
        self._weight_inputs = Stash(spare // 5)
        self._pending: dict[int, _Visit] = {}
        self._shared: dict[tuple[str, int], MutableMapping[Any, Any]] = {}
        # No weight needs a gradient, so this is what makes autograd record.
        self._anchor = torch.zeros((), device=model.device, requires_grad=True)
        self._is_strict = True
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def close(self) -> None:
        self._writer.shutdown()
        self._layer_inputs.clear()
        self._weight_inputs.clear()

    def _part(self, index: int) -> Part:
        parts = self._model.layer_parts
        return parts[index] if 0 <= index < len(parts) else ()

    def _call(self, visit: _Visit, inputs: Sequence[Any], batch: Batch, again: bool) -> Any:
        positional, values = put_tensors(visit.arguments, inputs)
        keywords = dict(zip(visit.keywords, values, strict=True))
        for name, value in keywords.items():
            # Some layers leave their keys and values in a dictionary for later ones.
            if isinstance(value, MutableMapping):
                own = self._shared.setdefault((name, batch.start), copy.copy(value))
                keywords[name] = copy.copy(own) if again else own
        return visit.forward(*positional, **keywords)

    def _enter(self, index: int, name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments, tensors = take_tensors((args, list(kwargs.values())))
        visit = _Visit(index, name, forward, list(kwargs), arguments)
        self._pending[id(visit)] = visit
        outputs = _Layer.apply(self, visit, self._anchor, *tensors)
        return put_tensors(visit.result, outputs)

    def advance(self, visit: _Visit, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        # Masks and rotary tables are the same for many layers; the hidden states come first.
        visit.inputs = [
            self._layer_inputs.put(t) if i == 0 or t.requires_grad else t.detach
            for i, t in enumerate(inputs)
        ]
        outputs: list[torch.Tensor] = []
        then = self._part(visit.index + 1) or self._model.head_part
        with self._model.loaded(self._part(visit.index), then):
            for batch in self._batches:
                cut = [batch.cut(t) for t in inputs]
                cut[0] = cut[0].clone()  # a layer may add to it in place
                visit.result, parts = take_tensors(self._call(visit, cut, batch, again=False))
                outputs = outputs or [batch.enlarge(part) for part in parts]
                for whole, part in zip(outputs, parts, strict=True):
                    batch.cut(whole).copy_(part)
                self._progress.advance()
        if not torch.linalg.vector_norm(outputs[0], torch.inf).isfinite():
            raise nonfinite(visit.name)
        return outputs

    def _differentiate(
        self,
        visit: _Visit,
        inputs: list[Any],
        gradients: Gradients,
        batch: Batch,
        recorder: Recorder,
    ) -> Gradients:
        with torch.enable_grad(), recorder.watching():
            result = self._call(visit, [inputs[0].clone(), *inputs[1:]], batch, again=True)
        pairs = [
            (output, batch.cut(gradient))
            for output, gradient in zip(take_tensors(result)[1], gradients, strict=True)
            if gradient is not None and output.requires_grad
        ]
        if not pairs:
            raise _NoGradient(f"{visit.name} passes none on")
        outputs, slopes = zip(*pairs, strict=True)
        leaves = [t for t in inputs if t.requires_grad]
        try:
            with determinism(self._model.device, self._is_strict):
                found = iter(torch.autograd.grad(outputs, leaves, slopes, allow_unused=True))
        except RuntimeError as error:
            if self._is_strict and "deterministic" in str(error):
                self._is_strict = False
                return self._differentiate(visit, inputs, gradients, batch, recorder)
            if "memory" in str(error):
                raise
            raise _NoGradient(f"{visit.name}: {first_line(error)}") from error
        return [next(found) if t.requires_grad else None for t in inputs]

    def replay(
        self, visit: _Visit, gradients: Gradients | None, needed: Sequence[bool]
    ) -> Gradients:
        """Measures a layer, and returns the gradients at those inputs that need one."""
        inputs = [fetch() for fetch in visit.inputs]
        sums: dict[int, torch.Tensor] = {}
        self._weight_inputs.clear()
        layer = self._model.layers[visit.name]
        part, then = self._part(visit.index), self._part(visit.index - 1)
        with (
            self._model.loaded(part, then, describe=True) as weights,
            watching_attention(visit.name, layer, weights) as attention,
        ):
            recorder = Recorder(weights, self._weight_inputs)
            for batch in self._batches:
                cut = [batch.cut(t).detach() for t in inputs]
                found: Gradients = ()
                if gradients is None:
                    with torch.no_grad(), recorder.watching():
                        self._call(visit, cut, batch, again=True)
                else:
                    cut = [t.requires_grad_(i == 0 or needed[i]) for i, t in enumerate(cut)]
                    found = self._differentiate(visit, cut, gradients, batch, recorder)
                for i, gradient in enumerate(found):
                    if gradient is not None:
                        if i not in sums:
                            sums[i] = torch.zeros_like(inputs[i])
                        batch.cut(sums[i]).add_(gradient)
                recorder.keep()
                self._progress.advance()
        if 0 in sums and not torch.linalg.vector_norm(sums[0], torch.inf).isfinite():
            raise _NoGradient(f"it is not finite in {visit.name}")
        self._write(recorder, attention)
        del self._pending[id(visit)]
        visit.inputs = []
        return [sums.get(i) if need else None for i, need in enumerate(needed)]

    def _write(self, recorder: Recorder, attention: dict[str, torch.Tensor]) -> None:
        families = recorder.finish(self._widths)
        self._wait()
        self._writing = self._writer.submit(
            write_layer, self._file, families, attention, self._ids.numel()
        )

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _run_trunk(self) -> tuple[Any, Recorder]:
        """Its output, and what watches any projections that it has outside the layers."""
        model = self._model

        def stop(_module: Any, _inputs: Any, output: Any) -> None:
            raise _TrunkDone(output)

        def anchor(_module: Any, _inputs: Any, output: torch.Tensor) -> Any:
            return output + self._anchor

        self._progress.start("forward pass", len(model.layers) * len(self._batches))
        with contextlib.ExitStack() as stack:
            loaded = model.loaded(model.trunk_part, then=self._part(0), describe=True)
            recorder = Recorder(stack.enter_context(loaded), self._weight_inputs)
            stack.enter_context(recorder.watching())
            stack.enter_context(model.trunk.register_forward_hook(stop))
            stack.enter_context(model.module.get_input_embeddings().register_forward_hook(anchor))
            for index, (name, layer) in enumerate(model.layers.items()):
                enter = functools.partial(self._enter, index, name, layer.forward)
                stack.enter_context(replaced_forward(layer, enter))
            try:
                model.module(input_ids=self._ids, use_cache=False)
            except _TrunkDone as done:
                return done.args[0], recorder
        raise CalibrationError(f"{model.checkpoint.folder}: its decoder did not run")

    def run(self, seed: int) -> None:
        model = self._model
        output, around_layers = self._run_trunk()
        last = self._part(len(model.layers) - 1)
        with model.loaded(model.head_part, then=last, describe=True) as weights:
            recorder = Recorder(weights, self._weight_inputs)
            gradient = loss_gradient(model, output, self._ids, seed, recorder, self._progress)
        self._write(recorder, {})

        self._progress.start("backward pass", len(self._pending) * len(self._batches))
        reason = "none reaches some layers"
        try:
            output.last_hidden_state.backward(gradient)
        except (_NoGradient, RuntimeError) as error:
            if "memory" in str(error):
                raise
            reason = first_line(error)
        if self._pending:
            warnings.warn(
                f"the gradient cannot be had ({reason}), so in {len(self._pending)} of "
                f"{len(model.layers)} layers all tokens count alike",
                CalibrationWarning,
                stacklevel=4,
            )
        for visit in reversed(list(self._pending.values())):
            self.replay(visit, None, ())
        around_layers.keep()
        self._write(around_layers, {})
        self._wait()


def measure(
    model: Model, ids: torch.Tensor, seed: int, file: StatisticsFile, progress: Progress
) -> None:
    with contextlib.closing(_Passes(model, ids, file, progress)) as passes, torch.enable_grad():
        passes.run(seed)
