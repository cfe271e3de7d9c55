"""What the recorded command lines read. Add to these, but never change one: records rest on them.

Values come from integer arithmetic alone, so no version of NumPy or libm can change them.
"""

import json
import math
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np

from tests.support.model_folder import write_folder, write_json
from tests.support.safetensors_file import write_file
from tests.support.tensor import STORAGE, Tensor
from tests.support.tool import ROOT

MLP = "model.layers.0.mlp"
DOWN = f"{MLP}.down_proj"


def scrambled(label, shape):
    """32 well-mixed bits for each element, different for each label."""
    bits = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(zlib.crc32(label.encode()))
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(factor)
    return bits.reshape(shape)


def floats(label, dtype, shape, exponent=-3):
    """Below 2^exponent and spread over eight binades. Narrow types are cut, not rounded."""
    bits = scrambled(label, shape).astype(np.int64)
    values = np.ldexp((bits >> 8) - 2**23, (exponent - 23 - (bits & 7)).astype(np.int32))
    patterns = values.astype(np.float32).view(np.uint32)
    if dtype == "BF16":
        return Tensor(dtype, (patterns >> np.uint32(16)).astype(np.uint16))
    if dtype == "F16":
        patterns = patterns & np.uint32(0xFFFFE000)
    return Tensor(dtype, patterns.view(np.float32).astype(STORAGE[dtype]))


def named_floats(dtype, shapes, exponent=-3):
    return {name: floats(name, dtype, shape, exponent) for name, shape in shapes.items()}


def bytes_between(dtype, shape, least, most):
    stored = least + (scrambled(dtype, shape) >> np.uint32(8)) % (most - least + 1)
    return Tensor(dtype, stored.astype(np.uint8))


def e4m3_codes(shape):
    magnitudes = bytes_between("F8_E4M3", shape, 0, 0x7E).stored
    return Tensor("F8_E4M3", magnitudes | (scrambled("sign", shape) & 0x80).astype(np.uint8))


def scales(dtype, shape):
    return Tensor.of(dtype, (1 + (scrambled("scale", shape or (1,)).reshape(shape) >> 25)) / 2**14)


def write_npy(path, array):
    """numpy.save's padding has changed between versions."""
    header = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}}}"
    text = f"{header:117}\n".encode()
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text + array.tobytes())


def write_wide_files(folder):
    pair = {"a.gate_proj.weight": (32, 64), "a.up_proj.weight": (32, 64), "a.norm.weight": (64,)}
    extremes = floats("extremes", "F32", (4, 32), exponent=20)
    extremes.stored[0, :6] = [np.nan, np.inf, -np.inf, -0.0, 2.0**-140, 464]
    files = {
        "bf16": named_floats("BF16", {"fc.weight": (160, 256)}),
        "f16": named_floats("F16", {"fc.weight": (48, 96)}),
        "f32": named_floats("F32", {"fc.weight": (48, 96)}),
        "ragged": named_floats("BF16", {"fc.weight": (131, 203)}),
        "stack": named_floats("BF16", {"fc.weight": (6, 8, 32)}),
        "pair": named_floats("BF16", pair) | {"a.steps": Tensor.of("I64", [1, 2, 3])},
        "extremes": {"fc.weight": extremes},
        "activations": named_floats("BF16", {"x": (2, 16, 64)}, exponent=4),
        "gate-up": named_floats("F32", {"gate": (16, 64), "up": (16, 64)}, exponent=4),
    }
    for name, tensors in files.items():
        write_file(folder / f"{name}.safetensors", tensors)
    write_npy(folder / "f16.npy", floats("npy", "F16", (16, 64), exponent=4).stored)
    write_npy(folder / "bf16-bits.npy", floats("bits", "BF16", (16, 64)).stored)
    (folder / "bf16.raw").write_bytes(floats("raw", "BF16", (16, 64)).stored.tobytes())


