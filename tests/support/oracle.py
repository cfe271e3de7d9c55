"""What fp8conv must compute, written for plainness."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tests.support.minifloat import BY_DTYPE, FORMATS
from tests.support.tensor import Tensor

# Rows and columns that share a scale; None is the whole dimension.
BLOCK_SHAPES = {"row": (1, None), "tensor": (None, None), "block": (128, 128)}
SMALLEST_SUBNORMAL = {"F32": 2.0**-149, "BF16": 2.0**-133, "F16": 2.0**-24}
FUSED_PART = re.compile(r"\b(?:(?P<qkv>[qkv])|gate|up)_proj\b")


@dataclass(frozen=True)
class Recipe:
    layout: str = "compressed-tensors"
    scale: str = "row"
    format: str = "e4m3"

    def __str__(self) -> str:
        return f"{self.layout}-{self.scale}-{self.format}"

    @property
    def options(self) -> list[str]:
        return ["--layout", self.layout, "--scale", self.scale, "--format", self.format]

    def scale_name(self, weight_name: str) -> str:
        return weight_name + ("_scale_inv" if self.layout == "fp8" else "_scale")

    def scale_dtype(self, weight_dtype: str) -> str:
        keeps_type = self.layout == "compressed-tensors" and weight_dtype != "F64"
        return weight_dtype if keeps_type else "F32"


RECIPES = [
    *(Recipe("compressed-tensors", scale) for scale in BLOCK_SHAPES),
    Recipe("fp8", "block"),
    *(Recipe("native", scale, form) for scale in BLOCK_SHAPES for form in FORMATS),
]


def _block_numbers(shape: tuple[int, ...], scale: str) -> tuple[NDArray[np.intp], ...]:
    """For the rows and for the columns, the number of the block that each lies in."""
    return tuple(
        np.arange(size) // (step or size)
        for size, step in zip(shape, BLOCK_SHAPES[scale], strict=True)
    )


def _finite_amax(weight: Tensor, scale: str) -> NDArray[np.float32]:
    amax = np.nan_to_num(np.abs(weight.values()), nan=0, posinf=0)
    for axis, numbers in enumerate(_block_numbers(weight.shape, scale)):
        amax = np.maximum.reduceat(amax, np.unique(numbers, return_index=True)[1], axis)
    return amax


def _spread(scales: Tensor, shape: tuple[int, ...], scale: str) -> NDArray[np.float32]:
    rows, columns = _block_numbers(shape, scale)
    return scales.values().reshape(rows[-1] + 1, columns[-1] + 1)[np.ix_(rows, columns)]


def _quotients(weight: Tensor, scales: Tensor, scale: str) -> NDArray[np.float32]:
    values = weight.values()
    return np.where(np.isnan(values), np.float32(0), values) / _spread(scales, weight.shape, scale)


def choose_scales(weights: list[Tensor], recipe: Recipe) -> Tensor:
    """The scales that these weights share."""
    amax = np.max([_finite_amax(weight, recipe.scale) for weight in weights], axis=0)
    dtype = recipe.scale_dtype(weights[0].dtype)
    exact = amax / np.float32(FORMATS[recipe.format].maximum)
    scales = np.where(amax == 0, 1, np.maximum(exact.astype(np.float64), SMALLEST_SUBNORMAL[dtype]))
    return Tensor.of(dtype, scales.reshape(1) if recipe.scale == "tensor" else scales)


def quantize(tensors: dict[str, Tensor], names: list[str], recipe: Recipe) -> dict[str, Tensor]:
    """The checkpoint with the named tensors quantized, and the others as they were."""

    def scale_owner(name: str) -> str:
        if recipe.scale != "tensor":
            return name
        return FUSED_PART.sub(lambda part: "<qkv>" if part["qkv"] else "<gate_up>", name)

    form, result = FORMATS[recipe.format], dict(tensors)
    for name in names:
        sharing = [tensors[other] for other in names if scale_owner(other) == scale_owner(name)]
        scales = choose_scales(sharing, recipe)
        codes = form.encode(_quotients(tensors[name], scales, recipe.scale))
        result[name], result[recipe.scale_name(name)] = Tensor(form.dtype, codes), scales
    return result


def decode(codes: Tensor, scales: Tensor, scale: str) -> NDArray[np.float32]:
    return codes.values() * _spread(scales, codes.shape, scale)


def dequantize(tensors: dict[str, Tensor], recipe: Recipe, dtype: str) -> dict[str, Tensor]:
    result = dict(tensors)
    for name, codes in tensors.items():
        if codes.dtype in BY_DTYPE:
            scales = result.pop(recipe.scale_name(name))
            result[name] = Tensor.of(dtype, decode(codes, scales, recipe.scale))
    return result


def error_figures(weight: Tensor, codes: Tensor, scales: Tensor, scale: str) -> dict[str, float]:
    """The report's figures for a finite weight, from the stored bytes, in float64."""
    original = weight.values().astype(np.float64)
    error = decode(codes, scales, scale) - original
    rel_l2 = float(np.linalg.norm(error) / np.linalg.norm(original))
    return {
        "rel_l2": rel_l2,
        "snr_db": float(-20 * np.log10(rel_l2)),
        "max_abs_error": float(np.abs(error).max()),
        "saturated": int(BY_DTYPE[codes.dtype].overflows(_quotients(weight, scales, scale)).sum()),
        "underflowed": int(((original != 0) & (codes.values() == 0)).sum()),
        "nonfinite": 0,
    }


def projections(tensors: dict[str, Tensor]) -> list[str]:
    """The tensors of a Llama that are quantized by default."""
    return [name for name in tensors if name.endswith("_proj.weight")]
