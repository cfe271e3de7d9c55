"""What a loaded vLLM model holds, decoded as its kernels would after their own preparation."""

import re
from typing import Any

import torch
from torch import Tensor

from ..adapter import Loaded
from . import decoding

_WEIGHT = re.compile(r"(|w13_|w2_)weight(?:_packed)?")
# Scales of the KV cache have defaults, and exist only under a quantization config.
_CACHE_SCALE = re.compile(r"([qkv]|prob)_(scale|zero_point)")
_SCALE = re.compile(r"(|w13_|w2_)(weight|input)((_global)?_scale(_inv)?|_shape)")


def _method(module: Any) -> Any:
    return getattr(module, "scheme", None) or getattr(module, "quant_method", None)


def _block(module: Any) -> Any:
    method = _method(module)
    return getattr(method, "moe_block_shape", None) or getattr(method, "weight_block_size", None)


def _scale_of_each_part(module: Any, scale: Tensor, rows: int) -> Tensor:
    """Per-tensor scales of a fused layer. vLLM requantizes the parts to the largest of them.

    That loses little and is not imitated: each part keeps its own.
    """
    if scale.dim() == 2:
        return decoding.per_row(scale, [rows // scale.shape[1]] * scale.shape[1])
    if scale[-1].isnan() and not scale[0].isnan() and not _is_weight_only(module):
        return scale.nan_to_num(0).max()  # vLLM takes this for a layer that was stored fused.
    return decoding.per_row(scale, module.logical_widths)


def _is_weight_only(module: Any) -> bool:
    method = _method(module)
    return getattr(method, "use_a16", False) or type(method).__name__.endswith("W8A16Fp8")


def _lacks_activation_scale(module: Any, own: dict[str, Tensor], stem: str) -> bool:
    method = _method(module)
    if _is_weight_only(module) or getattr(method, "per_token_activation", False):
        return False
    scales = [own.get(f"{stem}input_scale"), own.get(f"{stem}input_global_scale")]
    # A linear layer uses the largest of its parts' scales, so one of them is enough.
    unfilled = torch.any if stem else torch.all
    return any(scale is not None and bool(unfilled(scale.isnan())) for scale in scales)


def _decoded(module: Any, own: dict[str, Tensor], stem: str, codes: Tensor) -> Tensor:
    scale = own.get(f"{stem}weight_scale_inv", own.get(f"{stem}weight_scale"))
    if scale is None:
        return decoding.code_values(codes)
    block = _block(module) if scale.dim() == codes.dim() else None
    if stem != "w2_" and scale.dim() == codes.dim() - 1 and scale.shape[-1] != codes.shape[-2]:
        scale = _scale_of_each_part(module, scale, codes.shape[-2])
    divisor = own.get(f"{stem}weight_global_scale")
    if divisor is not None and stem != "w2_":
        # One serves all parts: the gate's for experts, otherwise the largest.
        divisor = divisor[:, 0] if stem else divisor.max()
    values = decoding.decode(codes, scale, block, divisor)
    return values.fill_(float("nan")) if _lacks_activation_scale(module, own, stem) else values


def _unpadded(module: Any, name: str, values: Tensor) -> Tensor:
    """Some kernels have experts rounded up in size."""
    moe = module.moe_config
    hidden, inner = moe.hidden_dim_unpadded, moe.intermediate_size_per_partition_unpadded
    if name.startswith("w2_"):
        return values[:, :hidden, :inner] if values.dim() == 3 else values[:, :hidden]
    if values.dim() == 3:
        values = values[..., :hidden]
    if moe.has_bias:  # gpt-oss, whose gate and up alternate.
        return values[:, : 2 * inner]
    return values.unflatten(1, (moe.w13_num_shards, -1))[:, :, :inner].flatten(1, 2)


def collect(model: Any, prefix: str, loaded: Loaded) -> None:
    for path, module in model.named_modules():
        widened = type(getattr(module, "quant_method", None)).__name__ == "DequantLinearMethod"
        if widened:
            # vLLM widens these itself, with no kernel, so its own code can do it here.
            if decoding.is_codes(module.weight):
                loaded.quantized.add(f"{prefix}{path}.weight")
            module.quant_method.process_weights_after_loading(module)
        own = {name: p.data for name, p in module.named_parameters(recurse=False)}
        scaled = widened or any(
            _WEIGHT.fullmatch(n) and decoding.is_codes(t) for n, t in own.items()
        )
        for name, values in own.items():
            if _CACHE_SCALE.fullmatch(name) or (scaled and _SCALE.fullmatch(name)):
                continue
            wide_name = prefix + f"{path}.{name.removesuffix('_packed')}".lstrip(".")
            weight = _WEIGHT.fullmatch(name)
            if weight and decoding.is_codes(values):
                codes = decoding.as_codes(name, values, _method(module))
                values = _decoded(module, own, weight[1], codes)
                loaded.quantized.add(wide_name)
            if name.startswith(("w13_", "w2_")) and hasattr(module, "moe_config"):
                values = _unpadded(module, name, values)
            if values.is_floating_point():
                loaded.values[wide_name] = values
