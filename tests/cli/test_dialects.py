"""Reading what other tools write, with no options."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import dialects, oracle
from tests.support.dialects import MODULE, all_dialects, fp8_layer
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_config, read_model, shard_name
from tests.support.safetensors_file import from_bytes, read_metadata
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import CHECK_FAILED, assert_mentions, by_name

DIALECTS = all_dialects()
WEIGHT = f"{MODULE}.weight"


@pytest.mark.parametrize("name", DIALECTS)
def test_values(tool, name):
    checkpoint = DIALECTS[name]
    source = checkpoint.write(tool.cwd / "model")
    output = tool.dequantize(source)
    assert_same_tensors(read_model(output), checkpoint.expected("BF16"))
    exact = tool.dequantize(source, "--to=f32", "--memory=256K", to="exact")
    assert_same_tensors(read_model(exact), checkpoint.expected("F32"))
    if source.is_dir():
        assert fingerprint(output).keys() == {"config.json", "model.safetensors"}
        assert read_config(output) == {"torch_dtype": "bfloat16"}
    else:
        assert read_metadata(output) == {"format": "pt"}
        assert tool.pipe(source.read_bytes(), "dequantize") == output.read_bytes()


def test_a_mixed_file(tool):
    checkpoint = dialects.merged(
        fp8_layer("row", module="a"),
        fp8_layer("block", scale_name="weight_scale_inv", module="b"),
        dialects.ct_mxfp4("c"),
        dialects.ct_nvfp4("d"),
        dialects.comfy_nvfp4("F8_E4M3", module="e"),
    )
    restored = tool.pipe(
        checkpoint.write(tool.cwd / "mixed").read_bytes(), "dequantize", "--to=f32"
    )
    assert_same_tensors(from_bytes(restored), checkpoint.expected("F32"))


def test_a_mixed_precision_folder(tool):
    nvfp4 = dialects.ct_nvfp4("d")
    groups = {
        "small": nvfp4.config["config_groups"]["group_0"] | {"targets": ["d"]},
        "fine": dialects.ct_group("float-quantized", 8, "block", block_structure=[64, 64]),
        "coarse": dialects.ct_group("float-quantized", 8, "block", block_structure=[128, 128]),
    }
    groups["fine"]["targets"], groups["coarse"]["targets"] = ["a"], ["re:^b$"]
    checkpoint = replace(
        dialects.merged(
            fp8_layer("block:64x64", module="a"), fp8_layer("block", module="b"), nvfp4
        ),
        config=nvfp4.config | {"format": "mixed-precision", "config_groups": groups},
    )
    output = tool.dequantize(checkpoint.write(tool.cwd / "model"))
    assert_same_tensors(read_model(output), checkpoint.expected("BF16"))


def test_activation_and_cache_scales_go_too(tool):
    attention = "model.layers.0.self_attn"
    layer = fp8_layer("tensor", "F32", (), module=f"{attention}.k_proj")
    extras = ["k_scale", "v_scale", "k_proj.output_scale", "k_proj.input_scale"]
    tensors = layer.tensors | {f"{attention}.{name}": dialects.ACTIVATION_SCALE for name in extras}
    source = dialects.with_fp8_config(replace(layer, tensors=tensors)).write(tool.cwd / "model")
    assert_same_tensors(read_model(tool.dequantize(source)), layer.expected("BF16"))


def test_parameters_that_are_merely_called_scale_stay(tool):
    layer = fp8_layer("row")
    innocent = {
        "blocks.0.norm.scale": Tensor.of("F32", [1, 2]),
        "blocks.0.conv.weight": Tensor.of("F32", [[1, 2]]),
        "blocks.0.conv.scale": Tensor.of("F32", 3),
        "logit_scale": Tensor.of("F32", 4),
    }
    source = replace(layer, tensors=layer.tensors | innocent).write(tool.cwd / "model")
    output = tool.dequantize(source, "--to=f32")
    assert_same_tensors(read_model(output), layer.expected("F32") | innocent)


def test_the_type_comes_from_the_config(tool):
    source = DIALECTS["fp8-block-F32"].write(tool.cwd / "model")
    config = source / "config.json"
    config.write_text(config.read_text().replace('"torch_dtype": "bfloat16"', '"dtype": "float16"'))
    assert read_model(tool.dequantize(source))[WEIGHT].dtype == "F16"


def with_tensor(name, suffix, tensor):
    return replace(DIALECTS[name], tensors=DIALECTS[name].tensors | {f"{MODULE}.{suffix}": tensor})


def without(name, suffix):
    return DIALECTS[name].changed(suffix, lambda _: None)


ROTATION = {"config_groups": {"R1": {"type": "hadamard", "apply": [{"targets": ["Linear"]}]}}}
REFUSALS = {
    "scale-lost": (without("fp8-block-F32", "_scale_inv"), [WEIGHT, "scale"]),
    "ct-scale-lost": (without("ct-channel", "_scale"), [WEIGHT, "scale"]),
    "packed-scale-lost": (without("ct-mxfp4", "_scale"), [MODULE, "scale"]),
    "global-scale-lost": (without("ct-nvfp4", "weight_global_scale"), [MODULE, "scale"]),
    "comfy-scale-lost": (without("comfy-fp8", "weight_scale"), [WEIGHT, "scale"]),
    "gpt-oss-scales-lost": (without("gpt-oss", "_scales"), ["gate_up_proj", "scale"]),
    "scale-misshapen": (
        with_tensor("fp8-block-F32", "weight_scale_inv", Tensor.of("F32", np.ones((3, 2)))),
        [WEIGHT, "[3, 2]"],
    ),
    "two-scales": (
        with_tensor("fp8-block-F32", "weight_scale", Tensor.of("F32", 1)),
        [WEIGHT, "ambiguous"],
    ),
    "smoothed": (
        with_tensor("modelopt-nvfp4", "pre_quant_scale", Tensor.of("BF16", np.ones(320))),
        ["pre_quant_scale", "smooth"],
    ),
    "ct-rotated": (
        replace(
            DIALECTS["ct-channel"],
            config=DIALECTS["ct-channel"].config | {"transform_config": ROTATION},
        ),
        ["rotat"],
    ),
    "comfy-rotated": (
        dialects.with_comfy_marker(
            fp8_layer("tensor", "F32", ()), format="float8_e4m3fn", convrot=True
        ),
        ["rotat"],
    ),
    "comfy-unknown": (
        dialects.with_comfy_marker(fp8_layer("tensor", "F32", ()), format="int3_magic"),
        ["int3_magic"],
    ),
    "gptq": (
        dialects.Checkpoint({"fc.qweight": Tensor.of("I32", [[1]])}, {}, {"quant_method": "gptq"}),
        ["gptq"],
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(tool, name):
    checkpoint, facts = REFUSALS[name]
    message = tool.refuse("dequantize", checkpoint.write(tool.cwd / "model"), "-o", "out")
    assert_mentions(message, *facts)
    assert not (tool.cwd / "out").exists()


def test_nvfp4_that_could_be_modelopt_or_comfyui(tool):
    layer = dialects.modelopt_nvfp4_layer()
    whole_tiles = layer.changed("weight", lambda t: Tensor(t.dtype, t.stored[:128]))
    whole_tiles = whole_tiles.changed("weight_scale", lambda t: Tensor(t.dtype, t.stored[:128]))
    message = tool.refuse("dequantize", whole_tiles.write(tool.cwd / "model"))
    assert_mentions(message, MODULE, "ModelOpt", "ComfyUI")


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
def test_a_scale_by_an_unknown_name_is_not_passed_over(tool, command):
    layer = fp8_layer("tensor", "BF16", (), "qscale_weight", qscale_act=dialects.ACTIVATION_SCALE)
    source = layer.write(tool.cwd / "model")
    assert_mentions(tool.refuse(command, source, "-o", "out"), WEIGHT, "qscale_weight")
    tool.run("verify", source, status=CHECK_FAILED)


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
def test_codes_without_a_scale_are_a_plain_cast_except_in_a_shard(tool, command):
    source = DIALECTS["plain-e4m3"].write(tool.cwd / "model")
    assert_mentions(tool.run(command, source, "-q").stderr, "warning", "plain cast")
    shard = source.rename(tool.cwd / shard_name(1, 2))
    assert_mentions(tool.refuse(command, shard), shard.name, "fc.weight", "scale", "folder")


def test_mx_scales_that_a_comfyui_file_does_not_list(tool):
    layer = fp8_layer("group:32", "U8", shape=(128, 128))
    listed = dialects.with_comfy_marker(layer, in_header=True, format="mxfp8")
    tool.run("verify", listed.write(tool.cwd / "listed"))
    tensors = {f"model.diffusion_model.{name}": tensor for name, tensor in listed.tensors.items()}
    source = replace(listed, tensors=tensors).write(tool.cwd / "model")
    assert_mentions(tool.refuse("dequantize", source), WEIGHT, "ambiguous", "ComfyUI")
    tool.run("verify", source, status=CHECK_FAILED)


def test_a_legacy_comfyui_marker_holds_for_its_own_prefix(tool):
    encoder = dialects.comfy_legacy("text_encoders.t5xxl.transformer.", 0)
    checkpoint = dialects.merged(encoder, DIALECTS["plain-e4m3"])
    source = checkpoint.write(tool.cwd / "model")
    tool.run("verify", source)
    assert_same_tensors(read_model(tool.dequantize(source)), checkpoint.expected("BF16"))
    lost = checkpoint.changed("scale_weight", lambda _: None).write(tool.cwd / "lost")
    assert_mentions(tool.refuse("dequantize", lost), "transformer.fc.weight", "scale is missing")


def test_parameters_named_like_activation_scales_survive_our_own_files(tool):
    names = "q_scale k_scale v_scale output_scale input_scale activation_scale x_zero_point"
    own = random_tensors({f"blocks.0.attn.{name}": (8,) for name in names.split()})
    tensors = own | random_tensors({WEIGHT: (8, 32)})
    source = tool.write(tensors)
    quantized = tool.quantize(source)
    expected = oracle.round_trip(tensors, [WEIGHT], oracle.Recipe())
    assert_same_tensors(read_model(tool.dequantize(quantized)), expected)
    again = read_model(tool.quantize(quantized, "--format=mxfp4", to="again"))
    assert_same_tensors({name: again[name] for name in own}, own)
    assert by_name(tool.json("compare", source, quantized)).keys() == tensors.keys()


def test_learned_vectors_named_like_cache_scales_survive_foreign_files(tool):
    layer = fp8_layer("row")
    own = random_tensors({f"blocks.0.attn.{name}": (8,) for name in ("q_scale", "k_scale")})
    source = replace(layer, tensors=layer.tensors | own).write(tool.cwd / "model")
    assert_same_tensors(read_model(tool.dequantize(source)), layer.expected("BF16") | own)


@pytest.mark.parametrize(("size", "ambiguous"), [(110, True), (64, False)])
def test_a_scale_that_fits_two_of_the_configs_block_sizes(tool, size, ambiguous):
    checkpoint = DIALECTS["ct-block"]
    other = dialects.ct_group("float-quantized", 8, "block", block_structure=[size, size])
    groups = {"other": other} | checkpoint.config["config_groups"]
    config = checkpoint.config | {"config_groups": groups}
    source = replace(checkpoint, config=config).write(tool.cwd / "model")
    if ambiguous:
        message = tool.refuse("dequantize", source, "-o", "out")
        assert_mentions(message, WEIGHT, "ambiguous", "block sizes")
        assert not (tool.cwd / "out").exists()
    else:
        assert_same_tensors(read_model(tool.dequantize(source)), checkpoint.expected("BF16"))
