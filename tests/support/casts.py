"""What an unscaled cast must give, and how far a result lies from a reference."""

import numpy as np
from numpy.typing import NDArray

from tests.support.minifloat import BY_DTYPE
from tests.support.tensor import STORAGE, WIDE_TYPES, Tensor

# The names that --to and --dtype take, by the names that safetensors uses.
TYPE_NAMES = {dtype: dtype.lower().removeprefix("f8_") for dtype in (*WIDE_TYPES, *BY_DTYPE)}


def bits_of(tensor: Tensor) -> NDArray[np.uint64]:
    return tensor.stored.view(f"<u{tensor.stored.itemsize}").astype(np.uint64)


def cast(source: Tensor, dtype: str, saturate: bool = True) -> Tensor:
    values = source.exact_values()
    is_nan = np.isnan(values)
    numbers = np.where(is_nan, 0, values)
    result = Tensor.of(dtype, numbers)
    bits, size = bits_of(result), result.stored.itemsize
    nan_code = 2 ** (8 * size - 1) - 1
    if dtype in BY_DTYPE:
        form = BY_DTYPE[dtype]
        nan_code, overflows = form.nan_code, form.overflows(numbers)
        if not saturate and form.has_negative_zero:
            # The code after the maximum is Inf, or in e4m3 a NaN that keeps the sign.
            bits[overflows] += np.uint64(1)
        elif not saturate:
            is_nan |= overflows
    elif saturate:
        bits[np.isinf(result.exact_values()) & np.isfinite(numbers)] -= np.uint64(1)
    bits[is_nan] = nan_code
    return Tensor(dtype, bits.astype(f"<u{size}").view(STORAGE[dtype]))


def ulps_between(left: Tensor, right: Tensor) -> NDArray[np.int64]:
    """For types of up to 32 bits. Two NaNs are equal."""

    def rank(tensor: Tensor) -> NDArray[np.int64]:
        bits, sign = bits_of(tensor).astype(np.int64), 2 ** (8 * tensor.stored.itemsize - 1)
        return np.where(np.isnan(tensor.values()), 2**40, np.where(bits < sign, bits, sign - bits))

    return np.asarray(np.abs(rank(left) - rank(right)))
