"""What fp8conv must compute, written for plainness."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.minifloat import BY_DTYPE, FORMATS, INTEGERS, Minifloat
from tests.support.tensor import Tensor

# Rows and columns that share a scale; None is the whole dimension.
BLOCK_SHAPES = {"row": (1, None), "tensor": (None, None), "block": (128, 128)}
# The formats that fix their own scales: the element format and the scale.
PRESETS = {
    "mxfp8": ("e4m3", "group:32"),
    "mxfp6": ("e2m3", "group:32"),
    "mxfp4": ("e2m1", "group:32"),
    "nvfp4": ("e2m1", "group:16"),
}
NVFP4_RANGE = np.float32(448 * 6)
SCALE_LIMITS = {
    "F32": (2.0**-149, float(np.finfo(np.float32).max)),
    "BF16": (2.0**-133, 2.0**127 * 255 / 128),
    "F16": (2.0**-24, 65504.0),
    "F8_E4M3": (2.0**-9, 448.0),
    "F8_E8M0": (2.0**-127, 2.0**127),
}
FUSED_PART = re.compile(r"\b(?:(?P<qkv>[qkv])|gate|up)_proj\b")


@dataclass(frozen=True)
class Recipe:
    layout: str = "compressed-tensors"
    scale: str = "row"  # the presets disregard it
    format: str = "e4m3"
    scale_type: str = ""

    def __str__(self) -> str:
        return "-".join(self.options[1::2])

    @property
    def options(self) -> list[str]:
        scale = [] if self.format in PRESETS else ["--scale", self.scale]
        scale_type = ["--scale-type", self.scale_type] if self.scale_type else []
        return ["--layout", self.layout, *scale, "--format", self.format, *scale_type]

    @property
    def form(self) -> Minifloat:
        name = PRESETS[self.format][0] if self.format in PRESETS else self.format
        return (FORMATS | INTEGERS)[name]

    @property
    def region(self) -> str:
        return PRESETS[self.format][1] if self.format in PRESETS else self.scale

    @property
    def is_microscaled(self) -> bool:
        return self.format.startswith("mx")

    @property
    def packs_words(self) -> bool:
        return self.layout == "compressed-tensors" and self.format == "int4"

    def codes_name(self, weight_name: str) -> str:
        packed = self.layout == "compressed-tensors" and self.form.bits < 8
        return weight_name + ("_packed" if packed else "")

    def scale_name(self, weight_name: str) -> str:
        return weight_name + ("_scale_inv" if self.layout == "fp8" else "_scale")

    def outer_name(self, weight_name: str) -> str:
        return weight_name + ("_scale_2" if self.layout == "comfyui" else "_global_scale")

    def scale_dtype(self, weight_dtype: str) -> str:
        if self.format in PRESETS:
            return "F8_E8M0" if self.is_microscaled else "F8_E4M3"
        if self.scale_type:
            return "F32" if self.scale_type == "pow2" else self.scale_type.upper()
        keeps_type = self.layout == "compressed-tensors" and weight_dtype != "F64"
        return weight_dtype if keeps_type else "F32"


RECIPES = [
    *(Recipe("compressed-tensors", scale) for scale in BLOCK_SHAPES),
    Recipe("fp8", "block"),
    *(Recipe("native", scale, form) for scale in BLOCK_SHAPES for form in ("e4m3", "e5m2")),
]
PRESET_RECIPES = [
    *(Recipe("compressed-tensors", format=name) for name in ("mxfp8", "mxfp4", "nvfp4", "mxfp6")),
    *(Recipe("native", format=name) for name in PRESETS),
]
COMFYUI_RECIPES = [
    *(Recipe("comfyui", "tensor", form) for form in ("e4m3", "e5m2")),
    *(Recipe("comfyui", format=name) for name in ("mxfp8", "nvfp4")),
]
INTEGER_RECIPES = [
    Recipe("compressed-tensors", "row", "int8"),
    Recipe("compressed-tensors", "group:32", "int4"),
    Recipe("comfyui", "row", "int8"),
    Recipe("native", "group:13", "int4"),
    Recipe("native", "block:7x9", "int8"),
]


def _block_numbers(shape: tuple[int, ...], scale: str) -> list[NDArray[np.intp]]:
    """For each dimension, the number of the block that each index lies in."""
    kind, _, size = scale.partition(":")
    steps: tuple[int | None, ...] = (
        (1, *map(int, size.split("x")))[-2:] if size else BLOCK_SHAPES[kind]
    )
    steps = ((None if kind == "tensor" else 1,) * len(shape) + steps)[-len(shape) :]
    return [np.arange(size) // (step or size) for size, step in zip(shape, steps, strict=True)]


def reduce_blocks(function: np.ufunc, values: NDArray[Any], scale: str) -> NDArray[Any]:
    for axis, numbers in enumerate(_block_numbers(values.shape, scale)):
        values = function.reduceat(values, np.unique(numbers, return_index=True)[1], axis)
    return values


def spread(factors: NDArray[Any], shape: tuple[int, ...], scale: str) -> NDArray[Any]:
    """Each element's factor."""
    numbers = _block_numbers(shape, scale)
    return np.asarray(factors.reshape([each[-1] + 1 for each in numbers])[np.ix_(*numbers)])


