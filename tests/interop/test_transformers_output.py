"""The layouts that transformers reads by itself, held to the weights that it arrives at."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from tests.interop.checkpoints import (
    assert_same_weights,
    projections,
    read_weights,
    write_variant,
)
from tests.interop.loading import assert_loads_as_dequantized, changed_weights, load
from tests.interop.recipes import FP4_ERROR, FP8_ERROR


def write_fp8(folder, source, scale_name="weight_scale_inv", **settings):
    """from_pretrained quantizes only on a GPU, so this calls the step that it would call."""
    config = transformers.FineGrainedFP8Config(modules_to_not_convert=["lm_head"], **settings)
    step, weights = Fp8Quantize(SimpleNamespace(quantization_config=config)), read_weights(source)
    weights |= step.convert({name: weights[name] for name in projections(weights)})
    renamed = {name.replace("weight_scale_inv", scale_name): t for name, t in weights.items()}
    return write_variant(folder, source, renamed, config.to_dict())


@pytest.mark.parametrize("name", ["llama", "qwen3-moe"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_block_size": (64, 32)},
        {"weight_block_size": None},
        {"scale_fmt": "ue8m0"},
        {"scale_name": "scale"},
    ],
    ids=["block", "small-block", "tensor", "e8m0-scales", "deepseek-spelling"],
)
def test_fp8_is_read(tool, tiny, name, settings):
    theirs = write_fp8(tool.cwd / "theirs", tiny(name), **settings)
    tool.run("verify", theirs)
    loaded = assert_loads_as_dequantized(tool, theirs)
    assert changed_weights(loaded, load(tiny(name)).state_dict(), FP8_ERROR)


def test_block_fp8_is_requantized_to_nvfp4(tool, tiny):
    theirs = write_fp8(tool.cwd / "theirs", tiny("llama"))
    loaded = assert_loads_as_dequantized(tool, tool.quantize(theirs, "--format", "nvfp4"))
    assert len(changed_weights(loaded, load(theirs).state_dict(), FP4_ERROR)) == 7


def test_block_fp8_keeps_its_values_in_compressed_tensors(tool, tiny):
    theirs = write_fp8(tool.cwd / "theirs", tiny("llama", torch.float32))
    ours = tool.quantize(theirs, "--layout", "compressed-tensors", "--scale", "block")
    assert_same_weights(assert_loads_as_dequantized(tool, ours), load(theirs).state_dict())


def test_gpt_oss_mxfp4_is_read(tool, tiny):
    """Any bytes are valid MXFP4, so random ones try every code in every position."""
    torch.manual_seed(0)
    weights = read_weights(tiny("gpt-oss"))
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = weights.pop(name).shape
        groups = (experts, rows, columns // 32)
        weights[name + "_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        weights[name + "_scales"] = torch.randint(116, 123, groups, dtype=torch.uint8)
    wide = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    config = {"quant_method": "mxfp4", "modules_to_not_convert": wide}
    theirs = write_variant(tool.cwd / "theirs", tiny("gpt-oss"), weights, config)
    tool.run("verify", theirs)
    assert_loads_as_dequantized(tool, theirs)
