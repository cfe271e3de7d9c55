"""--for diffusers and --for comfyui, by what they write. tests/interop runs the real loaders."""

import json

import numpy as np
import pytest

from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_model,
    write_folder,
    write_json,
)
from tests.support.report import assert_follows_schema
from tests.support.safetensors_file import read_file, read_metadata
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, read_report

FLUX = "double_blocks.0.img_attn.qkv", "single_blocks.0.linear1", "img_in"
DIFFUSERS_FLUX = (
    "transformer_blocks.0.attn.to_q",
    "single_transformer_blocks.0.attn.to_q",
    "proj_out",
)
QWEN_IMAGE = "transformer_blocks.0.attn.to_q", "transformer_blocks.1.img_mod.1"
UNET_BLOCKS = "model.diffusion_model.input_blocks.4.1.transformer_blocks."
MARK = "full_precision_matrix_mult"


def layers(*modules, rows=32):
    values = np.random.default_rng(0).normal(size=(len(modules), rows, 64))
    return {f"{name}.weight": Tensor.of("BF16", values[i]) for i, name in enumerate(modules)}


def component(tool, name, modules, model_class, shards=1):
    parts = [layers(*modules[start::shards]) for start in range(shards)]
    return write_folder(tool.cwd / name, parts, {"_class_name": model_class})


def quantized_in(path):
    tensors = read_model(path)
    return {
        name.removesuffix(".weight")
        for name, tensor in tensors.items()
        if name.endswith(".weight") and tensor.dtype != "BF16"
    }


def warnings_of(output):
    return "\n".join(read_report(output)["warnings"])


def statuses(output):
    return {row["engine"]: row["status"] for row in read_report(output)["inputs"][0]["engines"]}


def faults_of(tool, path, engine):
    done = tool.run("verify", path, "--for", engine, status=CHECK_FAILED)
    return done.stdout + done.stderr


@pytest.fixture
def flux(tool):
    return component(tool, "flux", DIFFUSERS_FLUX, "FluxTransformer2DModel")


@pytest.fixture
def pipeline(tool):
    (tool.cwd / "pipeline").mkdir()
    component(tool, "pipeline/transformer", DIFFUSERS_FLUX, "FluxTransformer2DModel")
    encoder = layers("encoder.block.0.layer.0.SelfAttention.q")
    write_folder(tool.cwd / "pipeline/text_encoder", [encoder], {"model_type": "t5"})
    parts = {"transformer": ["diffusers", "FluxTransformer2DModel"]}
    parts["text_encoder"] = ["transformers", "T5EncoderModel"]
    write_json(tool.cwd / "pipeline/model_index.json", {"_class_name": "FluxPipeline", **parts})
    return tool.cwd / "pipeline"


@pytest.mark.parametrize(
    ("to", "layout", "scale", "shape", "needs"),
    [
        ("q", "sdnq", "scale", (32, 1), "pip install sdnq"),
        ("q.safetensors", "bfl", "weight_scale", (32,), "BFLQuantizationConfig"),
    ],
)
def test_diffusers_gets_row_scales_that_read_back(tool, flux, to, layout, scale, shape, needs):
    output = tool.quantize(flux, "--for", "diffusers", to=to)
    stored = read_model(output)[f"{DIFFUSERS_FLUX[0]}.{scale}"]
    assert (stored.dtype, stored.shape) == ("F32", shape)
    assert_mentions(warnings_of(output), needs)
    assert statuses(output) == {"diffusers": "loads"}
    assert_follows_schema(read_report(output))
    assert_mentions(tool.run("inspect", output).stdout, layout)
    tool.run("verify", output, "--for", "diffusers")
    usual = tool.quantize(flux, "--scale-type", "f32", to="usual")
    restored = tool.dequantize(output), tool.dequantize(usual, to="right")
    assert_same_tensors(*map(read_model, restored))


def test_other_writers_layouts_for_diffusers_are_read(tool, flux):
    folder = tool.quantize(flux, "--for", "diffusers")
    tensors, config = read_model(folder), read_config(folder)
    foreign = write_folder(tool.cwd / "foreign", [tensors], config)
    restored = tool.dequantize(foreign), tool.dequantize(folder, to="right")
    assert_same_tensors(*map(read_model, restored))
    assert "quantization_config" not in read_config(restored[0])
    file = tool.quantize(flux, "--for", "diffusers", to="q.safetensors")
    tool.run("verify", tool.write(read_file(file)), "--for", "diffusers")


