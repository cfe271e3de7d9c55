"""Writes a layer's measurements under the checkpoint's names. It may run on its own thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fp8conv.calibrate import method
from fp8conv.calibrate.errors import nonfinite
from fp8conv.calibrate.model import Source
from fp8conv.calibrate.moments import Moments
from fp8conv.calibrate.output import StatisticsFile
from fp8conv.calibrate.recorder import Family


@dataclass
class _Share:
    """A checkpoint tensor's part of a family. The sums have an element for each matrix."""

    source: Source
    family: Family
    rows: torch.Tensor
    outputs: torch.Tensor
    gradients: torch.Tensor


def _shares(family: Family) -> Iterator[_Share]:
    assert family.outputs is not None
    outputs = family.outputs.cpu().double()
    gradients = 0 * outputs if family.gradients is None else family.gradients.cpu().double()
    for member in family.members:
        # Each row's source; one past the last for the rows of other members.
        origins = torch.full(outputs.shape, len(member.sources))
        own = slice(None) if family.is_stack else member.first_matrix
        origins[own] = member.origins[family.is_transposed].cpu() if member.origins else 0
        rows, output_sums, gradient_sums = (
            outputs.new_zeros(family.matrices, len(member.sources) + 1).scatter_add_(1, origins, t)
            for t in (torch.ones_like(outputs), outputs, gradients)
        )
        for i, source in enumerate(member.sources):
            if rows[:, i].any():
                yield _Share(source, family, rows[:, i], output_sums[:, i], gradient_sums[:, i])


def _is_misleading(share: _Share) -> bool:
    """fp8conv would take the inputs of a square matrix that is stored transposed for its rows'."""
    shape = share.source.shape
    return share.family.is_transposed and len(shape) == 2 and shape[0] == shape[1]


def _figure(value: torch.Tensor | float, name: str) -> float:
    number = float(value)
    if not 0 <= number <= torch.finfo(torch.float32).max:
        raise nonfinite(name)
    return float(f"{number:.9g}")


class _Writer:
    def __init__(self, file: StatisticsFile, tokens: int) -> None:
        self._file = file
        self._tokens = tokens
        self._written: dict[int, tuple[str, float]] = {}

    def _input(self, moments: Moments, name: str) -> tuple[str, float]:
        """Its name and amax. The first weight to read it gives the name."""
        if id(moments) not in self._written:
            for suffix, tensor in moments.tensors.items():
                host = tensor.cpu()
                if host.is_floating_point():
                    _figure(host.abs().max(), name)
                self._file.add(f"{name}.{suffix}", host)
            self._file.inputs[name] = {"block": moments.block} if moments.block else {}
            self._written[id(moments)] = name, _figure(moments.amax, name)
        return self._written[id(moments)]

    def _figures(self, share: _Share, matrix: int | None, name: str) -> dict[str, Any]:
        """Of one expert, or else of all that the share covers."""
        family, shared = share.family, share.family.input
        assert shared
        assert shared.pooled
        if matrix in shared.own:
            moments, matrices = shared.own[matrix], [matrix]
        else:
            moments, matrices = shared.pooled, list(range(family.matrices))
            name = name if matrix is None else f"{name}.pooled"
        values = sum(shared.counts.get(m, 0) * float(share.rows[m]) for m in matrices)
        outputs, gradients = share.outputs[matrices].sum(), share.gradients[matrices].sum()
        if matrix is not None and matrix not in shared.own:
            # Too few tokens came its way, so it is taken for an average expert.
            assert family.outputs is not None
            values = sum(shared.counts.values()) * family.outputs.shape[1]
            outputs = family.outputs.sum()
            if family.gradients is not None:
                gradients = family.gradients.mean() * float(share.rows[matrix])
        input_name, amax = self._input(moments, name)
        pivots = moments.tensors.get("pivots", moments.tensors["mean_squares"])
        uncancelled = pivots.clamp(max=method.NOISE_CAP * pivots.median()).double().sum()
        figures = {
            "input": input_name,
            "output_mean_square": _figure(outputs / values, name),
            "noise_mean_square": _figure(
                float(share.source.mean_square) * float(uncancelled), name
            ),
            "input_amax": amax,
        }
        if family.gradients is not None:
            figures["sensitivity"] = _figure(0.5 * gradients / self._tokens, name)
        return figures

    def write(self, share: _Share) -> None:
        source, matrices = share.source, share.family.matrices
        name = source.name.removesuffix(".weight")
        covered = share.rows.nonzero()[:, 0].tolist()
        expert = covered[0] if len(covered) == 1 < matrices else None
        entry = {"shape": list(source.shape), **self._figures(share, expert, name)}
        if len(source.shape) == 2:
            self._file.add(f"{source.name}.sample", source.sample.cpu().float())
        elif source.shape[0] == len(covered) == matrices:
            entry["experts"] = [self._figures(share, m, f"{name}.{m}") for m in covered]
        self._file.layers[source.name] = entry


def write_layer(
    file: StatisticsFile,
    families: list[Family],
    attention: dict[str, torch.Tensor],
    tokens: int,
) -> None:
    shares: dict[str, _Share] = {}
    for share in (share for family in families for share in _shares(family)):
        whole = shares.setdefault(share.source.name, share)
        if whole is not share:  # transformers has split this tensor
            whole.rows = whole.rows + share.rows
            whole.outputs = whole.outputs + share.outputs
            whole.gradients = whole.gradients + share.gradients
    writer = _Writer(file, tokens)
    for name, share in shares.items():
        if name not in file.layers and not _is_misleading(share):
            writer.write(share)
    for name, amaxes in attention.items():
        key, value = (_figure(amax, name) for amax in amaxes.tolist())
        file.attention[name] = {"key_amax": key, "value_amax": value}
