"""NumPy's arrays and PyTorch's tensors behind one interface. Neither is imported before use."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any, Protocol

from fp8conv._errors import UsageError
from fp8conv._library import Array

# By fp8conv's names. NumPy, ml_dtypes and PyTorch agree on theirs.
_TYPE_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e8m0": "float8_e8m0fnu",
    "u8": "uint8",
    "i8": "int8",
}
_OWN_NAMES = {theirs: ours for ours, theirs in _TYPE_NAMES.items()} | {"float4_e2m1fn_x2": "u8"}


def type_name(dtype: object) -> str:
    """fp8conv's name for a type of either library, or for its name."""
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    return _OWN_NAMES.get(name, name)


def _their_name(dtype: str) -> str:
    if dtype not in _TYPE_NAMES:
        raise UsageError(f"the values must be f64, f32, f16 or bf16, not {dtype}")
    return _TYPE_NAMES[dtype]


class Kind(Protocol):
    def take(self, array: Any) -> Any:
        """The same values in host memory, row-major and without gaps; a copy only if need be."""

    def make(self, dtype: str, shape: Sequence[int]) -> Any:
        """A new array in host memory."""

    def view(self, array: Any) -> Array:
        """Of what `take` or `make` returned."""

    def give(self, array: Any) -> Any:
        """Moves a result to where the caller's input lies."""


class NumPy:
    def __init__(self) -> None:
        self.numpy = importlib.import_module("numpy")

    def take(self, array: Any) -> Any:
        array = self.numpy.asarray(array)
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        return self.numpy.asarray(array, native, order="C")

    def make(self, dtype: str, shape: Sequence[int]) -> Any:
        name = _their_name(dtype)
        if hasattr(self.numpy, name):
            return self.numpy.empty(shape, name)
        try:
            return self.numpy.empty(shape, getattr(importlib.import_module("ml_dtypes"), name))
        except ModuleNotFoundError:
            if dtype == "bf16":
                raise
            return self.numpy.empty(shape, "uint8")

    def view(self, array: Any) -> Array:
        return Array.at(array.ctypes.data, type_name(array.dtype), array.shape)

    def give(self, array: Any) -> Any:
        return array


class PyTorch:
    def __init__(self, device: object) -> None:
        self.torch = sys.modules["torch"]
        self.device = device

    def take(self, array: Any) -> Any:
        if not isinstance(array, self.torch.Tensor):
            array = self.torch.as_tensor(array, device="cpu")
        if array.layout != self.torch.strided or array.is_meta:
            raise UsageError("a sparse or meta tensor has no array of values; give a dense one")
        return array.detach().cpu().resolve_neg().contiguous()

    def make(self, dtype: str, shape: Sequence[int]) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, _their_name(dtype)), device="cpu")

    def view(self, array: Any) -> Array:
        return Array.at(array.data_ptr(), type_name(array.dtype), array.shape)

    def give(self, array: Any) -> Any:
        return array.to(self.device)


def kind_of(array: Any) -> Kind:
    torch = sys.modules.get("torch")
    return PyTorch(array.device) if torch and isinstance(array, torch.Tensor) else NumPy()
