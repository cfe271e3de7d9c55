"""Mixes of recipes, as transformers and compressed-tensors load them."""

import pytest

from tests.interop.loading import assert_loads_as_dequantized
from tests.support.model_folder import weight_file_bytes
from tests.support.tool import read_report


def formats_in(output):
    return {row["format_out"] for row in read_report(output)["tensors"] if "format_out" in row}


@pytest.mark.parametrize(
    ("name", "recipes"),
    [
        ("llama", "*.mlp.*=nvfp4 *.down_proj*=mxfp4 *.o_proj*=keep"),
        ("llama", "*.k_proj*=mxfp8 *.mlp.*=e4m3,block"),
        ("qwen3-moe", "*.experts.*=nvfp4"),
        ("qwen3-moe-fused", "*.experts.*=nvfp4"),
        ("mixtral", "*.self_attn.*=nvfp4"),
    ],
)
def test_a_mix_loads(tool, tiny, name, recipes):
    options = (f"--recipe={recipe}" for recipe in recipes.split())
    output = tool.quantize(tiny(name), "--for=transformers", *options)
    assert len(formats_in(output)) > 1
    assert_loads_as_dequantized(tool, output)


def test_block_fp8_with_nvfp4_experts_loads(tool, tiny):
    source = tool.quantize(tiny("qwen3-moe"), "--layout=fp8", "--scale-type=bf16", to="source")
    output = tool.quantize(source, "--recipe=*.experts.*=nvfp4", "--for=transformers")
    assert formats_in(output) == {"e4m3", "nvfp4"}
    assert_loads_as_dequantized(tool, output)


@pytest.mark.parametrize("share", [0.45, 0.55, 0.8])
@pytest.mark.parametrize("name", ["llama", "qwen3-moe"])
def test_what_target_size_chooses_loads(tool, tiny, name, share):
    limit = int(share * weight_file_bytes(tiny(name)))
    output = tool.quantize(tiny(name), f"--target-size={limit}", "--for=transformers")
    assert weight_file_bytes(output) <= limit
    assert_loads_as_dequantized(tool, output)
