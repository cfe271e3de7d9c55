"""--activations static and --kv-cache fp8."""

import re

import numpy as np
import pytest

from tests.support import dialects
from tests.support.activations import SCALE, expected_scale, statistics_for, write_statistics
from tests.support.llama import random_tensors
from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_folder,
    read_model,
    write_folder,
)
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import SIZES, TINY_LLAMA
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, by_name, read_report

STATIC, CACHE = ("--activations", "static"), ("--kv-cache", "fp8")
ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"
FLOAT = {"type": "float", "symmetric": True}
PER_TENSOR = FLOAT | {"num_bits": 8, "dynamic": False, "strategy": "tensor"}
IN_GROUPS = FLOAT | {"num_bits": 4, "dynamic": "local", "strategy": "tensor_group"}
IN_GROUPS |= {"group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
SCHEMES = {
    "--scale=row": ("input_scale", PER_TENSOR),
    "--scale=tensor": ("input_scale", PER_TENSOR),
    "--format=nvfp4": ("input_global_scale", IN_GROUPS),
}
DENSE = SIZES.shapes()
NO_MLP = {name: shape for name, shape in DENSE.items() if ".mlp." not in name}
PARTS = {"gate_proj": (64, 128), "up_proj": (64, 128), "down_proj": (128, 64)}
EXPERTS = {
    f"{MLP}.experts.{n}.{part}.weight": shape for n in range(3) for part, shape in PARTS.items()
}
STACKS = {f"{MLP}.experts.gate_up_proj": (3, 128, 128), f"{MLP}.experts.down_proj": (3, 128, 64)}


def calibration(tool, statistics=None):
    path = write_statistics(tool.cwd / "statistics", statistics or statistics_for(DENSE))
    return f"--calibration={path}"


def model_of(tool, shapes, dtype="BF16", **config):
    tensors = random_tensors(shapes, dtype)
    return write_folder(tool.cwd / "model", [tensors], SIZES.config() | config)


def scales_in(model):
    return {name: tensor for name, tensor in read_model(model).items() if SCALE.fullmatch(name)}


def assert_scales(model, shapes, suffix, cache, dtype="BF16"):
    modules = [name.removesuffix(".weight") for name in shapes if "_proj" in name]
    names = {f"{module}.{suffix}" for module in modules if suffix}
    attentions = [module.removesuffix(".k_proj") for module in modules if "k_proj" in module]
    names |= {f"{module}.{kind}_scale" for module in attentions for kind in "kv" if cache}
    expected = {
        name: Tensor.of("F32" if "global" in name else dtype, [expected_scale(name, dtype)])
        for name in names
    }
    assert_same_tensors(scales_in(model), expected)


def changed(tool, model, changes):
    tensors = {k: v for k, v in (read_folder(model) | changes).items() if v is not None}
    return write_folder(tool.cwd / "changed", [tensors], read_config(model))


@pytest.mark.parametrize("option", SCHEMES)
def test_scales_config_and_report(tool, option):
    suffix, scheme = SCHEMES[option]
    output = tool.quantize(TINY_LLAMA, calibration(tool), option, *STATIC, *CACHE)
    assert_scales(output, DENSE, suffix, cache=True)
    config = read_config(output)["quantization_config"]
    assert config["config_groups"]["group_0"]["input_activations"] == scheme
    assert config["kv_cache_scheme"] == PER_TENSOR
    recipe = read_report(output)["recipe"]
    assert (recipe["activations"], recipe["kv_cache"]) == ("static", "fp8")
    assert tool.json("verify", output)["errors"] == []


@pytest.mark.parametrize("dtype", ["F16", "F32"])
def test_scales_have_the_models_type(tool, dtype):
    output = tool.quantize(model_of(tool, DENSE, dtype), calibration(tool), *STATIC, *CACHE)
    assert_scales(output, DENSE, "input_scale", cache=True, dtype=dtype)


@pytest.mark.parametrize("options", ["--format=mxfp4", "--scale=block", "--exclude=*self_attn*"])
def test_the_cache_alone(tool, options):
    output = tool.quantize(TINY_LLAMA, calibration(tool), options, *CACHE)
    assert_scales(output, DENSE, None, cache=True)
    tool.run("verify", output)
    assert not scales_in(tool.dequantize(output))


def test_the_defaults_can_be_spelled_out(tool):
    spelled = tool.quantize(TINY_LLAMA, "--activations=dynamic", "--kv-cache=none", to="spelled")
    assert fingerprint(spelled) == fingerprint(tool.quantize(TINY_LLAMA))


@pytest.mark.parametrize("experts", [EXPERTS, STACKS], ids=["apart", "stacked"])
@pytest.mark.parametrize("option", ["--format=e4m3", "--format=nvfp4"])
def test_a_layers_experts_share_their_scales(tool, experts, option):
    statistics = statistics_for(NO_MLP | experts)
    for part in PARTS:  # This expert saw no token.
        statistics["layers"].pop(f"{MLP}.experts.0.{part}.weight", None)
    source = model_of(tool, NO_MLP | experts)
    output = tool.quantize(source, calibration(tool, statistics), option, *STATIC)
    suffix = "input_global_scale" if "nvfp4" in option else "input_scale"
    assert_scales(output, NO_MLP | EXPERTS, suffix, cache=False)
    assert read_report(output)["recipe"]["scale"] in ("tensor", "group:16")
    tool.run("verify", output)
    tool.run("compare", source, output)


def test_experts_with_a_scale_per_row_draw_a_warning(tool):
    shapes = NO_MLP | EXPERTS
    source = model_of(tool, shapes, model_type="qwen3_moe")
    options = calibration(tool, statistics_for(shapes)), *STATIC, "--scale=row"
    output = tool.quantize(source, *options)
    assert_mentions(str(read_report(output)["warnings"]), "vLLM", "refuse", "--scale tensor")
    assert_mentions(tool.run("verify", output, "--for=vllm", status=CHECK_FAILED).stdout, "refuse")


def test_an_engine_that_drops_the_caches_scales_is_refused(tool):
    command = "quantize", model_of(tool, DENSE, model_type="qwen3"), "-o", "out", *CACHE
    message = tool.refuse(*command, calibration(tool), "--for=sglang", status=MISUSE)
    assert_mentions(message, "SGLang", "leave out --kv-cache")


def test_an_architecture_that_was_not_loaded_so_is_untested(tool):
    source = model_of(tool, DENSE, model_type="olmo")
    for number, options in enumerate([(), STATIC, CACHE]):
        output = tool.quantize(source, calibration(tool), *options, to=f"output{number}")
        for report in read_report(output), tool.json("verify", output, "--for=vllm"):
            statuses = {row["status"] for row in report["inputs"][0]["engines"]}
            assert statuses == {"untested" if options else "loads"}


@pytest.mark.parametrize("option", SCHEMES)
def test_other_commands_leave_no_stale_scale(tool, option):
    plain = tool.quantize(TINY_LLAMA, calibration(tool), option, to="plain")
    static = tool.quantize(TINY_LLAMA, calibration(tool), option, *STATIC, *CACHE)
    assert fingerprint(tool.dequantize(static)) == fingerprint(tool.dequantize(plain, to="other"))
    again = [tool.quantize(source, to=f"{source.name}2") for source in (plain, static)]
    assert fingerprint(again[0]) == fingerprint(again[1])
    assert by_name(tool.json("compare", TINY_LLAMA, static)).keys() == DENSE.keys()
    twice = tool.quantize(static, calibration(tool), "--format=nvfp4", *STATIC, to="twice")
    assert_scales(twice, DENSE, "input_global_scale", cache=False)


def test_dequantizing_in_part_keeps_the_scales_that_are_still_used(tool):
    static = tool.quantize(TINY_LLAMA, calibration(tool), *STATIC, *CACHE)
    partly = tool.dequantize(static, "--exclude=*self_attn*")
    assert_scales(partly, NO_MLP, "input_scale", cache=True)
    tool.run("verify", partly)


def test_our_metadata_tells_the_scales_without_the_config(tool):
    output = tool.quantize(model_of(tool, DENSE), calibration(tool), *STATIC, *CACHE)
    alone = (output / "model.safetensors").rename(tool.cwd / "alone.safetensors")
    assert read_model(tool.dequantize(alone)).keys() == DENSE.keys()


def test_the_models_own_parameters_of_such_names_survive(tool):
    own = {"model.mixer.k_scale": (1,), "model.mixer.input_scale": (1,)}
    output = tool.quantize(model_of(tool, DENSE | own), calibration(tool), *STATIC, *CACHE)
    assert scales_in(tool.dequantize(output)).keys() == own.keys()


def activations_of(config, module):
    (group,) = (
        group
        for group in config["config_groups"].values()
        if any(re.match(target.removeprefix("re:"), module) for target in group["targets"])
    )
    return group["input_activations"]


@pytest.mark.parametrize("option", SCHEMES)
def test_an_excluded_weight_keeps_its_input_scale(tool, option):
    source = tool.quantize(TINY_LLAMA, calibration(tool), option, *STATIC, to="source")
    mixed = tool.quantize(source, "--exclude=*.0.mlp.up*")
    kept = {k: v for k, v in scales_in(source).items() if re.search(r"0\.mlp\.(up|gate)", k)}
    assert len(kept) == 2
    assert "dropped" not in str(read_report(mixed)["warnings"])
    assert_same_tensors(scales_in(mixed), kept)
    config = read_config(mixed)["quantization_config"]
    assert activations_of(config, f"{MLP}.gate_proj") == SCHEMES[option][1]
    assert activations_of(config, f"{MLP}.down_proj")["dynamic"] is True
    tool.run("verify", mixed)
    assert not scales_in(tool.dequantize(mixed))
    lacking = changed(tool, mixed, {min(kept): None})
    (error,) = tool.json("verify", lacking, status=CHECK_FAILED)["errors"]
    assert_mentions(str(error), "gate_proj", "input scale")


def test_an_excluded_weight_without_an_input_scale_stays_dynamic(tool):
    source = tool.quantize(TINY_LLAMA, to="source")
    mixed = tool.quantize(source, calibration(tool), *STATIC, *CACHE, "--exclude=*.mlp.*")
    assert_scales(mixed, NO_MLP, "input_scale", cache=True)
    config = read_config(mixed)["quantization_config"]
    assert activations_of(config, f"{MLP}.up_proj")["dynamic"] is True
    assert activations_of(config, f"{ATTENTION}.q_proj") == PER_TENSOR
    tool.run("verify", mixed)


@pytest.mark.parametrize("keeping", ["--exclude=*.mlp.*", "--recipe=*.mlp.*=keep"])
def test_a_layout_without_input_scales_drops_a_kept_weights_with_a_warning(tool, keeping):
    source = tool.quantize(TINY_LLAMA, calibration(tool), *STATIC, to="source")
    mixed = tool.quantize(source, "--layout=native", keeping)
    assert not scales_in(mixed)
    assert_mentions(str(read_report(mixed)["warnings"]), "dropped (6 such scales)")


def test_modelopts_input_scale_is_kept_as_its_reciprocal(tool):
    checkpoint = dialects.all_dialects()["modelopt-nvfp4"]
    source = checkpoint.write(tool.cwd / "model")
    (scale,) = scales_in(tool.quantize(source, "--exclude=*")).values()
    original = checkpoint.tensors[f"{dialects.MODULE}.input_scale"]
    assert np.array_equal(scale.values(), [1 / original.values().item()])


@pytest.mark.parametrize("value", [None, 0, -1, np.nan])
@pytest.mark.parametrize(
    "name", [f"{ATTENTION}.k_scale", f"{ATTENTION}.v_scale", f"{MLP}.up_proj.input_global_scale"]
)
def test_verify_finds_a_missing_or_unusable_scale(tool, name, value):
    output = tool.quantize(TINY_LLAMA, calibration(tool), "--format=nvfp4", *STATIC, *CACHE)
    broken = changed(tool, output, {name: None if value is None else Tensor.of("F32", [value])})
    (error,) = tool.json("verify", broken, status=CHECK_FAILED)["errors"]
    assert_mentions(str(error), name.rpartition(".")[0], "scale")


@pytest.mark.parametrize(
    ("options", "facts"),
    [
        ("--activations=static --scale=block", ["block", "--scale row"]),
        ("--activations=static --format=mxfp4", ["mxfp4", "nvfp4"]),
        ("--activations=static --format=e5m2", ["e5m2", "e4m3"]),
        ("--activations=static --layout=fp8", ["--layout compressed-tensors"]),
        ("--activations=static --for=comfyui", ["ComfyUI"]),
        ("--activations=static --container=safetensors", ["folder"]),
        ("--kv-cache=fp8 --layout=native", ["--layout compressed-tensors"]),
        ("--kv-cache=fp8 --format=e5m2", ["e4m3"]),
        ("--kv-cache=fp8 --exclude=*", ["stay wide"]),
        ("--kv-cache=int8", ["fp8"]),
    ],
)
def test_recipes_without_such_a_scheme_are_refused(tool, options, facts):
    command = "quantize", TINY_LLAMA, "-o", "out", calibration(tool), *options.split()
    assert_mentions(tool.refuse(*command, status=MISUSE), *facts)
    assert not (tool.cwd / "out").exists()


@pytest.mark.parametrize("option", [STATIC, CACHE])
def test_statistics_are_needed(tool, option):
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", *option, status=MISUSE)
    assert_mentions(message, option[0], "--calibration")


@pytest.mark.parametrize("value", [None, 0, -1, "large", 1e39, 1e-44])
@pytest.mark.parametrize(
    ("section", "name", "figure"),
    [
        ("layers", f"{ATTENTION}.o_proj.weight", "input_amax"),
        ("attention", ATTENTION, "key_amax"),
        ("attention", ATTENTION, "value_amax"),
    ],
)
def test_a_missing_or_unusable_figure_is_refused(tool, section, name, figure, value):
    statistics = statistics_for(DENSE)
    statistics[section][name][figure] = value
    if value is None:
        del statistics[section][name]
    options = calibration(tool, statistics), *STATIC, *CACHE
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", *options)
    assert_mentions(message, name, "fp8conv-calibrate")
    assert not (tool.cwd / "out").exists()


def test_experts_that_all_lack_statistics_are_refused(tool):
    options = calibration(tool, statistics_for(NO_MLP)), *STATIC
    message = tool.refuse("quantize", model_of(tool, NO_MLP | EXPERTS), "-o", "out", *options)
    assert_mentions(message, "experts", "--exclude")


def test_a_tower_has_no_cache_and_needs_statistics_only_if_it_is_quantized(tool):
    tower = "vision_tower.layers.0.self_attn.k_proj.weight"
    source = model_of(tool, DENSE | {tower: (128, 128)})
    options = calibration(tool), *STATIC, *CACHE
    output = tool.quantize(source, *options)
    assert_scales(output, DENSE, "input_scale", cache=True)
    tool.run("verify", output)
    assert tower in tool.refuse("quantize", source, "-o", "out", *options, "--include", tower)


@pytest.mark.parametrize("layer", ["model.layers.2", "mtp.layers.0"])
def test_an_mtp_layer_gets_no_scales_for_its_cache(tool, layer):
    source = model_of(tool, DENSE | {f"{layer}.self_attn.k_proj.weight": (128, 128)})
    output = tool.quantize(source, calibration(tool), *CACHE)
    assert_scales(output, DENSE, None, cache=True)
    tool.run("verify", output)


@pytest.mark.parametrize("projection", ["kv_b_proj", "q_proj"])
def test_attention_without_keys_of_its_own_is_refused(tool, projection):
    name = f"model.layers.1.other.self_attn.{projection}.weight"
    source = model_of(tool, DENSE | {name: (128, 128)})
    message = tool.refuse("quantize", source, "-o", "out", calibration(tool), *CACHE, status=MISUSE)
    assert_mentions(message, name, "k_proj")


def test_parts_that_were_made_with_other_statistics_are_made_again(tool):
    """The attention stays wide, so only its scales depend on the statistics."""
    attention = {name: shape for name, shape in DENSE.items() if "self_attn" in name}
    rest = {name: shape for name, shape in DENSE.items() if name not in attention}
    shards = [random_tensors(attention), random_tensors(rest)]
    source = write_folder(tool.cwd / "model", shards, SIZES.config())
    options = *CACHE, "--exclude=*self_attn*"
    stale = statistics_for(DENSE)
    stale["attention"][ATTENTION]["key_amax"] = 99
    for part in "1/2", "2/2":
        tool.quantize(source, calibration(tool, stale), *options, "--part", part)
    output = tool.quantize(source, calibration(tool), *options, "--resume")
    assert_scales(output, DENSE, None, cache=True)
