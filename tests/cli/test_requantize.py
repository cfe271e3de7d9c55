"""From one quantized layout straight to another."""

import numpy as np
import pytest

from tests.support import dialects, oracle
from tests.support.dialects import MODULE, all_dialects
from tests.support.llama import random_tensors
from tests.support.minifloat import E4M3
from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_folder,
    read_model,
    write_folder,
)
from tests.support.oracle import Recipe
from tests.support.tensor import Tensor, assert_same_tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, by_name, read_report

DIALECTS = all_dialects()
WEIGHT = f"{MODULE}.weight"


def requantize(tool, name, *options):
    output = tool.quantize(DIALECTS[name].write(tool.cwd / "model"), *options)
    return output, read_report(output)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("fp8-block-F32", Recipe(format="nvfp4")),
        ("fp8-block-F32", Recipe(scale_type="f32")),
        ("ct-nvfp4", Recipe("fp8", "block")),
        ("comfy-nvfp4", Recipe("native", "group:7", "e3m2")),
        ("ct-channel", Recipe(format="mxfp4")),
    ],
    ids=str,
)
def test_rounding_again_draws_a_warning(tool, name, recipe):
    output, report = requantize(tool, name, *recipe.options)
    weight = Tensor("F32", DIALECTS[name].values[WEIGHT])
    expected = oracle.quantize(dialects.NORM | {WEIGHT: weight}, [WEIGHT], recipe)
    assert_same_tensors(read_model(output), expected)
    assert by_name(report)[WEIGHT]["action"] == "requantized"
    assert_mentions(" ".join(report["warnings"]), "second time")


@pytest.mark.parametrize(
    ("name", "options", "recipe"),
    [
        ("modelopt-nvfp4", "--format nvfp4", Recipe(format="nvfp4")),
        ("comfy-nvfp4", "--format nvfp4", Recipe(format="nvfp4")),
        ("ct-nvfp4", "--format nvfp4 --layout comfyui", Recipe("comfyui", format="nvfp4")),
        ("ct-mxfp8", "--format mxfp8 --layout comfyui", Recipe("comfyui", format="mxfp8")),
        ("deepseek-fp4", "--format mxfp4", Recipe(format="mxfp4")),
        ("modelopt-fp8", "", Recipe(scale="tensor")),
        ("autofp8", "--layout compressed-tensors", Recipe(scale="tensor")),
        ("fbgemm", "", Recipe()),
        ("ct-block", "--layout fp8", Recipe("fp8", "block")),
        ("fp8-block-F32", "--layout compressed-tensors", Recipe(scale="block")),
        ("comfy-legacy", "--layout comfyui", Recipe("comfyui", "tensor")),
    ],
    ids=str,
)
def test_codes_are_kept_where_only_names_and_packing_differ(tool, name, options, recipe):
    output, report = requantize(tool, name, *options.split())
    ((weight_name, values),) = DIALECTS[name].values.items()
    stored = oracle.load(read_model(output), weight_name, recipe, values.shape[-1])
    # Inverting NVFP4's outer scale moves the last bits; one changed code would move 6% or more.
    np.testing.assert_allclose(stored.values(), values, rtol=3e-7 if "nvfp4" in name else 0)
    assert (np.signbit(stored.values()) == np.signbit(values)).all()
    assert by_name(report)[weight_name]["action"] == "repacked"
    assert "second time" not in " ".join(report["warnings"])
    tool.run("verify", output)


def test_e4m3_to_fnuz_keeps_every_value(tool):
    output, report = requantize(tool, "fp8-block-F32", "--format=e4m3fnuz")
    tensors, before = read_model(output), DIALECTS["fp8-block-F32"].tensors
    codes = before[WEIGHT].stored
    assert_same_tensor(
        tensors[WEIGHT], Tensor("F8_E4M3FNUZ", np.where(codes == 0x80, 0, codes)), WEIGHT
    )
    restored = read_model(tool.dequantize(output, "--to=f32"))[WEIGHT]
    assert (restored.values() == DIALECTS["fp8-block-F32"].values[WEIGHT]).all()
    assert by_name(report)[WEIGHT]["rel_l2"] == 0


def test_stacked_experts_are_split_with_their_scales(tool):
    experts, tensors, expected = "model.layers.0.mlp.experts", {}, {}
    for stack, shape in ("gate_up", (2, 256, 384)), ("down", (2, 384, 128)):
        quantized = dialects.random_quantized(E4M3, "block", "F32", shape)
        tensors[f"{experts}.{stack}_proj"] = Tensor(E4M3.dtype, quantized.codes)
        tensors[f"{experts}.{stack}_proj_scale_inv"] = quantized.scales
        parts = stack.split("_")
        for part, values in zip(parts, np.split(quantized.values(), len(parts), 1), strict=True):
            expected |= {f"{experts}.{e}.{part}_proj.weight": values[e] for e in range(2)}
    stacked = dialects.Checkpoint(tensors, expected)
    source = dialects.with_fp8_config(stacked, weight_block_size=[128, 128]).write(tool.cwd / "m")
    output = tool.quantize(source, "--layout=fp8")
    assert_same_tensors(read_model(tool.dequantize(output, "--to=f32")), stacked.expected("F32"))


def test_the_old_config_is_replaced(tool):
    output, _ = requantize(tool, "modelopt-nvfp4-sidecar", "--format=nvfp4")
    assert fingerprint(output).keys() == {"config.json", "model.safetensors"}
    assert read_config(output)["quantization_config"]["quant_method"] == "compressed-tensors"


