"""ComfyUI's layout, both ways, against comfy-kitchen, the library that ComfyUI decodes it with.

Values are compared in f32: in a narrower type comfy-kitchen rounds the scales before it multiplies.
"""

import json

import pytest
import torch
from comfy_kitchen.tensor import QuantizedTensor, get_layout_class
from safetensors import safe_open

from tests.interop.checkpoints import (
    assert_same_values,
    assert_same_weights,
    read_weights,
    trained_like,
    write_weights,
)
from tests.interop.loading import changed_weights
from tests.interop.recipes import FP4_ERROR, FP8_ERROR
from tests.support.tool import CHECK_FAILED

# By ComfyUI's name for the format: comfy-kitchen's layout, fp8conv's format, and the error bound.
FORMATS = {
    "float8_e4m3fn": ("TensorCoreFP8Layout", "e4m3", FP8_ERROR),
    "float8_e5m2": ("TensorCoreFP8Layout", "e5m2", 2 * FP8_ERROR),
    "mxfp8": ("TensorCoreMXFP8Layout", "mxfp8", FP8_ERROR),
    "nvfp4": ("TensorCoreNVFP4Layout", "nvfp4", FP4_ERROR),
    "int8_tensorwise": ("TensorWiseINT8Layout", "int8", FP8_ERROR),
}
# Scales are tiled 128 by 4: one tile's rows, several tiles, and tiles that need padding.
SHAPES = {
    "double_blocks.0.img_attn.proj": (128, 128),
    "double_blocks.0.img_mlp.0": (384, 256),
    "single_blocks.0.linear2": (160, 96),
}
WIDE = {"img_in.weight": (128, 64), "double_blocks.0.img_attn.proj.bias": (128,)}


