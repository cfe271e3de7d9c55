"""From an input's tokens to its mean squares and its factored second moments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from fp8conv.calibrate import method
from fp8conv.calibrate.device import batch_tokens, fast_products
from fp8conv.calibrate.stash import Fetch


@dataclass(frozen=True)
class Tokens:
    """Some of the vectors that an input held."""

    fetch: Fetch
    importance: torch.Tensor  # g, for each


@dataclass(frozen=True)
class Moments:
    block: int  # 0 without feedback
    amax: torch.Tensor
    tensors: dict[str, torch.Tensor]  # by the file's suffixes


def _ceil(count: int, unit: int) -> int:
    return -(-count // unit)


def block_width(columns: int, widest: int) -> int:
    """Of the fewest equal blocks."""
    return widest and _ceil(columns, _ceil(columns, widest) * method.TILE) * method.TILE


def stored_bytes(columns: int, widest: int) -> int:
    """At most."""
    block = block_width(columns, widest)
    return 12 * columns + (columns + method.TILE) * (block + method.TILE) if block else 4 * columns


def _batches(pieces: Sequence[Tokens]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Joins the short pieces that experts get."""
    enough = batch_tokens(pieces[0].importance.device) // 2
    start = count = 0
    for end, piece in enumerate(pieces, 1):
        count += len(piece.importance)
        if count >= enough or end == len(pieces):
            vectors = [p.fetch() for p in pieces[start:end]]
            importance = torch.cat([p.importance for p in pieces[start:end]])
            yield (torch.cat(vectors) if len(vectors) > 1 else vectors[0]), importance
            start, count = end, 0


def _factor(blocks: torch.Tensor, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    """D and the tiles of A, where each block is A D A'. A failure shows as NaN."""
    lower, failures = torch.linalg.cholesky_ex(blocks.flip(1, 2))
    upper = lower.flip(1, 2)
    roots = upper.diagonal(dim1=1, dim2=2)
    count, side = len(blocks), blocks.shape[1] // method.TILE
    unit = (upper / roots[:, None, :]).triu(1).bfloat16()
    tiles = unit.view(count, side, method.TILE, side, method.TILE).permute(0, 3, 1, 2, 4)
    across, down = torch.tril_indices(side, side, device=blocks.device)
    last = _ceil(columns, method.TILE) - (count - 1) * side
    kept = (count - 1) * len(across) + last * (last + 1) // 2
    pivots = roots.square().masked_fill(failures[:, None] != 0, torch.nan)
    return pivots.flatten()[:columns], tiles[:, across, down].flatten(0, 1)[:kept]


def compute(pieces: Sequence[Tokens], widest: int) -> Moments:
    """Reads the tokens twice, so that only the blocks are ever summed, never the whole matrix."""
    everything = torch.cat([piece.importance for piece in pieces])
    total = everything.sum()

    def share(importance: torch.Tensor) -> torch.Tensor:
        return torch.where(total > 0, importance / total, 1 / len(everything))

    squares = diagonal = amax = total.new_zeros(())
    for vectors, importance in _batches(pieces):
        amax = torch.maximum(amax, torch.linalg.vector_norm(vectors, torch.inf))
        squared = vectors.float().square()
        squares = squares + squared.sum(0)
        diagonal = diagonal + share(importance) @ squared
    tensors = {"mean_squares": squares / len(everything)}
    columns = len(squares)
    block = block_width(columns, widest)
    if not block:
        return Moments(0, amax, tensors)

    ranked, order = diagonal.sort(descending=True, stable=True)
    count = _ceil(columns, block)
    filler = (0, count * block - columns)
    turns = torch.nn.functional.pad(order, filler)
    blocks = total.new_zeros(count, block, block)
    with fast_products(total.device):
        for vectors, importance in _batches(pieces):
            scaled = vectors.index_select(1, turns) * share(importance).sqrt()[:, None]
            scaled[:, columns:] = 0
            by_block = scaled.view(-1, count, block).transpose(0, 1)
            blocks.baddbmm_(by_block.mT, by_block)
    # The floor keeps the blocks definite where most columns are always zero.
    median = torch.maximum(ranked[columns // 2], 1e-12 * ranked[0]).clamp(min=1e-30)
    least, most = method.DAMPING_LIMITS
    strength = method.DAMPING * (method.DAMPED_TOKENS / len(everything)) ** 0.5
    damping = min(max(strength, least), most) * (ranked + median)
    damping = torch.nn.functional.pad(damping, filler, value=1)
    blocks.diagonal(dim1=1, dim2=2).add_(damping.view(count, block))
    pivots, factors = _factor(blocks, columns)
    tensors |= {"order": order.int(), "pivots": pivots, "factors": factors}
    return Moments(block, amax, tensors)
