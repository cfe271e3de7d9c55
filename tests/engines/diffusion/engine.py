"""What the trials need of an engine, and how one load is judged."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from tests.engines.catalog import Profile
from tests.support.tool import Tool

# A lost or misplaced scale is off by far more, and the engines round products to bf16 by less.
WEIGHT_TOLERANCE, OUTPUT_TOLERANCE = 0.01, 0.03


@dataclass(frozen=True)
class Recipe:
    layout: str
    format: str
    one_file: bool = True


@dataclass(frozen=True)
class Loaded:
    values: Mapping[str, Tensor]  # as the engine holds them, with their scales applied
    run: Callable[[], Tensor]


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    recipes: Mapping[str, Recipe]  # by their keys in the catalog
    cases: Sequence[str]
    build: Callable[[str, Path], Path]  # saves a case's model in a folder
    load: Callable[[str, Path, Path], Loaded]  # a case, its source, and what was made of that
    model_types: Callable[[str, Recipe], list[str]]  # by which fp8conv will look a case up
    survey: Callable[[Tool], list[Profile]]  # what can be told without loading
    proofs: Mapping[str, Callable[[Tool], Iterable[str]]]  # single claims; each yields its faults


@dataclass
class Outcome:
    failure: str = ""  # as the catalog names it
    detail: str = ""
    misread: list[str] = field(default_factory=list)


def pattern_of(name: str) -> str:
    """The glob on a type of layer, below any wrapper."""
    return "*" + re.sub(r"(?<=\.)\d+(?=\.|$)", "#", "." + name.removesuffix(".weight"))


def random_like(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Models start with some layers at zero, which would hide all that comes before them."""
    generator = torch.Generator().manual_seed(0)

    def draw(name: str, tensor: Tensor) -> Tensor:
        values = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim > 1:
            return values / tensor[0].numel() ** 0.5
        return values / 50 + name.endswith(("scale", "weight"))

    return {name: draw(name, tensor).bfloat16() for name, tensor in state.items()}


def is_near(actual: Tensor | None, expected: Tensor, tolerance: float) -> bool:
    if actual is None or actual.shape != expected.shape:
        return False
    return bool((actual.float() - expected.float()).norm() <= tolerance * expected.float().norm())


def outcome_of(engine: Engine, case: str, source: Path, quantized: Path, tool: Tool) -> Outcome:
    """Compares the engine with itself, given what `dequantize` makes of the same output."""
    right = engine.load(case, source, tool.dequantize(quantized, "-f"))
    expected = right.run()
    assert expected.isfinite().all(), f"{case} is of no use: its output is not finite"
    try:
        loaded = engine.load(case, source, quantized)
    except Exception as error:
        return Outcome("error", repr(error)[:200])
    misread = [
        name
        for name, value in right.values.items()
        if not is_near(loaded.values.get(name), value, WEIGHT_TOLERANCE)
    ]
    if misread:
        return Outcome("wrong", f"{len(misread)} tensors, such as {misread[0]}", misread)
    try:
        output = loaded.run()
    except Exception as error:
        return Outcome("forward", repr(error)[:200])
    return Outcome() if is_near(output, expected, OUTPUT_TOLERANCE) else Outcome("wrong", "output")