def test_one_pass_equals_two_through_f32(tool):
    blocks = tool.quantize(TINY_LLAMA, "--layout=fp8", to="blocks")
    direct = tool.quantize(blocks, "--format=nvfp4", to="direct")
    indirect = tool.quantize(tool.dequantize(blocks, "--to=f32"), "--format=nvfp4")
    assert_same_tensors(read_folder(direct), read_folder(indirect))
    assert (
        read_config(direct)["quantization_config"] == read_config(indirect)["quantization_config"]
    )
    restored = read_folder(tool.dequantize(direct, to="wide"))
    assert {tensor.dtype for tensor in restored.values()} == {"BF16"}


@pytest.mark.parametrize("scale", ["tensor", "block:40x64", "block:100x64"])
@pytest.mark.parametrize("memory", ["256K", "64M"])
def test_a_stack_with_ragged_blocks_takes_other_blocks(tool, scale, memory):
    stack = random_tensors({"w": (3, 100, 64)}, "F32")
    first, second = Recipe("native", "block:64x64"), Recipe("native", scale)
    blocks = tool.quantize(tool.write(stack), *first.options, "--include=w", to="blocks")
    output = tool.quantize(blocks, *second.options, "--include=w", "--memory", memory)
    expected = oracle.quantize(oracle.round_trip(stack, ["w"], first), ["w"], second)
    assert_same_tensors(read_model(output), expected)


def test_fused_partners_with_their_own_outer_scales_get_one(tool):
    comfyui, recipe = Recipe("comfyui", format="nvfp4"), Recipe(format="nvfp4")
    output = tool.quantize(tool.quantize(TINY_LLAMA, *comfyui.options, to="own"), *recipe.options)
    tensors, stored, report = read_folder(TINY_LLAMA), read_folder(output), read_report(output)
    names = oracle.projections(tensors)
    fused = [name for name in names if oracle.FUSED_PART.search(name)]
    rounded = {n: Tensor("F32", oracle.quantize_one(tensors[n], comfyui).values()) for n in fused}
    for name, expected in oracle.quantize(rounded, fused, recipe).items():
        assert_same_tensor(stored[name], expected, name)
    for name in names:
        assert by_name(report)[name]["action"] == ("requantized" if name in fused else "repacked")
    assert_mentions(" ".join(report["warnings"]), "second time")
    tool.run("verify", output)


def test_fused_partners_that_share_an_outer_scale_keep_their_codes(tool):
    shared = tool.quantize(TINY_LLAMA, "--format=nvfp4", to="shared")
    output = tool.quantize(shared, "--format=nvfp4")
    assert_same_tensors(read_folder(output), read_folder(shared))
    assert read_report(output)["warnings"] == []


def test_fused_partners_with_their_own_tensor_scales_keep_their_codes(tool):
    own = tool.quantize(TINY_LLAMA, "--layout=comfyui", to="own")
    output = tool.quantize(own, "--scale=tensor")
    assert tool.json("compare", own, output)["totals"]["max_abs_error"] == 0
    assert_mentions(" ".join(tool.json("verify", output)["warnings"]), "partner", "original model")


@pytest.mark.parametrize("form", ["nvfp4", "mxfp4"])
def test_stacked_experts_of_four_bits_are_split(tool, form):
    experts = "model.layers.0.mlp.experts"
    shapes = {f"{experts}.gate_up_proj": (2, 64, 96), f"{experts}.down_proj": (2, 96, 32)}
    model = write_folder(tool.cwd / "model", [random_tensors(shapes)], {"model_type": "qwen3_moe"})
    native = Recipe("native", format=form)
    stacked = tool.quantize(model, *native.options, to="stacked")
    output = tool.quantize(stacked, "--format", form)
    gate_up, down = (oracle.quantize_one(t, native).values() for t in read_folder(model).values())
    stored = read_folder(output)
    for part, values in ("gate", gate_up[:, :32]), ("up", gate_up[:, 32:]), ("down", down):
        for expert, expected in enumerate(values):
            name = f"{experts}.{expert}.{part}_proj.weight"
            found = oracle.load(stored, name, Recipe(format=form), expected.shape[1])
            np.testing.assert_array_equal(found.values(), expected)
    tool.run("compare", stacked, output, "--max-error=0")


@pytest.mark.parametrize("options", ["", "--layout native --include *_proj"])
def test_transposed_mxfp4_experts_are_not_widened(tool, options):
    source = DIALECTS["gpt-oss"].write(tool.cwd / "model")
    message = tool.refuse("quantize", source, "-o", "out", *options.split())
    assert_mentions(message, "gate_up_proj", "MXFP4", "dequantize")
    assert not (tool.cwd / "out").exists()


def test_transposed_mxfp4_experts_are_quantized_after_dequantize(tool):
    checkpoint, recipe = DIALECTS["gpt-oss"], Recipe("native")
    wide = tool.dequantize(checkpoint.write(tool.cwd / "model"))
    output = tool.quantize(wide, *recipe.options, "--include=*_proj")
    expected = oracle.quantize(checkpoint.expected("BF16"), list(checkpoint.values), recipe)
    assert_same_tensors(read_folder(output), expected)


def test_the_warning_about_kept_f32_scales_names_a_type_to_give(tool):
    blocks = tool.quantize(TINY_LLAMA, "--layout=fp8", to="blocks")
    warnings = " ".join(read_report(tool.quantize(blocks))["warnings"])
    assert_mentions(warnings, "transformers rounds", "as --scale-type")
    output = tool.quantize(blocks, "--scale-type=bf16", "-f")
    assert "transformers rounds" not in " ".join(read_report(output)["warnings"])