@pytest.mark.parametrize(
    "setting",
    [
        {"use_svd": True},
        {"use_quantized_matmul": True},
        {"group_size": 0},
        {"weights_dtype": "int8"},
    ],
    ids=str,
)
def test_sdnq_of_other_kinds_is_refused(tool, flux, setting):
    output = tool.quantize(flux, "--for", "diffusers")
    config = read_config(output)
    config["quantization_config"] |= setting
    write_json(output / "config.json", config)
    assert_mentions(tool.refuse("dequantize", output), "sdnq", *setting)


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        (["proj_out.weight"], None),
        (["proj_out"], None),
        ([".proj_"], None),
        (["proj*"], None),
        (["proj", "out.weight"], "lacks it"),
        (["proj_out", "to_q"], "names it"),
    ],
)
def test_verify_reads_the_wide_list_as_sdnq_does(tool, flux, entries, fault):
    output = tool.quantize(flux, "--for", "diffusers")
    config = read_config(output)
    assert "proj_out.weight" in config["quantization_config"]["modules_to_not_convert"]
    config["quantization_config"]["modules_to_not_convert"] = entries
    write_json(output / "config.json", config)
    if fault:
        assert_mentions(faults_of(tool, output, "diffusers"), fault)
    else:
        tool.run("verify", output, "--for", "diffusers")


def test_text_encoder_of_a_pipeline_is_left_to_transformers(tool, pipeline):
    output = tool.quantize(pipeline, "--for", "diffusers")
    assert quantized_in(output / "transformer") == set(DIFFUSERS_FLUX[:2])
    assert not quantized_in(output / "text_encoder")
    assert "quantization_config" not in read_config(output / "text_encoder")
    assert_mentions(warnings_of(output), "text_encoder", "--for transformers")
    for arguments in [pipeline / "text_encoder"], [pipeline, "--include", "*.SelfAttention.*"]:
        message = tool.refuse("quantize", *arguments, "--for", "diffusers", status=MISUSE)
        assert_mentions(message, "--for transformers")


@pytest.mark.parametrize(
    "options", [("--format", "nvfp4"), ("--scale", "tensor"), ("--layout", "bfl")], ids=str
)
def test_recipe_that_diffusers_lacks_is_refused_with_one_that_it_has(tool, flux, options):
    message = tool.refuse("quantize", flux, "--for", "diffusers", *options, status=MISUSE)
    advised = message.partition("; use ")[2].split()
    assert statuses(tool.quantize(flux, *advised)) == {"diffusers": "loads"}


def test_verify_finds_layouts_that_the_engine_lacks(tool, flux):
    assert_mentions(faults_of(tool, tool.quantize(flux), "diffusers"), "compressed-tensors")
    file = tool.quantize(tool.write(layers(*FLUX)), to="file")
    assert_mentions(faults_of(tool, file, "comfyui"), "--for comfyui")


@pytest.mark.parametrize("engine", ["diffusers", "comfyui"])
def test_unknown_architecture_is_called_untested(tool, engine):
    source = component(tool, "new", ["stages.0.mixer.up"], "TomorrowsTransformer")
    assert statuses(tool.quantize(source, "--for", engine)) == {engine: "untested"}


@pytest.mark.parametrize("modules", [FLUX, ("blocks.0.ffn.0", "time_embedding.0")])
def test_diffusion_file_gets_a_pointer_that_works(tool, modules):
    source = tool.write(layers(*modules))
    assert_mentions(warnings_of(tool.quantize(source)), "use --for comfyui")
    output = tool.quantize(source, "--for", "comfyui", "-f")
    assert (statuses(output), warnings_of(output)) == ({"comfyui": "loads"}, "")


@pytest.mark.parametrize("as_file", [False, True])
def test_diffusers_names_are_refused_for_comfyui(tool, flux, as_file):
    source = tool.write(layers(*DIFFUSERS_FLUX)) if as_file else flux
    way_out = "original names", "--for diffusers"
    assert_mentions(tool.refuse("quantize", source, "--for", "comfyui", status=MISUSE), *way_out)
    output = tool.quantize(source, "--layout", "comfyui")
    assert_mentions(warnings_of(output), "ComfyUI", *way_out)
    assert_mentions(faults_of(tool, output, "comfyui"), *way_out)
    assert "use --for comfyui" not in warnings_of(tool.quantize(source, to="usual"))


def test_class_that_comfyui_names_otherwise_is_refused(tool):
    source = component(tool, "sana", ["transformer_blocks.0.attn1.to_q"], "SanaTransformer2DModel")
    assert_mentions(tool.refuse("quantize", source, "--for", "comfyui", status=MISUSE), "names")


def test_comfyui_gets_one_file(tool):
    source = component(tool, "qwen", QWEN_IMAGE, "QwenImageTransformer2DModel", shards=2)
    before = fingerprint(tool.cwd)
    message = tool.refuse("quantize", source, "--for", "comfyui", "-o", "out", status=MISUSE)
    assert_mentions(message, "one file", ".safetensors")
    assert fingerprint(tool.cwd) == before
    tool.run("quantize", source, "--for", "comfyui")
    output = tool.cwd / "qwen-fp8.safetensors"
    assert (quantized_in(output), statuses(output)) == (set(QWEN_IMAGE), {"comfyui": "loads"})


