"""Published models, converted with default options and run in transformers."""

import pytest
import torch
import transformers

from tests.interop import peers
from tests.interop.checkpoints import assert_same_values, read_weights, total_error
from tests.interop.loading import (
    assert_loads_as_dequantized,
    changed_weights,
    load,
    logits,
    warnings_about,
)
from tests.interop.recipes import FP8_ERROR, RECIPES
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, read_report

TEXT = (
    "The rain had stopped by morning, and the people of the village walked down to the river "
    "to see whether the old bridge was still standing."
)


@pytest.fixture(scope="module")
def original(published):
    return published(peers.SMOLLM, peers.FLAN_T5)


@pytest.fixture(scope="module")
def quantized(module_tool, original):
    return module_tool.quantize(original)


def coded_names(folder):
    return [name for name, t in read_weights(folder).items() if t.dtype == torch.float8_e4m3fn]


def decode_rows(folder):
    stored = read_weights(folder)
    return {n: stored[n].float() * stored[n + "_scale"].float() for n in coded_names(folder)}


def divergence(folder, original):
    """The mean KL divergence from the original's predictions, with the folder's own tokenizer."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    ours, theirs = (logits(load(path), tokens).log_softmax(-1) for path in (folder, original))
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


def test_loaded_weights_equal_codes_times_scales(tool, original, quantized):
    loaded = assert_loads_as_dequantized(tool, quantized)
    decoded = decode_rows(quantized)
    assert changed_weights(loaded, load(original).state_dict(), FP8_ERROR) == decoded.keys()
    assert len(decoded) > 100
    for name, values in decoded.items():
        assert_same_values(loaded[name], values.to(loaded[name].dtype), name)


def test_predictions_stay_close(original, quantized):
    assert divergence(quantized, original) < 0.05


def test_error_is_no_higher_than_llm_compressors(tool, original, quantized):
    rival = peers.compress(original, tool.cwd / "rival", "FP8_DYNAMIC")
    names, wide = coded_names(quantized), read_weights(original)
    assert sorted(names) == sorted(coded_names(rival))
    ours, theirs = (total_error(decode_rows(path), wide, names) for path in (quantized, rival))
    assert ours <= theirs
    assert_loads_as_dequantized(tool, rival)


def test_reported_errors_are_those_of_the_stored_bytes(original, quantized):
    decoded, wide = decode_rows(quantized), read_weights(original)
    reported = {entry["name"]: entry for entry in read_report(quantized)["tensors"]}
    for name in decoded:
        measured = total_error(decoded, wide, [name])
        assert reported[name]["rel_l2"] == pytest.approx(measured, rel=1e-5), name


@pytest.mark.parametrize("recipe", ["row", "block", "fp8"])
def test_flan_t5_still_translates(tool, published, recipe):
    """Its sizes are multiples of 128, so it also stands for the block recipes."""
    source = published(peers.FLAN_T5)
    output = tool.quantize(source, *RECIPES[recipe].options)
    assert not warnings_about("transformers", output)
    loaded = assert_loads_as_dequantized(tool, output)
    assert len(changed_weights(loaded, load(source).state_dict(), FP8_ERROR)) > 100
    assert divergence(output, source) < 0.05

    tokenizer = transformers.AutoTokenizer.from_pretrained(output)
    prompt = tokenizer("translate English to German: The house is small.", return_tensors="pt")
    model = load(output)
    logits(model)  # generate calls the encoder alone, which would not decompress the weights
    answer = model.generate(**prompt, max_new_tokens=10)[0]
    assert_mentions(tokenizer.decode(answer), "Haus", "klein")


def test_gpt2_is_refused_with_a_way_out(tool, published):
    source = published(peers.GPT2)
    assert_mentions(tool.refuse("quantize", source, "-o", "refused"), "Conv1D", "native")
    assert not (tool.cwd / "refused").exists()

    output = tool.quantize(source, "--layout", "native", "--include", "*.c_*.weight")
    restored = tool.dequantize(output)
    changed = changed_weights(read_weights(restored), read_weights(source), FP8_ERROR)
    assert len(changed) == 48
    assert divergence(restored, source) < 0.05


@pytest.mark.parametrize("recipe", RECIPES)
def test_sample_model_loads(tool, recipe):
    options, bound = RECIPES[recipe].options, RECIPES[recipe].error_bound
    loaded = assert_loads_as_dequantized(tool, tool.quantize(TINY_LLAMA, *options))
    assert len(changed_weights(loaded, load(TINY_LLAMA).state_dict(), bound)) == 14