def _finite_amax(weight: Tensor, scale: str) -> NDArray[np.float32]:
    return reduce_blocks(np.maximum, np.nan_to_num(np.abs(weight.values()), posinf=0), scale)


@dataclass(frozen=True)
class Quantized:
    """A quantized tensor apart from its layout: a code per element and a plain grid of scales."""

    form: Minifloat
    codes: NDArray[Any]
    region: str
    scales: Tensor
    multiplier: np.float32 | None = None  # NVFP4 has one of these two
    divisor: np.float32 | None = None

    def factors(self) -> NDArray[np.float32]:
        factors = self.scales.values()
        if self.multiplier is not None:
            factors = factors * self.multiplier
        if self.divisor is not None:
            factors = factors / self.divisor
        return spread(factors, self.codes.shape, self.region)

    def values(self) -> NDArray[np.float32]:
        return self.form.decode(self.codes) * self.factors()

    def quotients(self, weight: Tensor) -> NDArray[np.float32]:
        values = weight.values()
        return np.asarray(np.where(np.isnan(values), np.float32(0), values) / self.factors())

    def figures(self, weight: Tensor) -> dict[str, float]:
        """The report's figures for a finite weight, from the stored bytes, in float64."""
        original, stored = weight.exact_values(), self.values()
        return {
            **error_between(original, stored),
            "saturated": int(self.form.overflows(self.quotients(weight)).sum()),
            "underflowed": int(((original != 0) & (stored == 0)).sum()),
            "nonfinite": 0,
        }


def error_between(original: NDArray[Any], stored: NDArray[Any]) -> dict[str, float]:
    original = original.astype(np.float64)
    error = stored - original
    rel_l2 = float(np.linalg.norm(error) / np.linalg.norm(original))
    return {
        "rel_l2": rel_l2,
        "snr_db": float(-20 * np.log10(rel_l2)),
        "max_abs_error": float(np.abs(error).max()),
    }


def _microscales(amax: NDArray[np.float32], form: Minifloat) -> Tensor:
    half_significand, exponent = np.frexp(amax)
    shift = exponent + (half_significand >= 1.75 / 2) - np.frexp(form.maximum)[1]
    return Tensor("F8_E8M0", np.where(amax == 0, 0, np.clip(shift + 127, 0, 254)).astype(np.uint8))


def _round_scales(amax: NDArray[np.float32], exact: NDArray[np.float32], dtype: str) -> Tensor:
    usable = np.clip(exact.astype(np.float64), *SCALE_LIMITS[dtype])
    return Tensor.of(dtype, np.where(amax == 0, 1, usable))


def choose_scales(weights: list[Tensor], recipe: Recipe) -> Tensor:
    """The scales that these weights share."""
    amax = np.max([_finite_amax(weight, recipe.region) for weight in weights], axis=0)
    if recipe.is_microscaled:
        return _microscales(amax, recipe.form)
    if recipe.scale == "tensor":
        amax = amax.reshape(() if recipe.layout == "comfyui" else 1)
    exact = amax / np.float32(recipe.form.maximum)
    if recipe.scale_type == "pow2":
        exact = np.exp2(np.ceil(np.log2(np.maximum(exact.astype(np.float64), 2.0**-126))))
    return _round_scales(amax, exact, recipe.scale_dtype(weights[0].dtype))


def quantize_one(weight: Tensor, recipe: Recipe, partners: list[Tensor] | None = None) -> Quantized:
    """The partners, the weight among them, are those that share a tensor-wide scale."""
    partners, form, region = partners or [weight], recipe.form, recipe.region
    blank = np.zeros(weight.shape, np.uint8)
    if recipe.format != "nvfp4":
        scales = choose_scales(partners if region == "tensor" else [weight], recipe)
        result = Quantized(form, blank, region, scales)
    else:
        top = max(_finite_amax(partner, "tensor").max() for partner in partners) or NVFP4_RANGE
        amax = _finite_amax(weight, region)
        exact = amax / np.float32(form.maximum)
        if recipe.layout == "comfyui":
            scales = _round_scales(amax, exact / (top / NVFP4_RANGE), "F8_E4M3")
            result = Quantized(form, blank, region, scales, multiplier=top / NVFP4_RANGE)
        else:
            scales = _round_scales(amax, exact * (NVFP4_RANGE / top), "F8_E4M3")
            result = Quantized(form, blank, region, scales, divisor=NVFP4_RANGE / top)
    return replace(result, codes=form.encode(result.quotients(weight)))


