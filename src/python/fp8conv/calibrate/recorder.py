"""Gathers, over the micro-batches of one layer, what its weights read, gave and were worth."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from fp8conv.calibrate import method, moments
from fp8conv.calibrate.budget import EXPERT_NUMBER, Widths
from fp8conv.calibrate.model import Source, Weight
from fp8conv.calibrate.products import Product, ProductWatcher, Segments
from fp8conv.calibrate.stash import Stash


@dataclass
class Input:
    """What some weights read: one list of tokens, or one for each of their experts."""

    pieces: dict[int, list[moments.Tokens]] = field(default_factory=dict)
    counts: dict[int, int] = field(default_factory=dict)
    own: dict[int, moments.Moments] = field(default_factory=dict)
    pooled: moments.Moments | None = None


@dataclass
class Member:
    """Where a family's sums belong in the checkpoint."""

    first_matrix: int
    sources: list[Source]
    origins: tuple[torch.Tensor, torch.Tensor] | None


@dataclass
class Family:
    """One weight, or the same weight of all of a layer's experts."""

    members: list[Member] = field(default_factory=list)
    matrices: int = 0
    is_stack: bool = False
    is_transposed: bool = False
    input: Input | None = None
    # Sums of squares over the tokens, [matrices, rows].
    outputs: torch.Tensor | None = None
    gradients: torch.Tensor | None = None


@dataclass
class _Use:
    family: Family
    segments: Segments
    outputs: torch.Tensor
    gradients: torch.Tensor | None = None
    token_gradients: torch.Tensor | None = None


@dataclass
class _Reading:
    held: torch.Tensor  # so that no other tensor gets its address
    vectors: torch.Tensor
    uses: list[_Use] = field(default_factory=list)


def _squared_norms(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.linalg.vector_norm(tensor, dim=axis, dtype=torch.float32).square()


def _row_squares(tensor: torch.Tensor, segments: Segments) -> torch.Tensor:
    norms = [
        torch.linalg.vector_norm(tensor[start:end], dim=0, dtype=torch.float32)
        for _, start, end in segments
    ]
    return torch.stack(norms).square()


def _add(sums: torch.Tensor | None, more: torch.Tensor, use: _Use) -> torch.Tensor:
    if sums is None:
        sums = more.new_zeros(use.family.matrices, more.shape[1])
    if len(more) == len(sums):
        return sums.add_(more)
    for (matrix, _, _), row in zip(use.segments, more, strict=True):
        sums[matrix].add_(row)
    return sums


class Recorder:
    def __init__(self, weights: list[Weight], stash: Stash) -> None:
        self._weights = weights
        self._stash = stash
        self._families: dict[str, Family] = {}
        self._places: dict[str, tuple[Family, int]] = {}
        self._readings: dict[object, _Reading] = {}
        for weight in weights:
            number = EXPERT_NUMBER.search(weight.name)
            first = int(number[0]) if number else 0
            family = self._families.setdefault(EXPERT_NUMBER.sub("*", weight.name), Family())
            family.members.append(Member(first, weight.sources, weight.origins))
            family.is_stack = weight.values.ndim == 3
            count = len(weight.values) if family.is_stack else 1
            family.matrices = max(family.matrices, first + count)
            self._places[weight.name] = family, first

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around a micro-batch's forward pass. `keep` follows its backward pass."""
        self._readings = {}
        with ProductWatcher(self._weights, self._see):
            yield

    def _see(self, product: Product) -> None:
        family, first = self._places[product.weight.name]
        family.is_transposed = product.is_transposed
        segments = tuple((first + matrix, start, end) for matrix, start, end in product.segments)
        use = _Use(family, segments, _row_squares(product.outputs, segments))
        inputs = product.inputs
        key = inputs.data_ptr(), inputs.shape, inputs.stride(), inputs._version, segments
        if key not in self._readings:
            self._readings[key] = _Reading(inputs, inputs.clone())
        self._readings[key].uses.append(use)
        by_token, shape = product.by_token, product.result.shape

        def take(gradient: torch.Tensor | None) -> None:
            if gradient is not None:
                gradient = by_token(gradient.reshape(shape))
                use.gradients = _row_squares(gradient, segments)
                use.token_gradients = _squared_norms(gradient, 1)

        result = product.result
        if result.requires_grad:
            # A view loses its hooks when it is changed in place.
            is_reshaped = result._base is not None and result.is_contiguous()
            (result._base if is_reshaped else result).register_hook(take)

    def keep(self) -> None:
        for reading in self._readings.values():
            uses = reading.uses
            known = [use.token_gradients for use in uses if use.token_gradients is not None]
            importance = (
                torch.stack(known).sum(0) ** method.GRADIENT_POWER
                if known
                else torch.ones(len(reading.vectors), device=reading.vectors.device)
            )
            shared = next((use.family.input for use in uses if use.family.input), Input())
            for use in uses:
                family = use.family
                family.input = family.input or shared
                family.outputs = _add(family.outputs, use.outputs, use)
                if use.gradients is not None:
                    family.gradients = _add(family.gradients, use.gradients, use)
            for matrix, start, end in uses[0].segments:
                piece = moments.Tokens(
                    self._stash.put(reading.vectors[start:end]), importance[start:end]
                )
                shared.pieces.setdefault(matrix, []).append(piece)
                shared.counts[matrix] = shared.counts.get(matrix, 0) + end - start
        self._readings = {}

    def finish(self, widths: Widths) -> list[Family]:
        """The families that were used, with their inputs' moments."""
        used = [family for family in self._families.values() if family.input]
        for family in used:
            shared = family.input
            if not shared or shared.pooled:
                continue
            everything = [piece for pieces in shared.pieces.values() for piece in pieces]
            shared.pooled = moments.compute(everything, widths.dense)
            for matrix, count in shared.counts.items():
                if family.matrices > 1 and count >= method.FEWEST_EXPERT_TOKENS:
                    pieces = shared.pieces[matrix]
                    shared.own[matrix] = moments.compute(pieces, widths.for_expert(count))
            shared.pieces = {}
        self._stash.clear()
        return used
