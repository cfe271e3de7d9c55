"""Checkpoints as other tools write them, built by hand from random codes and scales."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support import oracle
from tests.support.minifloat import E2M1, E4M3, E5M2, Minifloat
from tests.support.model_folder import write_json
from tests.support.oracle import Quantized
from tests.support.safetensors_file import in_reference_order, write_file
from tests.support.tensor import Tensor

MODULE = "model.layers.0.mlp.down_proj"
# Ragged against blocks of 128, so that the ratio of shapes would give a wrong block size.
SHAPE = (192, 320)
NORM = {"model.norm.weight": Tensor.of("BF16", [1, 2, 3])}
ACTIVATION_SCALE = Tensor.of("F32", 0.5)


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    values: dict[str, NDArray[np.float32]]  # what they dequantize to
    config: dict[str, Any] | None = None  # the quantization_config
    sidecar: dict[str, Any] | None = None  # hf_quant_config.json
    metadata: dict[str, str] = field(default_factory=dict)

    def write(self, path: Path) -> Path:
        """A folder if there is a config, and else one file."""
        tensors = in_reference_order(NORM | self.tensors)
        metadata = {"format": "pt"} | self.metadata
        if self.config is None and self.sidecar is None:
            return write_file(path.with_suffix(".safetensors"), tensors, metadata)
        path.mkdir()
        write_file(path / "model.safetensors", tensors, metadata)
        member = {"quantization_config": self.config} if self.config else {}
        write_json(path / "config.json", {"torch_dtype": "bfloat16"} | member)
        if self.sidecar:
            write_json(path / "hf_quant_config.json", self.sidecar)
        return path

    def expected(self, dtype: str) -> dict[str, Tensor]:
        return NORM | {name: Tensor.of(dtype, values) for name, values in self.values.items()}

    def changed(self, suffix: str, change: Callable[[Tensor], Tensor | None]) -> "Checkpoint":
        """With each tensor whose name ends so replaced, or removed."""
        tensors = {n: change(t) if n.endswith(suffix) else t for n, t in self.tensors.items()}
        return replace(self, tensors={n: t for n, t in tensors.items() if t is not None})


def random_quantized(
    form: Minifloat, region: str, scale_dtype: str, shape: tuple[int, ...] = SHAPE
) -> Quantized:
    random = np.random.RandomState(len(region))
    codes = random.randint(form.max_code + 1, size=shape) + form.sign_bit * random.randint(
        2, size=shape
    )
    grid = oracle.reduce_blocks(np.maximum, codes, region).shape
    if scale_dtype == "F8_E8M0":
        scales = Tensor(scale_dtype, random.randint(115, 125, grid).astype(np.uint8))
    else:
        scales = Tensor.of(scale_dtype, random.uniform(0.02, 0.9, grid))
    return Quantized(form, codes.astype(np.uint8), region, scales)


def _layer(module: str, quantized: Quantized, **parts: Tensor) -> Checkpoint:
    tensors = {f"{module}.{suffix}": tensor for suffix, tensor in parts.items()}
    return Checkpoint(tensors, {f"{module}.weight": quantized.values()})


def _codes(quantized: Quantized) -> Tensor:
    return Tensor(quantized.form.dtype, quantized.form.pack(quantized.codes))


def fp8_layer(
    region: str,
    scale_dtype: str = "F32",
    scale_shape: tuple[int, ...] | None = None,
    scale_name: str = "weight_scale",
    module: str = MODULE,
    form: Minifloat = E4M3,
    shape: tuple[int, int] = SHAPE,
    **others: Tensor,
) -> Checkpoint:
    """A scale_dtype of U8 stands for E8M0 held in bytes."""
    quantized = random_quantized(form, region, scale_dtype.replace("U8", "F8_E8M0"), shape)
    grid = quantized.scales.stored
    scales = Tensor(scale_dtype, grid if scale_shape is None else grid.reshape(scale_shape))
    return _layer(module, quantized, weight=_codes(quantized), **{scale_name: scales}, **others)


def ct_group(format_name: str, bits: int, strategy: str, **more: object) -> dict[str, Any]:
    weights = {"num_bits": bits, "type": "float", "symmetric": True, "strategy": strategy} | more
    return {"targets": ["Linear"], "format": format_name, "weights": weights}


def with_ct_config(layer: Checkpoint, group: dict[str, Any], **more: object) -> Checkpoint:
    config = {
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": group},
    }
    return replace(layer, config=config | more)


def ct_fp8(region: str, strategy: str, shape: tuple[int, ...] | None, **more: object) -> Checkpoint:
    group = ct_group("float-quantized", 8, strategy, **more)
    return with_ct_config(fp8_layer(region, "BF16", shape), group)


def ct_mxfp4(module: str = MODULE) -> Checkpoint:
    quantized = random_quantized(E2M1, "group:32", "F8_E8M0")
    scales = Tensor("U8", quantized.scales.stored)
    layer = _layer(module, quantized, weight_packed=_codes(quantized), weight_scale=scales)
    return with_ct_config(layer, ct_group("mxfp4-pack-quantized", 4, "group", group_size=32))


def ct_nvfp4(module: str = MODULE) -> Checkpoint:
    quantized = replace(random_quantized(E2M1, "group:16", "F8_E4M3"), divisor=np.float32(37.3))
    layer = _layer(
        module,
        quantized,
        weight_packed=_codes(quantized),
        weight_scale=quantized.scales,
        weight_global_scale=Tensor.of("F32", [37.3]),
        input_global_scale=ACTIVATION_SCALE,
    )
    return with_ct_config(layer, ct_group("nvfp4-pack-quantized", 4, "tensor_group", group_size=16))


def with_fp8_config(layer: Checkpoint, **more: object) -> Checkpoint:
    return replace(layer, config={"quant_method": "fp8", "activation_scheme": "dynamic"} | more)


def fp8_block(
    scale_dtype: str, scale_name: str = "weight_scale_inv", size: int = 128
) -> Checkpoint:
    layer = fp8_layer(f"block:{size}x{size}", scale_dtype, scale_name=scale_name)
    return with_fp8_config(layer, weight_block_size=[size, size])


def deepseek_fp4() -> Checkpoint:
    quantized = random_quantized(E2M1, "group:32", "F8_E8M0")
    codes = Tensor("I8", _codes(quantized).stored.view(np.int8))
    layer = _layer(MODULE, quantized, weight=codes, scale=quantized.scales)
    return with_fp8_config(layer, weight_block_size=[128, 128], scale_fmt="ue8m0")


def stacked_experts() -> Checkpoint:
    name = "model.layers.0.mlp.experts.gate_up_proj"
    quantized = random_quantized(E4M3, "block", "F32", (3, *SHAPE))
    tensors = {name: _codes(quantized), f"{name}_scale_inv": quantized.scales}
    layer = Checkpoint(tensors, {name: quantized.values()})
    return with_fp8_config(layer, weight_block_size=[128, 128])


def with_modelopt_config(layer: Checkpoint, algorithm: str, sidecar: bool = False) -> Checkpoint:
    if sidecar:
        settings = {"quant_algo": algorithm, "exclude_modules": ["lm_head"]}
        return replace(layer, sidecar={"producer": {"name": "modelopt"}, "quantization": settings})
    config = {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]}
    return replace(layer, config=config)


def modelopt_nvfp4_layer(module: str = MODULE, outer: float = 0.0271) -> Checkpoint:
    quantized = replace(random_quantized(E2M1, "group:16", "F8_E4M3"), multiplier=np.float32(outer))
    return _layer(
        module,
        quantized,
        weight=_codes(quantized),
        weight_scale=quantized.scales,
        weight_scale_2=Tensor.of("F32", outer),
        input_scale=ACTIVATION_SCALE,
    )


def gpt_oss(name: str, separator: str, transposed: bool) -> Checkpoint:
    quantized = random_quantized(E2M1, "group:32", "F8_E8M0", (3, 70, 96))
    tensors = {
        f"{name}{separator}blocks": Tensor("U8", _codes(quantized).stored.reshape(3, 70, 3, 16)),
        f"{name}{separator}scales": Tensor("U8", quantized.scales.stored),
    }
    values = quantized.values().swapaxes(1, 2) if transposed else quantized.values()
    config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    return Checkpoint(tensors, {name: values}, config if transposed else None)


def with_comfy_marker(layer: Checkpoint, in_header: bool = False, **entry: object) -> Checkpoint:
    module = next(iter(layer.values)).removesuffix(".weight")
    if in_header:
        text = json.dumps({"format_version": "1.0", "layers": {module: entry}})
        return replace(layer, metadata={"_quantization_metadata": text})
    marker = Tensor("U8", np.frombuffer(json.dumps(entry).encode(), np.uint8))
    return replace(layer, tensors=layer.tensors | {f"{module}.comfy_quant": marker})


def _tiled(dtype: str, scales: Tensor) -> Tensor:
    return Tensor(dtype, oracle.tile_scales(scales.stored))


def comfy_nvfp4(scale_dtype: str, in_header: bool = False, module: str = MODULE) -> Checkpoint:
    layer = modelopt_nvfp4_layer(module).changed(".weight_scale", partial(_tiled, scale_dtype))
    layer = layer.changed(".weight", lambda codes: Tensor("U8", oracle.swap_nibbles(codes.stored)))
    return with_comfy_marker(layer, in_header, format="nvfp4")


def comfy_mxfp8(scale_dtype: str) -> Checkpoint:
    layer = fp8_layer("group:32", "U8").changed("_scale", partial(_tiled, scale_dtype))
    return with_comfy_marker(layer, format="mxfp8")


def comfy_legacy(prefix: str, marker_size: int) -> Checkpoint:
    layer = fp8_layer(
        "tensor", "F32", (), "scale_weight", prefix + "fc", scale_input=ACTIVATION_SCALE
    )
    marker = {prefix + "scaled_fp8": Tensor.of("F8_E4M3", np.zeros(marker_size))}
    return replace(layer, tensors=layer.tensors | marker)


def plain_cast(form: Minifloat) -> Checkpoint:
    codes = _codes(random_quantized(form, "tensor", "F32"))
    return Checkpoint({"fc.weight": codes}, {"fc.weight": codes.values()})


def merged(*layers: Checkpoint) -> Checkpoint:
    tensors = {name: tensor for layer in layers for name, tensor in layer.tensors.items()}
    return Checkpoint(
        tensors, {n: values for layer in layers for n, values in layer.values.items()}
    )


def all_dialects() -> dict[str, Checkpoint]:
    scalar = fp8_layer("tensor", "F32", (), input_scale=ACTIVATION_SCALE)
    microscaled = fp8_layer("group:32", "U8")
    whole_blocks = fp8_layer("block", "F32", (2, 1, 3, 1), shape=(256, 384))
    fbgemm = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
    return {
        "ct-tensor": ct_fp8("tensor", "tensor", (1,)),
        "ct-channel": ct_fp8("row", "channel", None),
        "ct-group": ct_fp8("group:64", "group", None, group_size=64),
        "ct-block": ct_fp8("block", "block", None, block_structure=[128, 128]),
        "ct-block-100x110": ct_fp8("block:100x110", "block", None, block_structure=[100, 110]),
        "ct-mxfp8": with_ct_config(
            microscaled, ct_group("mxfp8-quantized", 8, "group", group_size=32)
        ),
        "ct-mxfp4": ct_mxfp4(),
        "ct-nvfp4": ct_nvfp4(),
        **{f"fp8-block-{d}": fp8_block(d) for d in ("F32", "BF16", "F8_E8M0", "U8")},
        "fp8-block-110": fp8_block("F32", size=110),
        "fp8-scalar-inv": with_fp8_config(
            fp8_layer("tensor", "F32", (), "weight_scale_inv", activation_scale=ACTIVATION_SCALE),
            weight_block_size=None,
        ),
        "fp8-mxfp8": with_fp8_config(
            fp8_layer("group:32", "U8", None, "weight_scale_inv"),
            quant_method="mxfp8",
            weight_block_size=[1, 32],
        ),
        "fp8-stacked-experts": stacked_experts(),
        "deepseek-scale": fp8_block("F32", "scale"),
        "deepseek-scale-alone": replace(fp8_block("F32", "scale"), config=None),
        "deepseek-fp4": deepseek_fp4(),
        "autofp8": with_fp8_config(scalar, activation_scheme="static", ignored_layers=["lm_head"]),
        "fbgemm": replace(fp8_layer("row"), config=fbgemm | {"modules_to_not_convert": []}),
        "modelopt-fp8": with_modelopt_config(scalar, "FP8"),
        "modelopt-fp8-sidecar": with_modelopt_config(scalar, "fp8", sidecar=True),
        "modelopt-channel": with_modelopt_config(
            fp8_layer("row", "F32", (-1,)), "FP8_PER_CHANNEL_PER_TOKEN"
        ),
        "modelopt-block": with_modelopt_config(whole_blocks, "FP8_PB_WO"),
        "modelopt-mxfp8": with_modelopt_config(microscaled, "MXFP8"),
        "modelopt-nvfp4": with_modelopt_config(modelopt_nvfp4_layer(), "NVFP4"),
        "modelopt-nvfp4-sidecar": with_modelopt_config(modelopt_nvfp4_layer(), "NVFP4", True),
        "gpt-oss": gpt_oss("model.layers.0.mlp.experts.gate_up_proj", "_", transposed=True),
        "gpt-oss-original": gpt_oss("block.0.mlp.mlp1_weight", ".", transposed=False),
        "comfy-fp8": with_comfy_marker(scalar, format="float8_e4m3fn"),
        "comfy-e5m2-header": with_comfy_marker(
            fp8_layer("tensor", "F32", (), form=E5M2), True, format="float8_e5m2"
        ),
        "comfy-nvfp4": comfy_nvfp4("F8_E4M3"),
        "comfy-nvfp4-bytes-header": comfy_nvfp4("U8", in_header=True),
        **{f"comfy-mxfp8-{dtype}": comfy_mxfp8(dtype) for dtype in ("U8", "F8_E8M0")},
        "comfy-legacy": comfy_legacy("", 0),
        "comfy-legacy-prefixed": comfy_legacy("model.diffusion_model.", 2),
        "plain-e4m3": plain_cast(E4M3),
        "plain-e5m2": plain_cast(E5M2),
    }
