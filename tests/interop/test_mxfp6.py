"""MXFP6 in compressed-tensors, as that library and transformers decode it.

test_other_writers.py reads what the library writes.
"""

import json

import pytest
import torch
from compressed_tensors.compressors.mxfp6.base import MXFP6PackedCompressor
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme

from tests.interop.checkpoints import assert_same_values, read_weights
from tests.interop.loading import assert_loads_as_dequantized, assert_warned_with_cause

PACKED = "--format=mxfp6", "--layout=compressed-tensors"


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--search",
        "--recipe=*.mlp.*=nvfp4",
        "--recipe=*.mlp.*=nvfp4 --recipe=*.o_proj.*=e4m3",
    ],
)
def test_the_library_and_transformers_decode_as_dequantize_does(tool, tiny, options):
    output = tool.quantize(tiny("llama"), *PACKED, *options.split())
    section = json.loads((output / "config.json").read_text())["quantization_config"]
    groups = QuantizationConfig.model_validate(section).config_groups.values()
    (scheme,) = (group for group in groups if group.format == "mxfp6-pack-quantized")
    preset = preset_name_to_scheme("MXFP6A16", ["Linear"])
    for member in "num_bits", "type", "symmetric", "strategy", "group_size", "scale_dtype":
        assert getattr(scheme.weights, member) == getattr(preset.weights, member), member

    stored = read_weights(output)
    restored = read_weights(tool.dequantize(output, to="values"))
    for part in "qkv":
        name = f"model.layers.0.self_attn.{part}_proj"
        tensors = {key: stored[f"{name}.{key}"] for key in ("weight_packed", "weight_scale")}
        theirs = MXFP6PackedCompressor.decompress(tensors, scheme)["weight"]
        assert_same_values(theirs, restored[f"{name}.weight"], name)
    assert_loads_as_dequantized(tool, output)


def test_an_f16_model_draws_a_warning(tool, tiny):
    assert_warned_with_cause(tool, tool.quantize(tiny("llama", torch.float16), *PACKED))
