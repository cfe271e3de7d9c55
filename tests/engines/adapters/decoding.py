"""From the codes and scales that an engine holds to the f32 values that its kernels would use.

A weight is [..., N, K], where any leading dimensions count experts.
"""

from collections.abc import Sequence

import torch
from compressed_tensors.compressors.mxfp6.helpers import unpack_fp6_from_uint8
from torch import Tensor

from tests.support.activations import SCALE

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_E2M1_PAIRS = torch.stack([_E2M1.repeat(16), _E2M1.repeat_interleave(16)], dim=1)
# A lookup is several times faster than PyTorch's cast on a CPU.
_E4M3 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
_E8M0 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu).float()

_CODE_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8, torch.int8, torch.int32)


def is_codes(tensor: Tensor) -> bool:
    return tensor.dtype in _CODE_TYPES


def as_codes(name: str, held: Tensor, method: object) -> Tensor:
    """Integers and E2M3 as floats, since `code_values` takes bytes for pairs of E2M1."""
    if held.dtype == torch.uint8 and "Mxfp6" in type(method).__name__:
        fours = unpack_fp6_from_uint8(held, held.numel() // 3, 4)
        return fours.reshape(*held.shape[:-1], -1).float()
    if held.dtype == torch.int32 and name.endswith("_packed"):
        nibbles = held.unsqueeze(-1) >> torch.arange(0, 32, 4, dtype=torch.int32) & 15
        return nibbles.flatten(-2).float() - 8
    is_int8 = held.dtype == torch.int8 and "Int8" in type(method).__name__
    return held.float() if is_int8 else held


def poison(tensor: Tensor) -> None:
    """Makes a parameter, or what it scales, decode to NaN unless a loader overwrites it."""
    if tensor.element_size() == 1 and tensor.dtype != torch.bool:
        tensor.data.view(torch.uint8).fill_(255)  # NaN in E4M3, E5M2 and E8M0.
    elif tensor.dtype == torch.int32 and tensor.dim() > 1:
        tensor.data.zero_()  # INT4 has no NaN, but no weight is all -8.
    elif tensor.is_floating_point():
        tensor.data.fill_(float("nan"))


def activation_scales_in(model: torch.nn.Module) -> dict[str, list[float]]:
    held = model.named_parameters(remove_duplicate=False)
    return {name: p.detach().flatten().tolist() for name, p in held if SCALE.fullmatch(name)}


def _look_up(table: Tensor, codes: Tensor) -> Tensor:
    found = table.index_select(0, codes.view(torch.uint8).flatten().int())
    return found.reshape(*codes.shape, *table.shape[1:])


def code_values(codes: Tensor) -> Tensor:
    """FP8 codes, or bytes of two E2M1 codes with the low nibble first."""
    if codes.dtype in (torch.uint8, torch.int8):
        return _look_up(_E2M1_PAIRS, codes).flatten(-2)
    return _look_up(_E4M3, codes) if codes.dtype == torch.float8_e4m3fn else codes.float()


def scale_values(scale: Tensor) -> Tensor:
    """Bytes are E8M0."""
    return _look_up(_E8M0, scale) if scale.dtype == torch.uint8 else scale.float()


def per_row(scales: Tensor, widths: Sequence[int]) -> Tensor:
    """One scale for each part of a fused layer, [..., parts], as one for each row, [..., N, 1]."""
    return scales.float().repeat_interleave(torch.tensor(widths), dim=-1).unsqueeze(-1)


def spread(scale: Tensor, shape: Sequence[int], block: Sequence[int] | None = None) -> Tensor:
    """A scale in a shape that broadcasts to a weight of `shape`.

    With as many dimensions as the weight, it is a grid of blocks: of `block` (rows, columns) where
    the engine believes in a size, otherwise of the size that the shapes imply. With fewer, it has
    one value for each matrix or for each row. What the grid does not reach is NaN.
    """
    *experts, rows, columns = shape
    values = scale_values(scale)
    if values.dim() < len(shape):
        values = values.reshape(*experts, -1, 1)
        if values.shape[-2] not in (1, rows):
            raise ValueError(f"scales {tuple(scale.shape)} for a weight {tuple(shape)}")
        return values
    for dim, size in ((-2, rows), (-1, columns)):
        count = values.shape[dim]
        if block is None and count in (1, size):
            continue
        step = block[dim] if block else -(-size // count)
        if step * count < size:
            padding = (0, size) if dim == -1 else (0, 0, 0, size)
            values = torch.nn.functional.pad(values, padding, value=float("nan"))
        values = values.index_select(dim, torch.arange(size) // step)
    return values


def decode(
    codes: Tensor,
    scale: Tensor,
    block: Sequence[int] | None = None,
    global_scale: Tensor | None = None,
) -> Tensor:
    """codes * scale / global_scale, which is compressed-tensors' convention for the last.

    Both scales are as `spread` takes them. Where a fused layer has one for each part, the caller
    does what its engine does: picks one, or keeps them all with `per_row`.
    """
    values = code_values(codes)
    scales = spread(scale, values.shape, block)
    if global_scale is not None:
        scales = scales / spread(global_scale, values.shape)
    return values.mul_(scales)
