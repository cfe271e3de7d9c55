"""--exclude on a weight that is quantized already."""

import json
import re

import numpy as np
import pytest

from tests.support import dialects
from tests.support.minifloat import E4M3
from tests.support.model_folder import read_config, read_folder, read_model
from tests.support.safetensors_file import read_metadata
from tests.support.tensor import Tensor, assert_same_tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, by_name, read_report

UP = "model.layers.0.mlp.up_proj.weight"
MIXES = [
    ("--format nvfp4", ""),
    ("--layout fp8", "--format nvfp4"),
    ("--layout fp8 --scale-type pow2", "--format mxfp4"),
    ("--scale tensor", "--search"),
    ("--format nvfp4", "--format nvfp4 --search"),
    ("--format e3m2 --scale group:24", "--layout native"),
    ("--format nvfp4 --layout comfyui", "--layout comfyui"),
    ("--format mxfp8", "--layout comfyui --format e5m2"),
    ("--layout fp8", "--layout fp8 --search"),
]


def values(tool, model, name):
    return read_model(tool.dequantize(model, "--to", "f32", to=name))


@pytest.mark.parametrize(("first", "second"), MIXES)
def test_excluded_weights_keep_their_values_and_size(tool, first, second):
    source = tool.quantize(TINY_LLAMA, *first.split(), to="source")
    mixed = tool.quantize(source, *second.split(), "--exclude", "*mlp*")
    tool.run("verify", mixed)
    before, after = values(tool, source, "before"), values(tool, mixed, "after")
    for name, row in by_name(read_report(mixed)).items():
        if "mlp" in name and name.endswith("weight"):
            assert_same_tensor(after[name], before[name], name)
            assert row["bytes_out"] < 1.05 * row["bytes_in"]
        elif "self_attn" in name and name.endswith("weight"):
            assert row["action"] == "requantized"


def test_each_module_is_in_the_one_group_that_describes_it(tool):
    source = tool.quantize(TINY_LLAMA, "--format", "nvfp4", to="source")
    mixed = tool.quantize(source, "--exclude", "*.0.mlp*")
    config = read_config(mixed)["quantization_config"]
    assert config["format"] == "mixed-precision"
    stored = read_folder(mixed)
    for module in {name.split(".weight")[0] for name in stored if "_proj" in name}:
        bits = [
            group["weights"]["num_bits"]
            for group in config["config_groups"].values()
            if any(re.match(target.removeprefix("re:"), module) for target in group["targets"])
        ]
        assert bits == [4 if f"{module}.weight_packed" in stored else 8], module
    assert_same_tensor(stored[f"{UP}_packed"], read_folder(source)[f"{UP}_packed"], UP)


def test_fused_partners_keep_their_codes_too(tool):
    source = tool.quantize(TINY_LLAMA, "--format", "nvfp4", to="source")
    mixed = tool.quantize(source, "--exclude", UP)
    packed = {name for name in read_folder(mixed) if name.endswith("_packed")}
    assert packed == {f"{UP}_packed", f"{UP}_packed".replace("up_", "gate_")}


@pytest.mark.parametrize(
    ("first", "second"), [("--format nvfp4", "--layout fp8"), ("--format e3m2", "")]
)
def test_a_layout_that_cannot_hold_the_mix_says_so_once(tool, first, second):
    source = tool.quantize(TINY_LLAMA, *first.split(), to="source")
    mixed = tool.quantize(source, *second.split(), "--exclude", "*mlp*")
    (warning,) = [text for text in read_report(mixed)["warnings"] if "--exclude" in text]
    assert_mentions(warning, "cannot hold", "6 such", "--layout native")
    assert read_folder(mixed)[UP].dtype == "BF16"
    tool.run("verify", mixed)


def test_a_plain_cast_stays_one_for_comfyui(tool):
    cast = dialects.plain_cast(E4M3)
    name = "fc.weight"
    source = tool.write(cast.tensors | {"other.weight": read_folder(TINY_LLAMA)[UP]})
    mixed = tool.quantize(source, "--layout", "comfyui", "--exclude", name)
    assert np.array_equal(read_model(mixed)[name].stored, cast.tensors[name].stored)
    tool.run("verify", mixed)


@pytest.mark.parametrize(("options", "version"), [("--format e2m1", 2), ("--format e3m2", 1)])
def test_only_a_mixed_file_needs_the_second_version(tool, options, version):
    source = tool.quantize(TINY_LLAMA, "--format", "e3m2", to="source.safetensors")
    mixed = tool.quantize(source, *options.split(), "--exclude", "*mlp*")
    assert json.loads(read_metadata(mixed)["fp8conv"])["version"] == version


def with_input_scales(tool):
    scale = Tensor.of("F32", 0.5)
    layers = [
        dialects.fp8_layer("tensor", scale_shape=(), module=module, input_scale=scale)
        for module in ("a", "b")
    ]
    return dialects.merged(*layers).write(tool.cwd / "static")


def test_an_activation_scale_is_not_dropped_in_silence(tool):
    output = tool.quantize(with_input_scales(tool), "--exclude=a.*")
    (warning,) = [text for text in read_report(output)["warnings"] if "activation" in text]
    assert_mentions(warning, "a.input_scale", "1 such")


def test_an_activation_scale_goes_with_the_codes_of_its_weight(tool):
    output = tool.dequantize(with_input_scales(tool), "--exclude=a.*")
    assert [name for name in read_model(output) if "input_scale" in name] == ["a.input_scale"]


def test_comfyui_is_told_only_of_the_layers_that_stay_quantized(tool):
    source = tool.quantize(TINY_LLAMA, "--layout=comfyui", to="source.safetensors")
    output = tool.dequantize(source, "--exclude=*mlp*")
    stored = read_model(output)
    scaled = {name.removesuffix(".weight_scale") for name in stored if name.endswith("_scale")}
    marked = {name.removesuffix(".comfy_quant") for name in stored if name.endswith("_quant")}
    listed = json.loads(read_metadata(output)["_quantization_metadata"])["layers"]
    assert len(scaled) == 6
    assert scaled == marked == set(listed)
    tool.run("verify", output)
