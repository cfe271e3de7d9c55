"""Mixes of recipes, as transformers and compressed-tensors load them."""

import pytest
import transformers as hf

from tests.interop.architectures import DECODER, Architecture
from tests.interop.loading import assert_loads_as_dequantized, assert_warned_with_cause
from tests.support.model_folder import weight_file_bytes
from tests.support.tool import read_report


@pytest.fixture(scope="module")
def shared_experts(tmp_path_factory):
    """A dense layer, and two with routed and shared experts."""
    sizes = DECODER | {"num_hidden_layers": 3, "moe_intermediate_size": 128}
    config = hf.Glm4MoeConfig(**sizes, n_routed_experts=4, num_experts_per_tok=2)
    return Architecture("Glm4MoeForCausalLM", lambda: config).save(tmp_path_factory.mktemp("glm"))


def formats_in(output):
    return {row["format_out"] for row in read_report(output)["tensors"] if "format_out" in row}


@pytest.mark.parametrize(
    ("name", "recipes"),
    [
        ("llama", "*.mlp.*=nvfp4 *.down_proj*=mxfp4 *.o_proj*=keep"),
        ("llama", "*.mlp.*=nvfp4 *.o_proj*=mxfp6"),
        ("llama", "*.k_proj*=mxfp8 *.mlp.*=e4m3,block"),
        ("qwen3-moe", "*.experts.*=mxfp4"),
        ("qwen3-moe-fused", "*.experts.*=mxfp4"),
        ("mixtral", "*.self_attn.*=nvfp4"),
    ],
)
def test_a_mix_loads(tool, tiny, name, recipes):
    options = (f"--recipe={recipe}" for recipe in recipes.split())
    output = tool.quantize(tiny(name), "--for=transformers", *options)
    assert len(formats_in(output)) > 1
    assert_loads_as_dequantized(tool, output)


def test_block_fp8_with_4_bit_experts_loads(tool, shared_experts):
    source = tool.quantize(shared_experts, "--layout=fp8", "--scale-type=bf16", to="source")
    output = tool.quantize(source, "--recipe=*.experts.*=mxfp4", "--for=transformers")
    assert formats_in(output) == {"e4m3", "mxfp4"}
    assert_loads_as_dequantized(tool, output)


@pytest.mark.parametrize("recipe", ["*.experts.*=nvfp4", "*.1.mlp.experts.*=mxfp4"])
def test_what_transformers_misreads_draws_a_warning(tool, shared_experts, recipe):
    assert_warned_with_cause(tool, tool.quantize(shared_experts, f"--recipe={recipe}"))


@pytest.mark.parametrize("share", [0.5, 0.6, 0.8])
@pytest.mark.parametrize("has_experts", [False, True])
def test_what_target_size_chooses_loads(tool, tiny, shared_experts, has_experts, share):
    model = shared_experts if has_experts else tiny("llama")
    limit = int(share * weight_file_bytes(model))
    output = tool.quantize(model, f"--target-size={limit}", "--for=transformers")
    assert weight_file_bytes(output) <= limit
    assert_loads_as_dequantized(tool, output)
