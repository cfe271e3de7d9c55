"""What llm-compressor writes is read as compressed-tensors reads it, and `--search` beats it."""

import pytest
import torch
import transformers
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform import QuIPModifier

from tests.interop import peers
from tests.interop.checkpoints import (
    assert_same_weights,
    projections,
    read_weights,
    total_error,
    trained_like,
    write_variant,
)
from tests.interop.loading import assert_loads_as_dequantized, changed_weights, load
from tests.interop.recipes import FP4_ERROR, RECIPES, SHARED_RECIPES
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions


def weight_error(tool, folder, source):
    """Decoded to f32, so that no rounding to bf16 blurs the comparison."""
    restored = tool.dequantize(folder, "--to", "f32", to=f"{folder.name}-f32")
    wide = read_weights(source)
    return total_error(read_weights(restored), wide, projections(wide))


def save_with_modifiers(source, output, *modifiers):
    """llm-compressor's other way in, which goes through a loaded model."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    oneshot(model=model, recipe=list(modifiers), pipeline="datafree")
    model.save_pretrained(output, save_compressed=True)
    return output


@pytest.mark.parametrize("recipe", SHARED_RECIPES)
def test_its_output_is_read_as_transformers_reads_it(tool, recipe):
    theirs = peers.compress(TINY_LLAMA, tool.cwd / "theirs", RECIPES[recipe].scheme)
    tool.run("verify", theirs)
    loaded = assert_loads_as_dequantized(tool, theirs)
    assert len(changed_weights(loaded, load(TINY_LLAMA).state_dict(), FP4_ERROR)) == 14


@pytest.mark.parametrize("recipe", ["row", "mxfp4"])
def test_its_experts_are_read_as_transformers_reads_them(tool, tiny, recipe):
    theirs = peers.compress(tiny("mixtral"), tool.cwd / "theirs", RECIPES[recipe].scheme)
    tool.run("verify", theirs)
    assert_loads_as_dequantized(tool, theirs)


def test_mixed_formats_are_read(tool, tiny):
    attention = QuantizationModifier(targets="re:.*self_attn.*_proj", scheme="FP8_DYNAMIC")
    mlp = QuantizationModifier(targets="re:.*mlp.*_proj", scheme="NVFP4A16")
    theirs = save_with_modifiers(tiny("llama"), tool.cwd / "theirs", attention, mlp)
    assert {torch.uint8, torch.float8_e4m3fn} < {t.dtype for t in read_weights(theirs).values()}
    tool.run("verify", theirs)
    assert_loads_as_dequantized(tool, theirs)


def test_rotated_weights_are_refused(tool, tiny):
    rotation = QuIPModifier(targets="Linear", ignore="lm_head", transform_type="hadamard")
    rounding = QuantizationModifier(targets="Linear", ignore=["lm_head"], scheme="FP8_DYNAMIC")
    theirs = save_with_modifiers(tiny("llama"), tool.cwd / "theirs", rotation, rounding)
    assert_mentions(tool.refuse("dequantize", theirs, "-o", "out"), "rotated")


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "W8A8"])
def test_integer_weights_are_read(tool, tiny, scheme):
    rounding = QuantizationModifier(targets="Linear", ignore=["lm_head"], scheme=scheme)
    theirs = save_with_modifiers(tiny("llama"), tool.cwd / "theirs", rounding)
    tool.run("verify", theirs)
    assert_loads_as_dequantized(tool, theirs)


@pytest.mark.parametrize("recipe", ["mxfp8", "mxfp4"])
def test_mx_bytes_are_the_same(tool, recipe):
    """With powers of two for scales, nothing is left in which the two could differ."""
    ours = tool.quantize(TINY_LLAMA, *RECIPES[recipe].options)
    theirs = peers.compress(TINY_LLAMA, tool.cwd / "theirs", RECIPES[recipe].scheme)
    assert_same_weights(read_weights(ours), read_weights(theirs))


class TestSearch:
    @pytest.fixture
    def generated(self, tool, tiny):
        """One attention and one MLP matrix with the row length and the tails of the benchmark's."""
        names = ["model.layers.0.self_attn.o_proj.weight", "model.layers.0.mlp.down_proj.weight"]
        weights = {name: trained_like(256, 4096, seed=seed) for seed, name in enumerate(names)}
        return write_variant(tool.cwd / "generated", tiny("llama"), weights)

    @pytest.fixture
    def real(self, tool, tiny, published):
        """Three of its layers: first, middle and last."""
        weights = read_weights(published(peers.SMOLLM))
        names = [name for name in projections(weights) if name.split(".")[2] in ("0", "15", "29")]
        return write_variant(tool.cwd / "real", tiny("llama"), {n: weights[n] for n in names})

    @pytest.mark.parametrize(
        ("options", "gain"),
        [((), 0.03), (("--scale", "group:128"), 0.14), (("--format", "nvfp4"), 0.10)],
        ids=["row", "group", "nvfp4"],
    )
    def test_gain_over_plain_scales(self, tool, generated, options, gain):
        plain = weight_error(tool, tool.quantize(generated, *options, to="plain"), generated)
        searched = weight_error(tool, tool.quantize(generated, *options, "--search"), generated)
        assert searched <= (1 - gain) * plain

    @pytest.mark.parametrize("recipe", SHARED_RECIPES)
    @pytest.mark.parametrize("weights", ["generated", "real"])
    def test_error_is_below_llm_compressors(self, tool, request, weights, recipe):
        source = request.getfixturevalue(weights)
        ours = tool.quantize(source, "--search", *RECIPES[recipe].options)
        theirs = peers.compress(source, tool.cwd / "theirs", RECIPES[recipe].scheme)
        our_error, their_error = (weight_error(tool, path, source) for path in (ours, theirs))
        # MXFP8's plain scale never clips, and another power of two gives the same mantissas.
        assert our_error <= their_error if recipe == "mxfp8" else our_error < their_error

    @pytest.mark.parametrize("recipe", RECIPES)
    def test_searched_scales_load(self, tool, recipe):
        output = tool.quantize(TINY_LLAMA, "--search", *RECIPES[recipe].options)
        assert_loads_as_dequantized(tool, output)
        tool.run("verify", output)