@pytest.mark.parametrize("how", [("--for", "comfyui"), ("--layout", "comfyui")], ids=str)
@pytest.mark.parametrize(
    "module",
    [
        "cond_stage_model.transformer.text_model.encoder.layers.0.mlp.fc1",
        "cond_stage_model.model.transformer.resblocks.0.attn.out_proj",
        "text_encoders.clip_g.transformer.text_projection",
        "text_encoders.t5base.transformer.encoder.block.0.layer.0.SelfAttention.q",
    ],
)
def test_encoders_that_comfyui_builds_without_scales_stay_wide(tool, how, module):
    source = tool.write(layers(module, UNET_BLOCKS + "0.attn1.to_q"))
    assert quantized_in(tool.quantize(source, *how)) == {UNET_BLOCKS + "0.attn1.to_q"}
    forced = tool.quantize(source, "--layout", "comfyui", "--include", "*", to="forced")
    assert_mentions(warnings_of(forced), "ComfyUI", "only wide")
    assert_mentions(faults_of(tool, forced, "comfyui"), "only wide")


def test_verify_finds_clip_among_mixed_formats(tool):
    options = "--layout", "comfyui", "--include", "*", "--format"
    clip = tool.write(layers("text_model.encoder.layers.0.mlp.fc1"))
    tensors = read_file(tool.quantize(clip, *options, "e4m3", to="clip"))
    tensors |= read_file(tool.quantize(tool.write(layers(*FLUX[:2])), *options, "nvfp4"))
    assert_mentions(faults_of(tool, tool.write(tensors), "comfyui"), "text_model", "only wide")


def test_text_encoder_within_a_file_stays_wide_for_diffusers(tool):
    source = tool.write(layers("conditioner.embedders.0.transformer.fc1", FLUX[0]))
    assert quantized_in(tool.quantize(source, "--for", "diffusers")) == {FLUX[0]}


def test_folder_of_one_file_passes_for_comfyui(tool):
    source = component(tool, "qwen", QWEN_IMAGE, "QwenImageTransformer2DModel")
    tool.run("verify", tool.quantize(source, "--for", "comfyui"), "--for", "comfyui")


@pytest.mark.parametrize(("rows", "count"), [(10240, 1), (5120, 0)])
def test_only_the_largest_t5_is_quantized_for_comfyui(tool, rows, count):
    source = tool.write(layers("encoder.block.23.layer.1.DenseReluDense.wi_1", rows=rows))
    assert len(quantized_in(tool.quantize(source, "--for", "comfyui"))) == count


@pytest.mark.parametrize(
    ("telling", "other"),
    [
        (UNET_BLOCKS + "0.attn2.to_k", UNET_BLOCKS + "1.attn2.to_k"),
        ("transformer_blocks.0.attn2.to_k", "transformer_blocks.10.attn2.to_k"),
        ("model.model.cond_in", "model.model.blocks.0.cond_in"),
    ],
)
def test_widths_that_tell_comfyui_the_model_are_not_packed(tool, telling, other):
    source = tool.write(layers(telling, other))
    assert quantized_in(tool.quantize(source, "--for", "comfyui", to="fp8")) == {telling, other}
    packed = "--layout", "comfyui", "--format", "nvfp4"
    output = tool.quantize(source, *packed)
    assert quantized_in(output) == {other}
    tool.run("verify", output, "--for", "comfyui")
    forced = tool.quantize(source, *packed, "--include", "*", to="forced")
    assert_mentions(warnings_of(forced), "ComfyUI", telling)
    assert_mentions(faults_of(tool, forced, "comfyui"), telling)


@pytest.mark.parametrize("format_name", ["e4m3", "nvfp4"])
@pytest.mark.parametrize("place", ["marker", "metadata", "legacy"])
def test_full_precision_marks_are_kept(tool, place, format_name):
    plain = {"format": "float8_e4m3fn"}
    entries = {"a": plain | {MARK: True}, "b": plain | {MARK: False}}
    scale = "scale_weight" if place == "legacy" else "weight_scale"
    tensors, metadata = {}, {}
    for module, entry in entries.items():
        tensors[f"{module}.weight"] = Tensor.of("F8_E4M3", np.ones((32, 64)))
        tensors[f"{module}.{scale}"] = Tensor.of("F32", 0.5)
        if place == "marker":
            tensors[f"{module}.comfy_quant"] = Tensor.of("U8", list(json.dumps(entry).encode()))
    if place == "metadata":
        metadata["_quantization_metadata"] = json.dumps({"layers": entries})
    if place == "legacy":
        tensors["scaled_fp8"] = Tensor.of("F8_E4M3", [0, 0])
    output = tool.quantize(
        tool.write(tensors, metadata), "--for", "comfyui", "--format", format_name
    )
    listed = json.loads(read_metadata(output)["_quantization_metadata"])["layers"]
    for module in entries:
        marker = json.loads(read_file(output)[f"{module}.comfy_quant"].stored.tobytes())
        assert marker == listed[module]
        assert marker.get(MARK, False) == (module == "a" or place == "legacy")
