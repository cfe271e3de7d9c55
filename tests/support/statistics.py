"""Writes files for --calibration: by docs/calibration.md, and as llama.cpp does."""

import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.llama import random_tensors
from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor

KEY = "fp8conv_calibration"
TILE, DAMPING = 32, 0.01
Floats = NDArray[np.float64]


def correlated_inputs(columns: int, seed: int = 0, tokens: int = 256) -> Floats:
    """As in a trained model, a few directions and a few columns carry most of them."""
    normal = np.random.RandomState(seed).standard_normal
    mixed = normal((tokens, 4)) @ normal((4, columns)) + normal((tokens, columns))
    return np.asarray(mixed * np.exp(normal(columns)))


def output_error(inputs: Floats, weight: NDArray[Any], stored: NDArray[Any]) -> float:
    exact = inputs @ weight.astype(np.float64).T
    return float(np.linalg.norm(inputs @ stored.T - exact) / np.linalg.norm(exact))


@dataclass(frozen=True)
class Block:
    """Its damped second moments are A D Aᵀ."""

    columns: NDArray[np.intp]  # by turn
    factors: Floats  # A, as rounded for the file
    pivots: Floats


def factor(inputs: Floats, span: int) -> list[Block]:
    order = np.argsort(-(inputs**2).mean(axis=0), kind="stable")
    blocks = []
    for start in range(0, len(order), span):
        columns = order[start : start + span]
        moments = inputs[:, columns].T @ inputs[:, columns] / len(inputs)
        moments += DAMPING * np.diag(np.diag(moments))
        upper = np.linalg.cholesky(moments[::-1, ::-1])[::-1, ::-1]
        factors = Tensor.of("BF16", upper / np.diag(upper)).exact_values()
        blocks.append(Block(columns, factors, np.diag(upper) ** 2))
    return blocks


def _tiles(block: Block) -> list[Floats]:
    padded = np.pad(np.triu(block.factors, 1), (0, -len(block.columns) % TILE))
    return [
        padded[top : top + TILE, left : left + TILE]
        for left in range(0, len(padded), TILE)
        for top in range(0, left + 1, TILE)
    ]


class Statistics:
    """A statistics file in the making. A span of 0 gives mean squares alone."""

    def __init__(self, span: int = 128) -> None:
        self.span = span
        self.tensors: dict[str, Tensor] = {}
        self.entry: dict[str, Any] = {"version": 1, "inputs": {}, "layers": {}}

    def _add_input(self, name: str, inputs: Floats) -> None:
        self.entry["inputs"][name] = {"block": self.span} if self.span else {}
        self.tensors[f"{name}.mean_squares"] = Tensor.of("F32", (inputs**2).mean(axis=0))
        if not self.span:
            return
        blocks = factor(inputs, self.span)
        self.tensors |= {
            f"{name}.order": Tensor.of("I32", np.concatenate([b.columns for b in blocks])),
            f"{name}.pivots": Tensor.of("F32", np.concatenate([b.pivots for b in blocks])),
            f"{name}.factors": Tensor.of("BF16", [tile for b in blocks for tile in _tiles(b)]),
        }

    def _figures(self, name: str, weight: NDArray[Any], inputs: Floats) -> dict[str, Any]:
        self._add_input(name, inputs)
        finite = np.nan_to_num(weight, posinf=0, neginf=0).astype(np.float64)
        outputs = inputs @ finite.reshape(-1, inputs.shape[1]).T
        return {
            "input": name,
            "output_mean_square": min(float((outputs**2).mean()), 1e38),
            "input_amax": float(np.abs(inputs).max()),
        }

    def add(self, name: str, weight: Tensor, inputs: Floats, sample: bool = False) -> None:
        figures = self._figures(f"{name}.in", weight.values(), inputs)
        self.entry["layers"][name] = {"shape": list(weight.shape), **figures}
        if sample:
            self.tensors[f"{name}.sample"] = Tensor.of("F32", weight.values()[0, :256])

    def add_stack(self, name: str, weight: Tensor, inputs: list[Floats], transposed: bool) -> None:
        by_rows = weight.values().swapaxes(1, 2) if transposed else weight.values()
        self.entry["layers"][name] = {
            "shape": list(weight.shape),
            **self._figures(f"{name}.in", by_rows, np.concatenate(inputs)),
            "experts": [
                self._figures(f"{name}.in{number}", by_rows[number], each)
                for number, each in enumerate(inputs)
            ],
        }

    def write(self, path: Path) -> Path:
        return write_file(path, self.tensors, {KEY: json.dumps(self.entry)})


