"""Each architecture in each recipe loads with the right weights, or the user is told why not."""

import re

import pytest
import torch
import transformers

from tests.interop.architectures import DECODER, Architecture
from tests.interop.loading import (
    assert_loads_as_dequantized,
    assert_warned_with_cause,
    changed_weights,
    load,
    load_with_fp8_modules,
    warnings_about,
)
from tests.interop.recipes import FP8_ERROR, RECIPES
from tests.support.tool import assert_mentions, read_report

# By their names in the loaded model: the weights that must change, and no others may.
ATTENTION = r"self_attn\.[qkvo]_proj\.weight"
DENSE = rf"model\.layers\..*({ATTENTION}|mlp\.(gate|up|down)_proj\.weight)"
MOE = rf".*({ATTENTION}|experts\.(gate_up|down)_proj)"
QUANTIZED = {
    "llama": DENSE,
    "llama-tied": DENSE,
    "qwen3-moe": MOE,
    "qwen3-moe-fused": MOE,
    "mixtral": MOE,
    "gemma3": r"model\.language_model\..*_proj\.weight",
    "t5": r".*(Attention\.[qkvo]|DenseReluDense\.wi_[01])\.weight",
    "bert": r"bert\.encoder\..*(query|key|value|dense)\.weight",
    "gpt-oss": rf".*{ATTENTION}",
}
# transformers holds this one in f32, which some layouts survive.
OPTIONAL = r".*DenseReluDense\.wo\.weight"

# What transformers refuses or misreads: see docs/engines.md.
DEFECTS = [
    *(
        (name, recipe)
        for name in ("qwen3-moe", "qwen3-moe-fused", "mixtral")
        for recipe in ("block", "group", "mxfp8", "nvfp4")
    ),
    ("t5", "mxfp4"),
    ("t5", "nvfp4"),
]
SOUND = [(name, r) for name in QUANTIZED for r in RECIPES if (name, r) not in DEFECTS]


def assert_right_weights_changed(loaded, source, name, bound):
    original = load(source).state_dict()
    changed = changed_weights(loaded, original, bound)
    assert {key for key in changed if not re.fullmatch(OPTIONAL, key)} == {
        key for key in original if re.fullmatch(QUANTIZED[name], key)
    }


@pytest.mark.parametrize(("name", "recipe"), SOUND)
def test_loads_with_the_right_weights(tool, tiny, name, recipe):
    output = tool.quantize(tiny(name), *RECIPES[recipe].options)
    loaded = assert_loads_as_dequantized(tool, output)
    assert_right_weights_changed(loaded, tiny(name), name, RECIPES[recipe].error_bound)
    tool.run("verify", output)
    if recipe != "group":  # whose warning about vLLM may say that transformers loads it
        assert not warnings_about("transformers", output)


@pytest.mark.parametrize(("name", "recipe"), DEFECTS)
def test_loader_defect_draws_a_warning(tool, tiny, name, recipe):
    output = tool.quantize(tiny(name), *RECIPES[recipe].options)
    restored = assert_warned_with_cause(tool, output)
    assert_right_weights_changed(restored, tiny(name), name, RECIPES[recipe].error_bound)


@pytest.mark.parametrize("recipe", RECIPES)
def test_conv1d_model_is_refused(tool, tiny, recipe):
    message = tool.refuse("quantize", tiny("gpt2"), "-o", "out", *RECIPES[recipe].options)
    assert_mentions(message, "Conv1D", "native")


@pytest.mark.parametrize("name", QUANTIZED)
def test_fp8_layout_fits_the_modules_used_on_a_gpu(tool, tiny, name):
    state = load_with_fp8_modules(tool.quantize(tiny(name), "--layout", "fp8"))
    coded = {key for key, tensor in state.items() if tensor.dtype == torch.float8_e4m3fn}
    assert coded == {key for key in state if re.fullmatch(QUANTIZED[name], key)}


