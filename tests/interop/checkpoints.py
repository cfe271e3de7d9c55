"""Checkpoints as safetensors' own library reads and writes them, and comparisons between them."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Weights = dict[str, torch.Tensor]


def read_weights(path: Path) -> Weights:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    assert files, f"{path} holds no weights"
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def write_weights(path: Path, weights: Weights, **metadata: str) -> Path:
    save_file({name: t.contiguous() for name, t in weights.items()}, path, metadata or None)
    return path


def write_variant(
    folder: Path, model: Path, weights: Weights, quantization: Mapping[str, Any] | None = None
) -> Path:
    """A copy of a one-shard model, with other weights and perhaps another quantization_config."""
    shutil.copytree(model, folder)
    write_weights(folder / "model.safetensors", weights, format="pt")
    if quantization is not None:
        config = json.loads((model / "config.json").read_text())
        config["quantization_config"] = quantization
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def trained_like(*shape: int, seed: int = 0) -> torch.Tensor:
    """bf16 values with a gain per row and per column, so that a misplaced scale shows."""
    generator = torch.Generator().manual_seed(seed)
    values, rows, columns = (
        torch.randn(size, generator=generator) for size in (shape, (*shape[:-1], 1), shape[-1:])
    )
    return (0.02 * values * (0.3 * rows).exp() * (0.4 * columns).exp()).bfloat16()


def projections(weights: Iterable[str]) -> list[str]:
    """The linear layers of a Llama."""
    return [name for name in weights if name.endswith("_proj.weight")]


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return total_error({"": actual}, {"": expected}, [""])


def total_error(actual: Weights, expected: Weights, names: Iterable[str]) -> float:
    """The relative L2 error of the named tensors taken together."""
    error = signal = 0.0
    for name in names:
        wanted = expected[name].double()
        error += float((actual[name].double() - wanted).square().sum())
        signal += float(wanted.square().sum())
    return float((error / signal) ** 0.5)


def assert_same_values(actual: torch.Tensor, expected: torch.Tensor, name: str) -> None:
    assert actual.shape == expected.shape, f"{name} is {actual.shape}, not {expected.shape}"
    left, right = torch.atleast_1d(actual.double(), expected.double())
    differing = (left != right).nonzero()
    if len(differing):
        at = tuple(differing[0].tolist())
        raise AssertionError(
            f"{name}: {len(differing)} of {left.numel()} values differ; "
            f"at {at} found {left[at]}, expected {right[at]}"
        )


def assert_same_weights(actual: Weights, expected: Weights) -> None:
    assert actual.keys() == expected.keys(), f"on one side only: {actual.keys() ^ expected.keys()}"
    for name, tensor in expected.items():
        assert_same_values(actual[name], tensor, name)
