"""Sees every product with a weight, whichever module makes it and however it is spelled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fp8conv.calibrate.model import Weight

Segments = tuple[tuple[int, int, int], ...]  # a matrix of a stack, and its first and end token

# By function name: the positions of the input, the weight and the bias among the arguments.
_OPERANDS = {
    "linear": (0, 1, 2),
    "addmm": (1, 2, 0),
    **dict.fromkeys(("matmul", "__matmul__", "mm", "bmm"), (0, 1, None)),
    **dict.fromkeys(("grouped_mm", "_grouped_mm", "grouped_mm_fallback"), (0, 1, None)),
}


@dataclass
class Product:
    weight: Weight
    is_transposed: bool  # the inputs run down the weight's rows
    segments: Segments
    inputs: torch.Tensor  # [tokens, columns]
    outputs: torch.Tensor  # [tokens, rows], without the bias
    result: torch.Tensor  # as the model got it
    by_token: Callable[[torch.Tensor], torch.Tensor]  # from result's shape to that of outputs


def _segments(ends: Iterable[int]) -> Segments:
    bounds = enumerate(itertools.pairwise([0, *ends]))
    return tuple((index, start, end) for index, (start, end) in bounds if end > start)


class ProductWatcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, weights: Iterable[Weight], report: Callable[[Product], None]) -> None:
        super().__init__()
        self._weights: dict[int, list[Weight]] = {}
        for weight in weights:
            self._weights.setdefault(weight.values.untyped_storage().data_ptr(), []).append(weight)
        self._report = report

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _OPERANDS and len(args) > _OPERANDS[name][1] and result.numel():
            with torch.no_grad():
                product = self._recognize(name, args, kwargs, result)
            if product:
                self._report(product)
        return result

    def _find(self, view: torch.Tensor) -> tuple[Weight, int] | None:
        """The weight, and the matrix in it, that `view` is the whole of."""
        for weight in self._weights.get(view.untyped_storage().data_ptr(), ()):
            values = weight.values
            matrix = values.shape[-2] * values.shape[-1]
            offset = view.storage_offset() - values.storage_offset()
            if (
                0 <= offset < values.numel()
                and offset % matrix == 0
                and view.shape[:-2] in ((), values.shape[:-2])
                and sorted(view.shape[-2:]) == sorted(values.shape[-2:])
            ):
                return weight, offset // matrix
        return None

    def _recognize(self, name: str, args: Any, kwargs: Any, result: torch.Tensor) -> Product | None:
        input_at, weight_at, bias_at = _OPERANDS[name]
        inputs, view = args[input_at], args[weight_at]
        is_left = name != "linear" and not self._find(view) and inputs.ndim == 2 <= view.ndim
        if is_left:
            inputs, view = view.mT, inputs.mT
        found = self._find(view)
        if not found:
            return None
        weight, index = found
        column_axis = -1 if name == "linear" else -2
        is_transposed = view.stride(column_axis) != 1 and view.shape[column_axis] > 1
        inputs = inputs.detach().reshape(-1, inputs.shape[-1])
        rows = result.numel() // len(inputs)
        chosen: Any = slice(None)
        if view.ndim == 2:
            segments: Segments = ((index, 0, len(inputs)),)
        elif "grouped" in name:
            segments = _segments((kwargs["offs"] if "offs" in kwargs else args[2]).tolist())
        else:
            # Every expert gets every token, as zeros if it was not routed there.
            routed = inputs.any(-1)
            chosen = routed.nonzero()[:, 0]
            segments = _segments(routed.view(len(view), -1).sum(1).cumsum(0).tolist())
            inputs = inputs[chosen]

        def by_token(tensor: torch.Tensor) -> torch.Tensor:
            return (tensor.mT if is_left else tensor).reshape(-1, rows)[chosen]

        outputs = by_token(result.detach())
        bias = args[bias_at] if bias_at is not None and bias_at < len(args) else kwargs.get("bias")
        if bias is not None:
            outputs = outputs - bias
        if not segments:
            return None
        return Product(weight, is_transposed, segments, inputs, outputs, result, by_token)
