"""Small float formats as tables of their values, sharing no method with the product's codec."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Minifloat:
    name: str
    dtype: str  # as safetensors spells it
    exponent_bits: int
    mantissa_bits: int
    bias: int
    max_code: int
    has_infinity: bool

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.mantissa_bits)

    @property
    def maximum(self) -> float:
        return float(self._ladder[self.max_code])

    @cached_property
    def _ladder(self) -> NDArray[np.float64]:
        """The finite magnitudes by code, and then the value that would come next."""
        steps = 2**self.mantissa_bits
        exponent, mantissa = np.divmod(np.arange(self.max_code + 2), steps)
        significand = (exponent > 0) + mantissa / steps
        return np.asarray(significand * 2.0 ** (np.maximum(exponent, 1) - self.bias))

    def _nearest_rung(self, values: NDArray[np.float32]) -> NDArray[np.intp]:
        midpoints = (self._ladder[:-1] + self._ladder[1:]) / 2
        magnitudes = np.abs(values).astype(np.float64)
        ties_down = np.searchsorted(midpoints, magnitudes, side="left")
        ties_up = np.searchsorted(midpoints, magnitudes, side="right")
        return np.where(ties_down % 2 == 0, ties_down, ties_up)

    def encode(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Round to nearest, ties to the even code, saturating. NaN is not an input."""
        codes = np.minimum(self._nearest_rung(values), self.max_code)
        return np.asarray(codes + self.sign_bit * np.signbit(values), dtype=np.uint8)

    def overflows(self, values: NDArray[np.float32]) -> NDArray[np.bool_]:
        return self._nearest_rung(values) > self.max_code

    def decode(self, codes: NDArray[np.uint8]) -> NDArray[np.float32]:
        magnitudes = np.full(self.sign_bit, np.nan)
        magnitudes[: self.max_code + 1] = self._ladder[:-1]
        if self.has_infinity:
            magnitudes[self.max_code + 1] = np.inf
        return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)[codes]


E4M3 = Minifloat("e4m3", "F8_E4M3", 4, 3, bias=7, max_code=0x7E, has_infinity=False)
E5M2 = Minifloat("e5m2", "F8_E5M2", 5, 2, bias=15, max_code=0x7B, has_infinity=True)
FORMATS = {form.name: form for form in (E4M3, E5M2)}
BY_DTYPE = {form.dtype: form for form in FORMATS.values()}
