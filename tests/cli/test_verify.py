"""verify passes sound checkpoints, whoever wrote them, and finds each planted fault."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support import dialects
from tests.support.dialects import all_dialects
from tests.support.model_folder import (
    INDEX,
    read_config,
    read_folder,
    shard_name,
    write_folder,
    write_json,
)
from tests.support.oracle import COMFYUI_RECIPES, INTEGER_RECIPES, PRESET_RECIPES, RECIPES, Recipe
from tests.support.report import assert_follows_schema
from tests.support.samples import awkward_weight
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import CHECK_FAILED, assert_mentions

DIALECTS = all_dialects()
MODULE, PARTNER = "model.layers.1.self_attn.o_proj", "model.layers.0.mlp.up_proj"
WEIGHT, SCALE = f"{MODULE}.weight", f"{MODULE}.weight_scale"


@pytest.mark.parametrize("name", DIALECTS)
def test_passes_other_writers(tool, name):
    assert tool.json("verify", DIALECTS[name].write(tool.cwd / "model"))["errors"] == []


@pytest.mark.parametrize(
    "recipe", RECIPES[:5] + PRESET_RECIPES + COMFYUI_RECIPES + INTEGER_RECIPES, ids=str
)
def test_passes_our_own(tool, recipe):
    tool.run("verify", tool.quantize(TINY_LLAMA, *recipe.options))
    source = tool.write({"odd.weight": awkward_weight("BF16")})
    tool.run("verify", tool.quantize(source, *recipe.options))


def test_passes_a_wide_model(tool):
    assert tool.json("verify", TINY_LLAMA)["status"] == "ok"
    assert not list(tool.cwd.iterdir())


def findings(tool, model):
    report = tool.json("verify", model, status=CHECK_FAILED)
    assert_follows_schema(report)
    assert report["status"] == "failed"
    return [" ".join(error.values()) for error in report["errors"]]


def assert_found(found, *facts):
    lowered = [str(fact).lower() for fact in facts]
    assert any(all(fact in line.lower() for fact in lowered) for line in found), (facts, found)


def planted(tool, recipe, *faults):
    """Our own output as another tool would have written it, after each fault has changed it."""
    sound = tool.quantize(TINY_LLAMA, *recipe.options)
    tensors, config = read_folder(sound), read_config(sound)
    for fault in faults:
        fault(tensors, config["quantization_config"])
    items = list(tensors.items())
    return write_folder(tool.cwd / "planted", [dict(items[::2]), dict(items[1::2])], config)


def poke(name, value):
    def fault(tensors, _):
        stored = tensors[name].stored.copy()
        stored.flat[-1] = value
        tensors[name] = Tensor(tensors[name].dtype, stored)

    return fault


def put(name, tensor):
    return lambda tensors, _: tensors.update({name: tensor})


def remove(name):
    return lambda tensors, _: tensors.pop(name)


def ignore(module):
    return lambda _, config: config["ignore"].append(module)


def widen(module):
    def fault(tensors, _):
        del tensors[f"{module}.weight_scale"]
        tensors[f"{module}.weight"] = Tensor.of("BF16", tensors[f"{module}.weight"].values())

    return fault


def declare(**settings):
    return lambda _, config: next(iter(config["config_groups"].values()))["weights"].update(
        settings
    )


ROW, BLOCK, NVFP4, MXFP4 = (
    Recipe(),
    Recipe("fp8", "block"),
    Recipe(format="nvfp4"),
    Recipe(format="mxfp4"),
)
FAULTS = {
    "nan-code": (ROW, [poke(WEIGHT, 0xFF)], [WEIGHT, "nan"]),
    "zero-scale": (ROW, [poke(SCALE, 0)], [MODULE, "scale", "zero"]),
    "negative-scale": (BLOCK, [poke(f"{SCALE}_inv", -1)], [MODULE, "scale"]),
    "infinite-scale": (BLOCK, [poke(f"{SCALE}_inv", np.inf)], [MODULE, "scale"]),
    "nan-scale": (BLOCK, [poke(f"{SCALE}_inv", np.nan)], [MODULE, "scale"]),
    "nan-e8m0-scale": (MXFP4, [poke(SCALE, 0xFF)], [MODULE, "scale"]),
    "nan-e4m3-scale": (NVFP4, [poke(SCALE, 0x7F)], [MODULE, "scale"]),
    "zero-global-scale": (NVFP4, [poke(f"{WEIGHT}_global_scale", 0)], [MODULE, "scale"]),
    "nan-in-a-wide-tensor": (ROW, [poke("model.norm.weight", 0x7FC0)], ["model.norm", "nan"]),
    "missing-scale": (ROW, [remove(SCALE)], [MODULE, "scale"]),
    "missing-global-scale": (NVFP4, [remove(f"{WEIGHT}_global_scale")], [MODULE, "scale"]),
    "orphan-scale": (ROW, [remove(WEIGHT)], [SCALE]),
    "scale-of-a-wide-weight": (
        ROW,
        [put("lm_head.weight_scale", Tensor.of("F32", [1]))],
        ["lm_head"],
    ),
    "misshapen-scale": (ROW, [put(SCALE, Tensor.of("BF16", np.ones((127, 1))))], [MODULE, "127"]),
    "quantized-but-ignored": (ROW, [ignore(MODULE)], [MODULE, "ignore"]),
    "quantized-but-ignored-by-regex": (ROW, [ignore(r"re:.*1\.self_attn\.o_")], [MODULE, "ignore"]),
    "wide-but-not-ignored": (ROW, [widen(MODULE)], [MODULE, "ignore"]),
    "another-strategy": (ROW, [declare(strategy="tensor")], [MODULE, "config"]),
    "another-width": (ROW, [declare(num_bits=4)], [MODULE, "config"]),
    "another-block-size": (BLOCK, [lambda _, c: c.update(weight_block_size=[64, 64])], [MODULE]),
    "partner-left-wide": (ROW, [widen(PARTNER), ignore(PARTNER)], ["up_proj", "gate_proj"]),
    "partner-with-its-own-scale": (
        NVFP4,
        [poke(f"{PARTNER}.weight_global_scale", 5)],
        ["up_proj", "gate_proj", "scale"],
    ),
}


def test_planting_nothing_passes(tool):
    tool.run("verify", planted(tool, NVFP4))


@pytest.mark.parametrize("name", FAULTS)
def test_faults_in_tensors_and_config(tool, name):
    recipe, faults, facts = FAULTS[name]
    assert_found(findings(tool, planted(tool, recipe, *faults)), *facts)


def test_quantized_tensors_without_a_config(tool):
    model = planted(tool, ROW)
    shutil.copy(TINY_LLAMA / "config.json", model)
    assert_found(findings(tool, model), "quantization_config")


def test_every_finding_is_listed(tool):
    others = [f"model.layers.0.{part}_proj.weight" for part in ("mlp.down", "self_attn.o")]
    faults = [poke(WEIGHT, 0x7F), remove(f"{others[0]}_scale"), poke(f"{others[1]}_scale", 0)]
    model = planted(tool, ROW, *faults)
    result = tool.run("verify", model, status=CHECK_FAILED)
    assert_mentions(result.stdout, WEIGHT, *others)


@pytest.mark.parametrize("fault", ["unlisted", "absent", "misplaced"])
def test_an_index_that_disagrees_with_the_shards(tool, fault):
    model = shutil.copytree(TINY_LLAMA, tool.cwd / "model")
    index, name = json.loads((model / INDEX).read_text()), "ghost" if fault == "absent" else WEIGHT
    index["weight_map"][name] = shard_name(1, 3)
    if fault == "unlisted":
        del index["weight_map"][name]
    write_json(model / INDEX, index)
    assert_found(findings(tool, model), name, "index")


def test_several_damaged_shards(tool):
    model = shutil.copytree(TINY_LLAMA, tool.cwd / "model")
    first, second, third = (model / shard_name(number, 3) for number in (1, 2, 3))
    first.write_bytes(first.read_bytes()[:-1])
    second.write_bytes(second.read_bytes().replace(b'"BF16"', b'"BF17"', 1))
    third.unlink()
    found = findings(tool, model)
    for shard in first, second, third:
        assert_found(found, shard.name)


def under_config(tensors_of, config_of, **changes):
    return replace(DIALECTS[tensors_of], metadata={}, config=DIALECTS[config_of].config | changes)


def with_group(name, **changes):
    group = DIALECTS[name].config["config_groups"]["group_0"] | changes
    return dialects.with_ct_config(DIALECTS[name], group)


def with_wide_layer(checkpoint):
    return replace(checkpoint, tensors=checkpoint.tensors | {WEIGHT: Tensor.of("BF16", [[1, 2]])})


def with_cache_scale(name, value):
    scale = {f"model.layers.0.self_attn.{name}": Tensor.of("F32", value)}
    return replace(DIALECTS["autofp8"], tensors=DIALECTS["autofp8"].tensors | scale)


def with_first_scale(name, code):
    def change(scales):
        stored = scales.stored.copy()
        stored.flat[0] = code
        return Tensor(scales.dtype, stored)

    return DIALECTS[name].changed(".weight_scale", change)


def with_exclusions(*modules):
    settings = {"quant_algo": "FP8", "exclude_modules": list(modules)}
    sidecar = DIALECTS["modelopt-fp8-sidecar"].sidecar | {"quantization": settings}
    return with_wide_layer(replace(DIALECTS["modelopt-fp8-sidecar"], sidecar=sidecar))


STATIC = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
FOREIGN = dialects.MODULE
FOREIGN_FAULTS = {
    "ct-config-over-fp8-names": (under_config("fp8-block-F32", "ct-block"), [FOREIGN, "named"]),
    "fp8-config-over-ct-names": (under_config("ct-block", "fp8-block-F32"), [FOREIGN, "named"]),
    "ct-config-over-comfyui-names": (under_config("comfy-nvfp4", "ct-nvfp4"), [FOREIGN, "named"]),
    "modelopt-fp8-over-nvfp4": (
        under_config("modelopt-nvfp4", "modelopt-fp8"),
        [FOREIGN, "config"],
    ),
    "modelopt-nvfp4-over-fp8": (
        under_config("modelopt-fp8", "modelopt-nvfp4"),
        [FOREIGN, "config"],
    ),
    "modelopt-wide-layer": (with_wide_layer(DIALECTS["modelopt-fp8"]), [MODULE, "ignore"]),
    "modelopt-sidecar-wide-layer": (with_exclusions("model.layers.2.*"), [MODULE, "ignore"]),
    "ct-static-without-input-scale": (
        with_group("ct-tensor", input_activations=STATIC),
        [FOREIGN, "input scale"],
    ),
    "fp8-static-without-input-scale": (
        DIALECTS["autofp8"].changed("input_scale", lambda _: None),
        [FOREIGN, "input scale"],
    ),
    "not-targeted": (with_group("ct-channel", targets=["re:.*attn.*"]), [FOREIGN, "targets"]),
    "unpacked-format-over-nvfp4": (
        with_group("ct-nvfp4", format="float-quantized"),
        [FOREIGN, "format"],
    ),
    "negative-tiled-scale": (with_first_scale("comfy-nvfp4", 0xB8), [FOREIGN, "negative"]),
    "zero-input-scale": (
        DIALECTS["modelopt-fp8"].changed("input_scale", lambda _: Tensor.of("F32", 0)),
        ["input_scale", "zero"],
    ),
    "zero-k-scale": (with_cache_scale("k_scale", 0), ["k_scale", "zero"]),
    "negative-v-scale": (with_cache_scale("v_scale", -1), ["v_scale", "negative"]),
    "comfyui-unlisted-layer": (
        dialects.merged(DIALECTS["comfy-fp8"], dialects.fp8_layer("tensor", module=MODULE)),
        [MODULE, "ComfyUI", "list"],
    ),
}
SOUND_VARIANTS = {
    "modelopt-ignored-by-glob": with_wide_layer(
        under_config("modelopt-fp8", "modelopt-fp8", ignore=["model.layers.1.self_attn*"])
    ),
    "modelopt-sidecar-excluded": with_exclusions(MODULE),
    "modelopt-sidecar-excluded-by-glob": with_exclusions("*.layers.1.*"),
    "ct-static-with-input-scale": replace(
        DIALECTS["autofp8"], config=with_group("ct-tensor", input_activations=STATIC).config
    ),
    "targeted-by-regex": with_group("ct-channel", targets=["re:.*mlp.*"]),
    "targeted-by-name": with_group("ct-channel", targets=[FOREIGN]),
    "zero-tiled-scale": with_first_scale("comfy-nvfp4", 0),
    "positive-k-scale": with_cache_scale("k_scale", 0.5),
}


@pytest.mark.parametrize("name", FOREIGN_FAULTS)
def test_faults_of_other_writers(tool, name):
    checkpoint, facts = FOREIGN_FAULTS[name]
    assert_found(findings(tool, checkpoint.write(tool.cwd / "model")), *facts)


@pytest.mark.parametrize("name", SOUND_VARIANTS)
def test_passes_what_only_resembles_a_fault(tool, name):
    assert tool.json("verify", SOUND_VARIANTS[name].write(tool.cwd / "model"))["errors"] == []
