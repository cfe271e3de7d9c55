"""Cuts the arguments of a decoder layer into micro-batches, and joins its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor in a structure."""

    index: int


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)(map_leaves(function, item) for item in tree)
    return function(tree)


def take_tensors(tree: Any) -> tuple[Any, list[torch.Tensor]]:
    tensors: list[torch.Tensor] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        tensors.append(leaf)
        return Slot(len(tensors) - 1)

    return map_leaves(take, tree), tensors


def put_tensors(tree: Any, tensors: Sequence[torch.Tensor]) -> Any:
    return map_leaves(lambda leaf: tensors[leaf.index] if isinstance(leaf, Slot) else leaf, tree)


@dataclass(frozen=True)
class Batch:
    """Some of the windows."""

    start: int
    count: int
    total: int
    length: int

    def _axis(self, shape: Sequence[int], windows: int) -> int | None:
        if tuple(shape[:2]) == (windows, self.length):
            return 0
        # Several streams of hidden states, or of positions.
        if tuple(shape[1:3]) == (windows, self.length) and shape[0] > 1:
            return 1
        return 0 if len(shape) > 2 and shape[0] == windows else None

    def cut(self, whole: torch.Tensor) -> torch.Tensor:
        axis = self._axis(whole.shape, self.total)
        return whole if axis is None else whole.narrow(axis, self.start, self.count)

    def enlarge(self, part: torch.Tensor) -> torch.Tensor:
        """Zeros for all windows, of which `cut` gives the shape of `part`."""
        shape = list(part.shape)
        axis = self._axis(shape, self.count)
        if axis is None and self.count != self.total:
            raise ValueError(f"a layer's result of shape {shape} has no axis of windows")
        if axis is not None:
            shape[axis] = self.total
        return part.new_zeros(shape)


def batches(total: int, length: int, tokens: int) -> Iterator[Batch]:
    step = max(1, tokens // length)
    return (Batch(i, min(step, total - i), total, length) for i in range(0, total, step))
