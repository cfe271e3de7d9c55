"""Reads from SGLang's layers the values that its kernels would multiply by."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.quantization.mxfp4 import Mxfp4MoEMethod
from sglang.srt.layers.radix_attention import RadixAttention
from torch import Tensor

from ..adapter import Loaded
from . import decoding

# What SGLang puts in a scale before loading. It looks for this afterwards.
UNSET = torch.finfo(torch.float32).min
NAN = float("nan")
# Kimi's linear attention is built with these only where their parts are wide.
KDA_PARTS = {
    "fused_qkvbfg_a_proj": ("qkv_proj", "b_proj", "f_a_proj", "g_a_proj"),
    "fused_bfg_a_proj": ("b_proj", "f_a_proj", "g_a_proj"),
    "fused_fg_b_proj": ("f_b_proj", "g_b_proj"),
}


def own_parameters(layer: Any) -> dict[str, Tensor]:
    """Without those that only a quantization method adds and that need no loading."""
    if isinstance(layer, RadixAttention):  # The KV cache's scales.
        return {}
    found = dict(layer.named_parameters(recurse=False))
    if hasattr(layer, "w_kc"):  # Another name for kv_b_proj's scale.
        found.pop("w_scale", None)
    method = getattr(layer, "quant_method", None)
    if isinstance(method, Mxfp4MoEMethod) and not method.with_bias:
        return {name: value for name, value in found.items() if not name.endswith("bias")}
    return found


def poison(model: Any) -> None:
    for layer in model.modules():
        for name, value in own_parameters(layer).items():
            if not ("scale" in name and value.dtype == torch.float32 and (value == UNSET).all()):
                decoding.poison(value)


def weights_of(layer: Any) -> tuple[str, ...]:
    """The names of a linear or MoE layer's weights when it is wide."""
    return ("w13_weight", "w2_weight") if isinstance(layer, FusedMoE) else ("weight",)


def codes_of(layer: Any, weight: str) -> Tensor | None:
    if getattr(layer, "quant_method", None) is None:
        return None
    held = getattr(layer, weight + "_packed", getattr(layer, weight, None))
    return held if held is not None and decoding.is_codes(held) else None


def is_int8(layer: Any) -> bool:
    return "Int8" in type(getattr(layer, "scheme", None)).__name__


def is_four_bit(layer: Any) -> bool:
    codes = codes_of(layer, weights_of(layer)[0])
    return codes is not None and not codes.is_floating_point() and not is_int8(layer)


def scale_of(layer: Any, *names: str) -> Tensor | None:
    for name in names:
        if (scale := getattr(layer, name, None)) is not None:
            return scale.where(scale != UNSET, NAN) if scale.dtype == torch.float32 else scale
    return None


def decode(layer: Any, weight: str, codes: Tensor) -> Tensor:
    scale = scale_of(layer, weight + "_scale_inv", weight + "_scale")
    if scale is None:
        return decoding.code_values(codes)
    if codes.dtype == torch.int32:
        if isinstance(layer, FusedMoE):  # It holds experts transposed.
            codes, scale = codes.mT, scale.mT
        return decoding.decode(decoding.as_codes("_packed", codes, None), scale)
    if is_int8(layer):
        codes = codes.float()
    if not codes.is_floating_point():
        # Marlin takes the first part's global scale, and no activation scale.
        first = scale_of(layer, weight + "_global_scale")
        if first is not None:
            first = first.reshape(*codes.shape[:-2], -1)[..., 0]
        values = decoding.decode(codes, scale, global_scale=first)
        # E2M1 has no NaN, so poison shows as a whole row of it.
        return values.masked_fill_(codes.view(torch.uint8).amin(-1, keepdim=True) == 255, NAN)
    method = getattr(layer, "scheme", None) or layer.quant_method
    block = getattr(method, "weight_block_size", None)
    if block is None and codes.dim() == 2:
        codes, scale = codes.t(), scale.flatten()
    elif codes.dim() == 2:  # DeepSeek-V4 keeps the grid of wo_a as a stack, one for each group.
        scale = scale.flatten(0, -2)
    values = decoding.decode(codes, scale, block)
    activations = scale_of(layer, weight.removesuffix("weight") + "input_scale")
    return values.fill_(NAN) if activations is not None and activations.isnan().any() else values