def swap_nibbles(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(packed << 4 | packed >> 4, np.uint8)


def _tile_positions(rows: int, columns: int) -> tuple[NDArray[np.intp], tuple[int, int]]:
    """Where ComfyUI puts each scale of a grid, and the padded shape that it stores."""
    padded = (-(-rows // 128) * 128, -(-columns // 4) * 4)
    row, column = np.indices((rows, columns))
    tile = row // 128 * (padded[1] // 4) + column // 4
    return tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4, padded


def tile_scales(grid: NDArray[np.uint8]) -> NDArray[np.uint8]:
    positions, padded = _tile_positions(*grid.shape)
    tiled = np.zeros(padded, np.uint8)
    tiled.flat[positions] = grid
    return tiled


def store(name: str, quantized: Quantized, recipe: Recipe) -> dict[str, Tensor]:
    """The tensors that hold it in the recipe's layout."""
    packed, scales = quantized.form.pack(quantized.codes), quantized.scales
    if recipe.is_microscaled:
        scales = Tensor("U8", scales.stored)
    if recipe.layout == "comfyui" and recipe.format in PRESETS:
        scales = Tensor(scales.dtype, tile_scales(scales.stored))
        packed = swap_nibbles(packed) if quantized.form.bits == 4 else packed
    tensors = {
        recipe.codes_name(name): Tensor(quantized.form.dtype, packed),
        recipe.scale_name(name): scales,
    }
    if recipe.packs_words:
        tensors[recipe.codes_name(name)] = Tensor("I32", packed.view("<i4"))
        tensors[name + "_shape"] = Tensor.of("I64", quantized.codes.shape)
    if quantized.divisor is not None:
        tensors[recipe.outer_name(name)] = Tensor.of("F32", [quantized.divisor])
    if quantized.multiplier is not None:
        tensors[recipe.outer_name(name)] = Tensor.of("F32", quantized.multiplier)
    return tensors


def load(tensors: dict[str, Tensor], name: str, recipe: Recipe, columns: int) -> Quantized:
    """The inverse of store."""
    packed, scales = tensors[recipe.codes_name(name)].stored, tensors[recipe.scale_name(name)]
    if recipe.packs_words:
        packed = packed.view(np.uint8)
    if recipe.is_microscaled:
        scales = Tensor("F8_E8M0", scales.stored)
    if recipe.layout == "comfyui" and recipe.format in PRESETS:
        groups = _block_numbers((columns,), recipe.region)[0][-1] + 1
        scales = Tensor(scales.dtype, scales.stored.flat[_tile_positions(len(packed), groups)[0]])
        packed = swap_nibbles(packed) if recipe.form.bits == 4 else packed
    result = Quantized(recipe.form, recipe.form.unpack(packed, columns), recipe.region, scales)
    if recipe.format != "nvfp4":
        return result
    outer = tensors[recipe.outer_name(name)].values().flat[0]
    if recipe.layout == "comfyui":
        return replace(result, multiplier=outer)
    return replace(result, divisor=outer)


def quantize_each(
    tensors: dict[str, Tensor], names: list[str], recipe: Recipe
) -> dict[str, Quantized]:
    def fused_name(name: str) -> str:
        return FUSED_PART.sub(lambda part: "<qkv>" if part["qkv"] else "<gate_up>", name)

    def partners(name: str) -> list[Tensor]:
        return [tensors[other] for other in names if fused_name(other) == fused_name(name)]

    return {name: quantize_one(tensors[name], recipe, partners(name)) for name in names}


def quantize(tensors: dict[str, Tensor], names: list[str], recipe: Recipe) -> dict[str, Tensor]:
    """The checkpoint with the named tensors quantized, and the others as they were."""
    quantized = quantize_each(tensors, names, recipe)
    result: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        result |= store(name, quantized[name], recipe) if name in names else {name: tensor}
    return result


def round_trip(
    tensors: dict[str, Tensor], names: list[str], recipe: Recipe, dtype: str = ""
) -> dict[str, Tensor]:
    """The checkpoint after quantize and dequantize."""
    return tensors | {
        name: Tensor.of(dtype or tensors[name].dtype, quantized.values())
        for name, quantized in quantize_each(tensors, names, recipe).items()
    }


def decode(codes: Tensor, scales: Tensor, scale: str) -> NDArray[np.float32]:
    return Quantized(BY_DTYPE[codes.dtype], codes.stored, scale, scales).values()


def dequantize(tensors: dict[str, Tensor], recipe: Recipe, dtype: str) -> dict[str, Tensor]:
    """For 8-bit codes with float scales."""
    result = dict(tensors)
    for name, codes in tensors.items():
        if codes.dtype in BY_DTYPE:
            scales = result.pop(recipe.scale_name(name))
            result[name] = Tensor.of(dtype, decode(codes, scales, recipe.scale))
    return result


def error_figures(weight: Tensor, codes: Tensor, scales: Tensor, scale: str) -> dict[str, float]:
    return Quantized(BY_DTYPE[codes.dtype], codes.stored, scale, scales).figures(weight)


def projections(tensors: dict[str, Tensor]) -> list[str]:
    """The tensors of a Llama that are quantized by default."""
    return [name for name in tensors if name.endswith("_proj.weight")]
