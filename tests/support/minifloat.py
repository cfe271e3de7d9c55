"""Small float formats as tables of their values, sharing no method with the product's codec."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Minifloat:
    name: str
    dtype: str  # as safetensors spells it; U8 for codes that are packed
    exponent_bits: int
    mantissa_bits: int
    bias: int
    max_code: int
    has_infinity: bool = False
    has_negative_zero: bool = True  # else that code is the NaN

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def nan_code(self) -> int:
        return self.sign_bit - 1 if self.has_negative_zero else self.sign_bit

    @property
    def maximum(self) -> float:
        return float(self.ladder[self.max_code])

    @cached_property
    def ladder(self) -> NDArray[np.float64]:
        """The finite magnitudes by code, and then the value that would come next."""
        steps = 2**self.mantissa_bits
        exponent, mantissa = np.divmod(np.arange(self.max_code + 2), steps)
        significand = (exponent > 0) + mantissa / steps
        return np.asarray(significand * 2.0 ** (np.maximum(exponent, 1) - self.bias))

    def _nearest_rung(self, values: NDArray[Any]) -> NDArray[np.intp]:
        midpoints = (self.ladder[:-1] + self.ladder[1:]) / 2
        magnitudes = np.abs(values).astype(np.float64)
        ties_down = np.searchsorted(midpoints, magnitudes, side="left")
        ties_up = np.searchsorted(midpoints, magnitudes, side="right")
        return np.asarray(np.where(ties_down % 2 == 0, ties_down, ties_up))

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Round to nearest, ties to the even code, saturating. NaN is not an input."""
        codes = np.minimum(self._nearest_rung(values), self.max_code)
        negative = np.signbit(values) & (self.has_negative_zero | (codes > 0))
        return np.asarray(codes + self.sign_bit * negative, np.min_scalar_type(self.sign_bit))

    def overflows(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return self._nearest_rung(values) > self.max_code

    def decode(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        magnitudes = np.full(self.sign_bit, np.nan)
        magnitudes[: self.max_code + 1] = self.ladder[:-1]
        if self.has_infinity:
            magnitudes[self.max_code + 1] = np.inf
        table = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
        if not self.has_negative_zero:
            table[self.sign_bit] = np.nan
        return np.asarray(table[codes])

    def pack(self, codes: NDArray[Any]) -> NDArray[np.uint8]:
        """Each row as a little-endian bit stream, padded to a whole byte."""
        if self.bits == 8:
            return codes
        bits = (codes[..., None] >> np.arange(self.bits, dtype=codes.dtype)) & 1
        rows = bits.astype(np.uint8).reshape(*codes.shape[:-1], codes.shape[-1] * self.bits)
        return np.packbits(rows, axis=-1, bitorder="little")

    def unpack(self, packed: NDArray[np.uint8], columns: int) -> NDArray[Any]:
        if self.bits == 8:
            return packed
        rows = np.unpackbits(packed, axis=-1, count=columns * self.bits, bitorder="little")
        bits = rows.reshape(*packed.shape[:-1], columns, self.bits)
        return np.asarray(bits @ (1 << np.arange(self.bits)), np.min_scalar_type(self.sign_bit))


@dataclass(frozen=True)
class Integer(Minifloat):
    """Its bits are the sign and the mantissa's, and `bias` is the code of zero."""

    @property
    def maximum(self) -> float:
        """What a plain scale takes the largest value to."""
        return self.sign_bit - 0.5

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        whole = np.clip(np.rint(values), -self.sign_bit, self.sign_bit - 1)
        return np.asarray(whole + self.bias, np.int8 if self.dtype == "I8" else np.uint8)

    def overflows(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.abs(values) > self.sign_bit)

    def decode(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(codes.astype(np.float32) - self.bias, np.float32)


E4M3 = Minifloat("e4m3", "F8_E4M3", 4, 3, bias=7, max_code=0x7E)
E5M2 = Minifloat("e5m2", "F8_E5M2", 5, 2, bias=15, max_code=0x7B, has_infinity=True)
E4M3FNUZ = Minifloat("e4m3fnuz", "F8_E4M3FNUZ", 4, 3, 8, max_code=0x7F, has_negative_zero=False)
E5M2FNUZ = Minifloat("e5m2fnuz", "F8_E5M2FNUZ", 5, 2, 16, max_code=0x7F, has_negative_zero=False)
E4M7 = Minifloat("e4m7", "U8", 4, 7, bias=7, max_code=0x7FF)
E3M2 = Minifloat("e3m2", "U8", 3, 2, bias=3, max_code=0x1F)
E2M3 = Minifloat("e2m3", "U8", 2, 3, bias=1, max_code=0x1F)
E2M1 = Minifloat("e2m1", "U8", 2, 1, bias=1, max_code=0x7)
FORMATS = {form.name: form for form in (E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, E4M7, E3M2, E2M3, E2M1)}
INTEGERS = {
    "int8": Integer("int8", "I8", 0, 7, bias=0, max_code=127),
    "int4": Integer("int4", "U8", 0, 3, bias=8, max_code=7),
}
BY_DTYPE = {form.dtype: form for form in FORMATS.values() if form.bits == 8}