@pytest.mark.parametrize("recipe", ["row", "fp8"])
@pytest.mark.parametrize(
    ("name", "pattern", "left_wide"),
    [
        ("llama", "*.k_proj.weight", r".*\.[qkv]_proj\.weight"),
        ("gemma3", "*.down_proj.weight", r".*\.down_proj\.weight"),
        ("qwen3-moe", "*.experts.1.up_proj.weight", r".*\.experts\..*"),
        ("mixtral", "*.experts.*", r".*\.experts\..*"),
    ],
)
def test_excluded_weights_load_untouched(tool, tiny, recipe, name, pattern, left_wide):
    output = tool.quantize(tiny(name), "--exclude", pattern, *RECIPES[recipe].options)
    loaded = assert_loads_as_dequantized(tool, output)
    expected = {key for key in loaded if re.fullmatch(QUANTIZED[name], key)}
    expected -= {key for key in loaded if re.fullmatch(left_wide, key)}
    assert changed_weights(loaded, load(tiny(name)).state_dict(), FP8_ERROR) == expected


def test_wide_experts_among_packed_weights_draw_a_warning(tool, tiny):
    output = tool.quantize(tiny("mixtral"), "--format", "mxfp4", "--exclude", "*.experts.*")
    assert_warned_with_cause(tool, output)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("llama", "*.embed_tokens.weight"), ("mixtral", "*.gate.weight"), ("gpt2", "*.c_*.weight")],
)
def test_including_what_is_not_linear_draws_a_warning(tool, tiny, name, pattern):
    assert_warned_with_cause(tool, tool.quantize(tiny(name), "--include", pattern))


def test_included_head_loads(tool, tiny):
    output = tool.quantize(tiny("llama"), "--include", "lm_head.weight")
    loaded = assert_loads_as_dequantized(tool, output)
    assert "lm_head.weight" in changed_weights(loaded, load(tiny("llama")).state_dict(), FP8_ERROR)


def test_bert_loads_without_its_heads(tool, tiny):
    """The bare model's modules lack the prefix that the file has."""
    model, found = transformers.BertModel.from_pretrained(
        tool.quantize(tiny("bert")), output_loading_info=True
    )
    assert not found["missing_keys"]
    assert model(torch.arange(8)[None]).pooler_output.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
class TestOtherWeightTypes:
    @pytest.mark.parametrize("recipe", ["row", "tensor", "block", "group", "fp8"])
    def test_loads(self, tool, tiny, dtype, recipe):
        source = tiny("llama", dtype)
        loaded = assert_loads_as_dequantized(tool, tool.quantize(source, *RECIPES[recipe].options))
        assert_right_weights_changed(loaded, source, "llama", FP8_ERROR)

    @pytest.mark.parametrize("recipe", ["mxfp8", "mxfp4", "nvfp4"])
    def test_formats_that_load_as_bf16_draw_a_warning(self, tool, tiny, dtype, recipe):
        output = tool.quantize(tiny("llama", dtype), *RECIPES[recipe].options)
        assert_warned_with_cause(tool, output)


@pytest.mark.parametrize("hidden_size", [192, 320])
class TestSizesThatBlocksDoNotDivide:
    @pytest.fixture
    def source(self, tmp_path, hidden_size):
        config = transformers.LlamaConfig(**DECODER | {"hidden_size": hidden_size})
        return Architecture("LlamaForCausalLM", lambda: config).save(tmp_path / "ragged")

    @pytest.mark.parametrize("scale", ["block", "group:128"])
    def test_compressed_tensors_loads(self, tool, source, scale):
        loaded = assert_loads_as_dequantized(tool, tool.quantize(source, "--scale", scale))
        assert changed_weights(loaded, load(source).state_dict(), FP8_ERROR)

    def test_fp8_layout_draws_a_warning(self, tool, source):
        assert_warned_with_cause(tool, tool.quantize(source, "--layout", "fp8"))


@pytest.mark.parametrize("layout", ["native", "comfyui"])
def test_transformers_refuses_other_layouts(tool, tiny, layout):
    """With no quantization_config it would cast the codes and leave the scales unused."""
    output = tool.quantize(tiny("llama"), "--layout", layout)
    assert read_report(output)["warnings"]
    with pytest.raises(ValueError, match="quant_method"):
        load(output)
    assert_right_weights_changed(
        load(tool.dequantize(output)).state_dict(), tiny("llama"), "llama", FP8_ERROR
    )


def test_group_scales_draw_a_warning_about_vllm(tool, tiny):
    result = tool.run("quantize", tiny("llama"), "-o", "out", *RECIPES["group"].options)
    assert_mentions(result.stderr, "vLLM", "--scale")
    assert warnings_about("vLLM", tool.cwd / "out")