def inputs_for(weights: Mapping[str, Tensor], seed: int = 0) -> dict[str, Floats]:
    return {
        name: correlated_inputs(weight.shape[-1], seed + number)
        for number, (name, weight) in enumerate(weights.items())
    }


def write_statistics(
    path: Path, weights: Mapping[str, Tensor], span: int = 128, seed: int = 0
) -> Path:
    """For the inputs that inputs_for gives."""
    statistics = Statistics(span)
    for name, inputs in inputs_for(weights, seed).items():
        statistics.add(name, weights[name], inputs)
    return statistics.write(path)


# Rows, columns and span: blocks that are whole, cut short and several, and none.
MANY_SPANS = (
    (70, 96, 32),
    (33, 1104, 1024),
    (130, 304, 96),
    (5, 2064, 512),
    (40, 1104, 0),
    (1, 16, 64),
)


def write_many_spans(
    folder: Path, more: Mapping[str, Tensor], cases: Sequence[tuple[int, int, int]] = MANY_SPANS
) -> tuple[Path, Path]:
    """A model and its statistics."""
    tensors = random_tensors({f"fc{n}.weight": case[:2] for n, case in enumerate(cases)}) | dict(
        more
    )
    spans = [case[2] for case in cases] + [128] * len(more)
    statistics = Statistics()
    for (name, inputs), span in zip(inputs_for(tensors).items(), spans, strict=True):
        statistics.span = span
        statistics.add(name, tensors[name], inputs)
    return write_file(folder / "spans.safetensors", tensors), statistics.write(folder / "stats")


# By GGUF's name: the mean squares, a row for each expert, and each row's count of tokens.
Imatrix = Mapping[str, tuple[Floats, list[int]]]


def gguf_string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_imatrix(entries: Imatrix) -> bytes:
    arrays = {}
    for name, (means, counts) in entries.items():
        arrays[f"{name}.counts"] = np.array(counts, "<f4")[:, None]
        arrays[f"{name}.in_sum2"] = (means * arrays[f"{name}.counts"]).astype("<f4")
    header = b"GGUF" + struct.pack("<IQQ", 3, len(arrays), 3)
    header += gguf_string("general.type") + struct.pack("<I", 8) + gguf_string("imatrix")
    header += gguf_string("imatrix.datasets") + struct.pack("<IIQ", 9, 8, 1) + gguf_string("text")
    header += gguf_string("imatrix.chunk_count") + struct.pack("<II", 4, 2)
    data = b""
    for name, array in arrays.items():
        header += gguf_string(name) + struct.pack("<I2QIQ", 2, *array.shape[::-1], 0, len(data))
        data += array.tobytes() + bytes(-array.nbytes % 32)
    return header + bytes(-len(header) % 32) + data


def legacy_imatrix(entries: Imatrix, calls: int = 2) -> bytes:
    content = struct.pack("<i", len(entries))
    for name, (means, counts) in entries.items():
        values = (np.where(np.array(counts)[:, None] == 0, 1, means) * calls).astype("<f4")
        content += struct.pack("<i", len(name)) + name.encode()
        content += struct.pack("<ii", calls, values.size) + values.tobytes()
    return content + struct.pack("<ii", calls, 4) + b"text"
