"""Quantizing and dequantizing in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from fp8conv import _library
from fp8conv._errors import Report, UsageError
from fp8conv._kinds import kind_of, type_name
from fp8conv._library import Array

ArrayT = TypeVar("ArrayT")


class TwoLevelScales(NamedTuple):
    """NVFP4's scales: a value is its code times its block's scale, divided by the global scale."""

    block_scales: Any
    global_scale: Any


@dataclass(frozen=True, eq=False)
class Quantized(Generic[ArrayT]):
    """Unpacks as `codes, scales`. The other fields are what `dequantize_array` would ask for."""

    codes: ArrayT
    scales: ArrayT | TwoLevelScales
    format: str
    scale: str
    shape: tuple[int, ...]  # of the values
    dtype: str  # that the values are restored to
    report: Report = field(repr=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.codes, self.scales))

    def __getitem__(self, index: int) -> Any:
        return (self.codes, self.scales)[index]

    def __len__(self) -> int:
        return 2


def quantize_array(
    values: ArrayT,
    format: str = "e4m3",
    scale: str | None = None,
    *,
    device: str = "cpu",
    **options: object,
) -> Quantized[ArrayT]:
    """The codes and scales that `fp8conv quantize` stores, as arrays of the same kind.

    The options are `scale_type`, `search`, `round`, `seed`, `nonfinite`, `threads` and `memory`.
    """
    kind = kind_of(values)
    source = kind.take(values)
    dense = kind.view(source)
    options = {"format": format, "scale": scale, **options}
    planes = [Array(), Array(), Array()]
    _library.run("quantize", options, [dense, *planes])
    made = [kind.make(plane.dtype.decode(), plane.shape) for plane in planes if plane.dtype]
    planes[: len(made)] = map(kind.view, made)
    report = _library.run("quantize", {**options, "device": device}, [dense, *planes])
    codes, *scales = map(kind.give, made)
    dtype = type_name(source.dtype)
    return Quantized(
        codes,
        TwoLevelScales(*scales) if len(scales) > 1 else scales[0],
        report["recipe"]["format"],
        report["recipe"]["scale"],
        dense.shape,
        dtype if source.itemsize > 1 else "bf16",
        report,
    )


def _evident_format(codes: Array, scales: Array, global_scale: Array) -> str:
    if global_scale.dtype:
        return "nvfp4"
    if codes.dtype == b"i8" and scales.dtype not in (b"u8", b"e8m0"):
        return "int8"
    if codes.dtype in (b"u8", b"i8"):
        raise UsageError("codes that are bytes do not tell their format; give format=")
    return "mxfp8" if scales.dtype in (b"u8", b"e8m0") else str(codes.dtype.decode())


def dequantize_array(
    codes: ArrayT | Quantized[ArrayT],
    scales: ArrayT | TwoLevelScales | None = None,
    format: str | None = None,
    scale: str | None = None,
    *,
    shape: Sequence[int] | None = None,
    to: object = None,
    device: str = "cpu",
    **options: object,
) -> ArrayT:
    """The values that `fp8conv dequantize` restores, from a `Quantized` or from codes and scales.

    `to` is a wide float type or its name: by default the original type if known, or else f32.
    `shape` is needed where packed rows end in padding. The options are `threads` and `memory`.
    """
    if isinstance(codes, Quantized):
        scales = codes.scales if scales is None else scales
        format, scale = format or codes.format, scale or codes.scale
        shape = codes.shape if shape is None else shape
        to = codes.dtype if to is None else to
        codes = codes.codes
    if scales is None:
        raise UsageError("dequantize_array needs the scales too")
    kind = kind_of(codes)
    given = (codes, *scales) if isinstance(scales, tuple) and len(scales) == 2 else (codes, scales)
    sources = [kind.take(array) for array in given]
    planes = [*map(kind.view, sources), Array()][:3]
    is_one_wide_scale = sources[1].itemsize > 1 and all(size == 1 for size in planes[1].shape)
    options = {
        "format": format or _evident_format(*planes),
        "scale": scale or ("tensor" if is_one_wide_scale else None),
        **options,
    }
    if shape is None:
        dense = Array()
        _library.run("dequantize", options, [dense, *planes])
        shape = dense.shape
    values = kind.make("f32" if to is None else type_name(to), tuple(shape))
    _library.run("dequantize", {**options, "device": device}, [kind.view(values), *planes])
    result: ArrayT = kind.give(values)
    return result