def write_wide_folders(folder):
    gate = named_floats("BF16", {f"{MLP}.gate_proj.weight": (4, 64), "lm_head.weight": (4, 64)})
    up = named_floats("BF16", {f"{MLP}.up_proj.weight": (4, 64)})
    write_folder(folder / "sharded", [gate, up], {"model_type": "llama", "torch_dtype": "bfloat16"})
    (folder / "sharded/tokenizer.model").write_bytes(b"copied")
    (folder / "sharded/pytorch_model.bin").write_bytes(b"left out")
    stacks = {f"{MLP}.experts.gate_up_proj": (2, 64, 32), f"{MLP}.experts.down_proj": (2, 32, 32)}
    config = {"model_type": "qwen3_moe", "torch_dtype": "bfloat16"}
    write_folder(folder / "experts", [named_floats("BF16", stacks)], config)


def layer(module, **parts):
    return {f"{module}.{suffix}": tensor for suffix, tensor in parts.items()}


def write_foreign_checkpoints(folder):
    codes, nibbles = e4m3_codes((160, 192)), bytes_between("U8", (160, 96), 0, 255)
    scalar, grid = scales("F32", ()), scales("F32", (2, 2))
    per_tensor = layer(DOWN, weight=codes, weight_scale=scalar, input_scale=scalar)
    nvfp4 = layer(
        DOWN,
        weight=nibbles,
        weight_scale=bytes_between("F8_E4M3", (160, 12), 0x40, 0x7E),
        weight_scale_2=scalar,
        input_scale=scalar,
    )
    gpt_oss = {
        f"{MLP}.experts.down_proj_blocks": bytes_between("U8", (2, 8, 2, 16), 0, 255),
        f"{MLP}.experts.down_proj_scales": bytes_between("U8", (2, 8, 2), 115, 125),
    }
    fp8_blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    checkpoints = {
        "qwen-fp8": (layer(DOWN, weight=codes, weight_scale_inv=grid), fp8_blocks),
        "deepseek": (layer(DOWN, weight=codes, scale=grid), fp8_blocks),
        "autofp8": (per_tensor, {"quant_method": "fp8", "activation_scheme": "static"}),
        "fbgemm": (
            layer(DOWN, weight=codes, weight_scale=scales("F32", (160, 1))),
            {"quant_method": "fbgemm_fp8"},
        ),
        "modelopt-fp8": (per_tensor, {"quant_method": "modelopt", "quant_algo": "FP8"}),
        "modelopt-nvfp4": (nvfp4, None),
        "gpt-oss": (gpt_oss, {"quant_method": "mxfp4"}),
        "negative-scale": (
            layer(DOWN, weight=codes, weight_scale_inv=Tensor("F32", -grid.stored)),
            fp8_blocks,
        ),
    }
    for name, (tensors, quantization) in checkpoints.items():
        member = {"quantization_config": quantization} if quantization else {}
        write_folder(folder / name, [tensors], {"torch_dtype": "bfloat16"} | member)
    sidecar = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}
    write_json(folder / "modelopt-nvfp4/hf_quant_config.json", sidecar)

    marker = Tensor("U8", np.frombuffer(json.dumps({"format": "float8_e4m3fn"}).encode(), np.uint8))
    files = {
        "comfy": layer("fc", weight=codes, weight_scale=scalar, comfy_quant=marker),
        "comfy-legacy": layer("fc", weight=codes, scale_weight=scalar)
        | {"scaled_fp8": e4m3_codes((0,))},
        "plain-cast": layer("fc", weight=codes),
    }
    for name, tensors in files.items():
        write_file(folder / f"{name}.safetensors", tensors)


def write_inputs(folder: Path) -> Path:
    shutil.copytree(ROOT / "data/tiny-llama", folder / "tiny-llama")
    shutil.copytree(ROOT / "data/formats/1", folder / "formats-1")
    write_wide_files(folder)
    write_wide_folders(folder)
    write_foreign_checkpoints(folder)
    return folder