def diffusion_weights(prefix=""):
    shapes = {f"{layer}.weight": shape for layer, shape in SHAPES.items()} | WIDE
    return {
        prefix + name: trained_like(*shape, seed=seed)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def layer_formats(path):
    """From the header if the entry is there, else from the comfy_quant tensors."""
    with safe_open(path, "pt") as file:
        header = file.metadata().get("_quantization_metadata")
    layers = json.loads(header)["layers"] if header else {}
    for name, tensor in read_weights(path).items():
        if name.endswith(".comfy_quant"):
            layers.setdefault(name.removesuffix(".comfy_quant"), json.loads(bytes(tensor.tolist())))
    return {layer: settings["format"] for layer, settings in layers.items()}


def load_as_comfyui(path, shapes):
    """Hands each layer's tensors to comfy-kitchen. Like ComfyUI, it knows the shapes already."""
    weights = read_weights(path)
    for layer, form in layer_formats(path).items():
        name, layout = f"{layer}.weight", FORMATS[form][0]
        weights.pop(f"{layer}.comfy_quant", None)
        scales = {"scale": weights.pop(name + "_scale")}
        if form == "mxfp8":
            scales["scale"] = scales["scale"].view(torch.float8_e8m0fnu)
        elif form == "nvfp4":
            block_scale = scales["scale"].view(torch.float8_e4m3fn)
            scales = {"scale": weights.pop(name + "_scale_2"), "block_scale": block_scale}
        parameters = get_layout_class(layout).Params(
            **scales, orig_dtype=torch.float32, orig_shape=shapes[name]
        )
        weights[name] = QuantizedTensor(weights[name], layout, parameters).dequantize()
    return weights


def quantize_as_comfyui(weights, form, **options):
    """The tensors to store, and the values that they stand for."""
    stored, values = dict(weights), dict(weights)
    options |= {"dtype": getattr(torch, form)} if form.startswith("float8") else {}
    for layer in SHAPES:
        name = f"{layer}.weight"
        coded = QuantizedTensor.from_float(weights[name].float(), FORMATS[form][0], **options)
        stored |= coded.state_dict(name)
        values[name] = coded.dequantize()
    return stored, values


def save_as_comfyui(path, stored, form, carrier):
    settings = {"format": form}
    if carrier == "header":
        header = {"format_version": "1.0", "layers": dict.fromkeys(SHAPES, settings)}
        return write_weights(path, stored, _quantization_metadata=json.dumps(header))
    text = list(json.dumps(settings).encode())
    labels = {f"{layer}.comfy_quant": torch.tensor(text, dtype=torch.uint8) for layer in SHAPES}
    return write_weights(path, stored | labels)


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."], ids=["bare", "checkpoint"])
@pytest.mark.parametrize("search", [(), ("--search",)], ids=["plain", "searched"])
@pytest.mark.parametrize("form", FORMATS)
def test_our_output_decodes_as_dequantize_does(tool, form, search, prefix):
    weights = diffusion_weights(prefix)
    source = write_weights(tool.cwd / "wide.safetensors", weights)
    output = tool.quantize(source, "--layout", "comfyui", "--format", FORMATS[form][1], *search)
    assert layer_formats(output) == {prefix + layer: form for layer in SHAPES}
    tool.run("verify", output)

    loaded = load_as_comfyui(output, {name: tuple(t.shape) for name, t in weights.items()})
    assert_same_weights(loaded, read_weights(tool.dequantize(output, "--to", "f32")))
    as_f32 = [{name: t.float() for name, t in side.items()} for side in (loaded, weights)]
    assert len(changed_weights(*as_f32, FORMATS[form][2])) == len(SHAPES)


@pytest.mark.parametrize("carrier", ["header", "tensors"])
@pytest.mark.parametrize("form", FORMATS)
def test_its_output_is_read(tool, form, carrier):
    stored, values = quantize_as_comfyui(diffusion_weights(), form)
    theirs = save_as_comfyui(tool.cwd / "theirs.safetensors", stored, form, carrier)
    tool.run("verify", theirs)
    restored = tool.dequantize(theirs, "--to", "f32")
    assert_same_weights(read_weights(restored), values)
    with safe_open(restored, "pt") as file:
        assert "_quantization_metadata" not in (file.metadata() or {})


@pytest.mark.parametrize("form", ["float8_e4m3fn", "float8_e5m2", "mxfp8"])
def test_fp8_codes_that_are_stored_as_bytes(tool, form):
    stored, values = quantize_as_comfyui(diffusion_weights(), form)
    names = [f"{layer}.weight" for layer in SHAPES]
    as_bytes = stored | {name: stored[name].view(torch.uint8) for name in names}
    theirs = save_as_comfyui(tool.cwd / "theirs.safetensors", as_bytes, form, "tensors")
    tool.run("verify", theirs)
    assert_same_weights(read_weights(tool.dequantize(theirs, "--to", "f32")), values)
    again = tool.quantize(theirs, "--layout", "comfyui", "--format", FORMATS[form][1])
    tool.run("compare", theirs, again, "--max-error", 0)

    as_bytes[names[0]][0, 0] = 0x7F
    spoilt = save_as_comfyui(tool.cwd / "spoilt.safetensors", as_bytes, form, "tensors")
    assert "NaN" in tool.run("verify", spoilt, status=CHECK_FAILED).stdout


def test_int8_with_a_scale_per_row_is_read(tool):
    stored, values = quantize_as_comfyui(diffusion_weights(), "int8_tensorwise", per_channel=True)
    theirs = save_as_comfyui(tool.cwd / "theirs.safetensors", stored, "int8_tensorwise", "tensors")
    tool.run("verify", theirs)
    assert_same_weights(read_weights(tool.dequantize(theirs, "--to", "f32")), values)
    tool.run("compare", theirs, tool.quantize(theirs, "--format", "int8"), "--max-error", 0)


@pytest.mark.parametrize("marker_size", [0, 2])
def test_legacy_scaled_fp8_is_read(tool, marker_size):
    stored, values = quantize_as_comfyui(diffusion_weights(), "float8_e4m3fn")
    legacy = {name.replace("weight_scale", "scale_weight"): t for name, t in stored.items()}
    legacy |= {f"{layer}.scale_input": torch.ones(()) for layer in SHAPES}
    legacy["scaled_fp8"] = torch.zeros(marker_size, dtype=torch.float8_e4m3fn)
    theirs = write_weights(tool.cwd / "theirs.safetensors", legacy)
    tool.run("verify", theirs)
    assert_same_weights(read_weights(tool.dequantize(theirs, "--to", "f32")), values)


def test_nvfp4_survives_a_trip_through_compressed_tensors(tool):
    """The way out swaps the nibbles and untiles the scales; the way back undoes both."""
    stored, _ = quantize_as_comfyui(diffusion_weights(), "nvfp4")
    theirs = save_as_comfyui(tool.cwd / "theirs.safetensors", stored, "nvfp4", "header")
    between = tool.quantize(theirs, "--format", "nvfp4", "--layout", "compressed-tensors", to="ct")
    back = read_weights(tool.quantize(between, "--format", "nvfp4", "--layout", "comfyui"))
    for name in (f"{layer}.{part}" for layer in SHAPES for part in ("weight", "weight_scale")):
        assert_same_values(back[name], stored[name], name)
