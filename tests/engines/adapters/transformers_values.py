"""Reads the weights out of a model that transformers has loaded."""

import re
from typing import Any

import torch
from torch import Tensor

Shapes = dict[str, tuple[int, ...]]

COMPANION = re.compile(r"_(scale_inv|scale|global_scale|packed|shape|zero_point)$")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def parameters(model: Any) -> dict[str, Tensor]:
    return {name: p.data for name, p in model.named_parameters(remove_duplicate=False)}


def shapes_of(model: Any) -> Shapes:
    return {name: tuple(p.shape) for name, p in parameters(model).items() if p.is_floating_point()}


def held_as_codes(model: Any) -> set[str]:
    held = parameters(model)
    return {name.removesuffix("_packed") for name, p in held.items() if p.element_size() == 1}


def decode(codes: Tensor, scales: Tensor, block: tuple[int, ...] | None) -> Tensor | None:
    """As the kernels of the FP8 modules do. None if the scales do not fit the codes."""
    if codes.dtype == torch.int8:
        pairs = codes.view(torch.uint8).long()
        codes, block = E2M1[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)], (1, 32)
    scales = torch.exp2(scales - 127.0) if scales.dtype == torch.uint8 else scales.float()
    rows, columns = codes.shape[-2:]
    if block is None:
        # One scale for a matrix, or one for each of an expert's gate and up.
        matrices = codes.numel() // (rows * columns)
        if scales.numel() not in (matrices, 2 * matrices if codes.ndim == 3 else 1):
            return None
        scales = scales.reshape(*codes.shape[:-2], -1, 1)
        block = (rows // scales.shape[-2], columns)
    if scales.shape != (*codes.shape[:-2], -(-rows // block[0]), -(-columns // block[1])):
        return None
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return codes.float() * spread[..., :rows, :columns]


def restack_llama4(values: dict[str, Tensor | None], name: str, experts: int) -> Tensor | None:
    """For compressed-tensors, Llama 4's stacks are replaced by a list of MLPs."""
    module, _, leaf = name.rpartition(".")
    matrices = []
    for expert in range(experts):
        for part in ("gate_proj", "up_proj") if leaf == "gate_up_proj" else (leaf,):
            if (matrix := values.get(f"{module}.{expert}.{part}.weight")) is None:
                return None
            matrices.append(matrix)
    return torch.cat(matrices).unflatten(0, (experts, -1)).transpose(1, 2)


def values_of(model: Any, unfilled: set[str], shapes: Shapes | None = None) -> dict[str, Tensor]:
    """Copies, in the names and `shapes` of the wide model, and NaN for what is not there."""
    held = parameters(model)
    spoiled = unfilled | {COMPANION.sub("", name) for name in unfilled}
    found: dict[str, Tensor | None] = {}
    for name, tensor in held.items():
        if name in spoiled:
            found[name] = None
        elif tensor.element_size() == 1 and f"{name}_scale_inv" in held:
            block = model.get_submodule(name.rpartition(".")[0]).block_size
            found[name] = decode(tensor, held[f"{name}_scale_inv"], block)
        else:
            found[name] = tensor.float() if tensor.element_size() == 1 else tensor.clone()
    values = {}
    for name, shape in (shapes or shapes_of(model)).items():
        value = found.get(name)
        if name not in found and len(shape) == 3:
            value = restack_llama4(found, name, shape[0])
        fits = value is not None and value.shape == shape
        values[name] = value if fits else torch.full(shape, torch.nan)
    return values


def agreed(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    """The values of the first load, or NaN where the second differs by more than rounding."""
    values = dict(first)
    for name, ours in first.items():
        theirs = second[name]
        if torch.equal(ours, theirs.to(ours.dtype)) or ours.isnan().any():
            continue
        if not torch.allclose(ours.float(), theirs.float(), rtol=2**-7, atol=0):
            # Either may be the wrong one, and the right one would hide that.
            values[name] = torch.full(ours.shape, torch.nan)
    return values
