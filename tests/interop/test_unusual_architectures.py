"""Models whose modules transformers renames, ties or replaces as it loads them.

Each would load with wrong weights and no error if the checkpoint's own names were all it took.
"""

import pytest
import torch
import transformers as hf

from tests.interop.architectures import DECODER, ENCODER, EXPERTS, VOCABULARY, Architecture
from tests.interop.loading import (
    assert_loads_as_dequantized,
    assert_warned_with_cause,
    changed_weights,
    load,
    load_with_fp8_modules,
    warnings_about,
)
from tests.interop.recipes import FP8_ERROR

TEXT = ENCODER | {"vocab_size": VOCABULARY, "pad_token_id": 0}
VISION = {"depth": 1, "hidden_size": 128, "intermediate_size": 128, "out_hidden_size": 128}
MODELS = {
    "albert": Architecture("AlbertForMaskedLM", lambda: hf.AlbertConfig(**TEXT)),
    "electra": Architecture("ElectraForMaskedLM", lambda: hf.ElectraConfig(**TEXT)),
    "falcon": Architecture("FalconForCausalLM", lambda: hf.FalconConfig(**TEXT, multi_query=False)),
    "granite-moe": Architecture(
        "GraniteMoeForCausalLM", lambda: hf.GraniteMoeConfig(**TEXT, **EXPERTS)
    ),
    "llama4": Architecture(
        "Llama4ForCausalLM",
        lambda: hf.Llama4TextConfig(**DECODER, **EXPERTS, intermediate_size_mlp=256),
    ),
    "modernbert": Architecture("ModernBertForMaskedLM", lambda: hf.ModernBertConfig(**TEXT)),
    "phi-moe": Architecture("PhimoeForCausalLM", lambda: hf.PhimoeConfig(**DECODER, **EXPERTS)),
    "qwen3-vl-moe": Architecture(
        "Qwen3VLMoeForConditionalGeneration",
        lambda: hf.Qwen3VLMoeConfig(
            text_config=DECODER | EXPERTS | {"moe_intermediate_size": 256}, vision_config=VISION
        ),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_default_recipe(tool, name):
    source = MODELS[name].save(tool.cwd / name)
    output = tool.quantize(source)
    if name == "llama4":
        assert_warned_with_cause(tool, output)
    else:
        loaded = assert_loads_as_dequantized(tool, output)
        assert changed_weights(loaded, load(source).state_dict(), FP8_ERROR)


@pytest.mark.parametrize("name", MODELS)
def test_fp8_layout_on_a_gpu(tool, name):
    output = tool.quantize(MODELS[name].save(tool.cwd / name), "--layout", "fp8")
    if name == "falcon":
        assert warnings_about("transformers", output)
        with pytest.raises(AssertionError, match="unexpected_keys"):
            load_with_fp8_modules(output)
    else:
        assert any(t.dtype == torch.float8_e4m3fn for t in load_with_fp8_modules(output).values())
