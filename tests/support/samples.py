"""Inputs that reach the edges of the arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.llama import random_tensors, random_weights
from tests.support.minifloat import BY_DTYPE
from tests.support.tensor import Tensor

RAGGED_SHAPES = [(1, 1), (1, 7), (3, 33), (130, 129), (257, 15), (2, 4099), (64, 256)]
# Whole groups of 32, which the layouts that engines load require.
WHOLE_GROUP_SHAPES = [(32, 32), (160, 96), (64, 1056)]


def linear_layers(shapes: list[tuple[int, int]], dtype: str = "BF16") -> dict[str, Tensor]:
    return random_tensors({f"layer_{r}x{c}.weight": (r, c) for r, c in shapes}, dtype)


def awkward_weight(dtype: str, shape: tuple[int, int] = (160, 256)) -> Tensor:
    """A block of zeros, and rows that are zero, subnormal, tiny, huge or ruled by one outlier."""
    smallest, largest = {"F16": (2.0**-24, 65504), "BF16": (2.0**-133, 2.0**126)}.get(
        dtype, (2.0**-149, 2.0**126)
    )
    values = random_weights(shape)
    values[:128, :128] = 0
    values[128] = 0
    values[129] = -0.0
    values[130] = smallest * (np.arange(shape[1]) % 7 - 3)
    values[131] *= smallest * 2**16
    values[132] *= largest / 2
    values[133, 5] = 1000
    return Tensor.of(dtype, values)


def every_pattern(dtype: str) -> Tensor:
    """All bit patterns of an 8-bit or 16-bit type, in order."""
    if dtype.startswith("F8"):
        return Tensor(dtype, np.arange(256, dtype=np.uint8))
    patterns = np.arange(65536, dtype="<u2")
    return Tensor(dtype, patterns.view("<f2") if dtype == "F16" else patterns)


def around_boundaries(magnitudes: NDArray[Any], dtype: str) -> Tensor:
    """These values and the midpoints between them, each with its two neighbours, in both signs."""
    ladder = magnitudes.astype(np.float64)
    points = Tensor.of(dtype, np.concatenate([ladder, (ladder[:-1] + ladder[1:]) / 2])).stored
    ends = np.array([0, np.inf], points.dtype)
    with np.errstate(over="ignore"):
        near = np.concatenate([points, *(np.nextafter(points, end) for end in ends)])
    return Tensor(dtype, np.concatenate([near, -near]))


def cast_inputs() -> dict[str, Tensor]:
    """Every code of the narrow types, and f32 and f64 at and beside every rounding boundary."""
    tensors = {dtype: every_pattern(dtype) for dtype in (*BY_DTYPE, "F16", "BF16")}
    # Each ladder ends with the value that would follow the type's maximum.
    ladders = [
        *(form.ladder for form in BY_DTYPE.values()),
        np.append(tensors["F16"].exact_values()[:0x7C00], 2.0**16),
        np.append(tensors["BF16"].exact_values()[:0x7F80], 2.0**128),
        np.array([0, 1, 2, 3]) * 2.0**-149,
        1 + np.array([0, 1, 2]) * 2.0**-23,
        2.0**128 - np.array([2, 1, 0]) * 2.0**104,
        np.array([1e-310, 1e-200, 1e200, np.inf, np.nan]),
    ]
    for dtype in "F32", "F64":
        parts = [around_boundaries(ladder, dtype).stored for ladder in ladders]
        tensors[dtype] = Tensor(dtype, np.concatenate(parts))
    return tensors