def unpadded(layer: Any, name: str, values: Tensor) -> Tensor:
    """A weight or bias of MXFP4 experts, at the size that the model has."""
    hidden, inner = layer.hidden_size_unpadded, layer.intermediate_size_per_partition
    config = layer.moe_runner_config
    if name.startswith("w2"):
        rows, columns = values[:, :hidden], inner
    elif config.gemm1_alpha is not None and config.gate_up_interleaved:
        rows, columns = values[:, : 2 * inner], hidden
    else:
        parts = values.unflatten(1, (2 if config.is_gated else 1, -1))
        rows, columns = parts[:, :, :inner].flatten(1, 2), hidden
    return rows[..., :columns] if rows.dim() == 3 else rows


def absorbed(attention: Any) -> Iterator[tuple[str, Tensor, bool]]:
    """The two halves of MLA's kv_b_proj, which decoding uses in its place."""
    for name in ("w_kc", "w_vc"):
        held = getattr(attention, name, None)
        if isinstance(held, Tensor) and decoding.is_codes(held):
            # The kernel reads one scale, however many there are.
            scale = torch.as_tensor(attention.w_scale).flatten()[0].float()
            yield name, decoding.code_values(held) * scale, True
        elif isinstance(held, Tensor):
            yield name, held.float(), False


def held_by(layer: Any) -> Iterator[tuple[str, Tensor, bool]]:
    """Name, values, and whether they are held as codes."""
    rest = own_parameters(layer)
    for weight in weights_of(layer):
        if (codes := codes_of(layer, weight)) is not None:
            yield weight, decode(layer, weight, codes), True
            rest = {name: value for name, value in rest.items() if name.endswith("bias")}
    for name, value in rest.items():
        if value.is_floating_point():
            yield name, value.detach().to(torch.float32, copy=True), decoding.is_codes(value)
    yield from absorbed(layer)


def unfused(model: Any, path: str, name: str, values: Tensor) -> dict[str, Tensor]:
    """Undoes the fusions that depend on the recipe, so that names do not."""
    layer = model.get_submodule(path)
    parent, _, leaf = path.rpartition(".")
    if name in weights_of(layer) and isinstance(layer, FusedMoE) and layer.num_fused_shared_experts:
        gated = hasattr(model.get_submodule(parent), "shared_expert_gate")
        shared = "shared_expert" if gated else "shared_experts"
        part = "gate_up_proj" if name == "w13_weight" else "down_proj"
        return {f"{path}.{name}": values[:-1], f"{parent}.{shared}.{part}.weight": values[-1]}
    if name == "weight" and leaf in KDA_PARTS:
        if values.dim() == 3:
            pieces = values.unbind()
        else:
            *qkv, b, f, g = layer.output_partition_sizes
            pieces = values.split([sum(qkv), b, f, g] if qkv else [b, f, g])
        parts = zip(KDA_PARTS[leaf], pieces, strict=True)
        return {f"{parent}.{part}.weight": piece for part, piece in parts}
    return {f"{path}.{name}".lstrip("."): values}


def read(model: Any, layers: dict[str, Any], prefix: str, into: Loaded) -> None:
    for path, layer in layers.items():
        padded = isinstance(getattr(layer, "quant_method", None), Mxfp4MoEMethod)
        for name, values, coded in held_by(layer):
            parts = unfused(model, path, name, unpadded(layer, name, values) if padded else values)
            into.values.update({prefix + part: piece for part, piece in parts.items()})
            if coded:
                into.quantized.update(prefix + part for part in parts)
