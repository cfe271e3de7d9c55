"""A tensor as it is stored, including the types that NumPy lacks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tests.support.minifloat import BY_DTYPE

STORAGE = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I8": "i1",
    "U8": "u1",
    "F8_E8M0": "u1",
    "BOOL": "?",
} | dict.fromkeys(BY_DTYPE, "u1")
WIDE_TYPES = ("F64", "F32", "F16", "BF16")


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: str
    stored: NDArray[Any]  # bit patterns for bf16 and the small floats

    @classmethod
    def of(cls, dtype: str, values: ArrayLike) -> "Tensor":
        """Round values once, to nearest even, into a float or an integer type. FP8 saturates."""
        if dtype in BY_DTYPE:
            return cls(dtype, BY_DTYPE[dtype].encode(np.asarray(values)))
        with np.errstate(over="ignore"):
            if dtype == "BF16":
                return cls(dtype, _round_to_bf16(np.asarray(values, dtype=np.float64)))
            return cls(dtype, np.asarray(values).astype(STORAGE[dtype]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape)

    def values(self) -> NDArray[np.float32]:
        if self.dtype in BY_DTYPE:
            return BY_DTYPE[self.dtype].decode(self.stored)
        if self.dtype == "BF16":
            return np.asarray(self.stored.astype(np.uint32) << np.uint32(16)).view(np.float32)
        if self.dtype == "F8_E8M0":
            powers = np.ldexp(1.0, self.stored.astype(int) - 127)
            return np.where(self.stored == 0xFF, np.nan, powers).astype(np.float32)
        return self.stored.astype(np.float32)

    def exact_values(self) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):
            return (self.stored if self.dtype == "F64" else self.values()).astype(np.float64)


def _round_to_bf16(values: NDArray[np.float64]) -> NDArray[np.uint16]:
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -133))
    rounded = np.asarray(np.rint(values / spacing) * spacing, dtype=np.float32)
    return np.asarray(rounded.view(np.uint32) >> np.uint32(16), dtype=np.uint16)


def assert_same_tensor(actual: Tensor, expected: Tensor, name: str) -> None:
    """Require equal bytes, and say where the first difference lies."""
    found, wanted = (actual.dtype, actual.shape), (expected.dtype, expected.shape)
    assert found == wanted, f"{name} is {found}, not {wanted}"
    bits = f"u{actual.stored.itemsize}"
    left, right = (np.ascontiguousarray(tensor.stored).view(bits) for tensor in (actual, expected))
    differing = np.argwhere(left != right)
    if len(differing):
        at = tuple(differing[0].tolist())
        got, want = (np.atleast_1d(tensor.values())[at] for tensor in (actual, expected))
        raise AssertionError(
            f"{name}: {len(differing)} of {left.size} elements differ; at {at} "
            f"found {left[at]:#x} ({got}), expected {right[at]:#x} ({want})"
        )


def assert_same_tensors(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    assert actual.keys() == expected.keys(), f"on one side only: {actual.keys() ^ expected.keys()}"
    for name, tensor in expected.items():
        assert_same_tensor(actual[name], tensor, name)
