"""Checkpoints that NVIDIA ModelOpt exports, held to the values of its own decoders."""

import copy

import modelopt.torch.quantization as mtq
import pytest
import torch
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor

from tests.interop.checkpoints import (
    assert_same_values,
    assert_same_weights,
    projections,
    read_weights,
    write_variant,
)
from tests.interop.loading import TOKENS, assert_loads_as_dequantized, changed_weights, load
from tests.interop.recipes import FP4_ERROR
from tests.support.tool import assert_mentions

# For each configuration: the decoder, and its arguments from a weight's scale and second scale.
NVFP4 = NVFP4QTensor, lambda s, s2: {"scale": s, "double_scale": s2, "block_sizes": {-1: 16}}
DECODERS = {
    "FP8_DEFAULT_CFG": (FP8QTensor, lambda s, _: {"scale": s}),
    "FP8_PER_CHANNEL_PER_TOKEN_CFG": (FP8QTensor, lambda s, _: {"scale": s[:, None]}),
    "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG": (
        FP8QTensor,
        lambda s, _: {
            "scale": s.reshape(s.shape[::2] or (1, 1)),
            "block_sizes": {-1: 128, -2: 128},
        },
    ),
    "MXFP8_DEFAULT_CFG": (MXFP8QTensor, lambda s, _: {"scale": s}),
    "NVFP4_DEFAULT_CFG": NVFP4,
    "W4A16_NVFP4_CFG": NVFP4,
}


def export(source, output, configuration):
    model = load(source)
    mtq.quantize(model, copy.deepcopy(getattr(mtq, configuration)), lambda m: m(TOKENS))
    export_hf_checkpoint(model, export_dir=output)
    return output


def decode(exported, source, configuration):
    decoder, arguments = DECODERS[configuration]
    stored, weights = read_weights(exported), read_weights(source)
    for name in projections(weights):
        scales = arguments(stored[name + "_scale"], stored.get(name + "_scale_2"))
        coded = decoder(weights[name].shape, torch.float32, stored[name])
        weights[name] = coded.dequantize(torch.float32, **scales)
    return weights


@pytest.mark.parametrize("configuration", DECODERS)
def test_export_is_read(tool, tiny, configuration):
    theirs = export(tiny("llama"), tool.cwd / "theirs", configuration)
    tool.run("verify", theirs)
    restored = tool.dequantize(theirs, "--to", "f32")
    assert_same_weights(read_weights(restored), decode(theirs, tiny("llama"), configuration))
    assert not (restored / "hf_quant_config.json").exists()
    original = load(tiny("llama"), dtype=torch.float32).state_dict()
    loaded = load(restored, dtype=torch.float32).state_dict()
    assert len(changed_weights(loaded, original, FP4_ERROR)) == 7


@pytest.mark.parametrize(
    ("configuration", "options", "codes_suffix"),
    [
        ("NVFP4_DEFAULT_CFG", ("--format", "nvfp4"), "_packed"),
        ("MXFP8_DEFAULT_CFG", ("--format", "mxfp8"), ""),
        ("FP8_DEFAULT_CFG", ("--scale", "tensor", "--scale-type", "f32"), ""),
    ],
    ids=["nvfp4", "mxfp8", "fp8"],
)
def test_export_keeps_its_codes_in_compressed_tensors(
    tool, tiny, configuration, options, codes_suffix
):
    """transformers has no loader for the export itself."""
    source = tiny("llama", torch.float32 if "--scale" in options else torch.bfloat16)
    theirs = export(source, tool.cwd / "theirs", configuration)
    ours = tool.quantize(theirs, *options)
    before, after = read_weights(theirs), read_weights(ours)
    for name in projections(before):
        assert_same_values(after[name + codes_suffix], before[name], name)
    assert not (ours / "hf_quant_config.json").exists()
    loaded = assert_loads_as_dequantized(tool, ours)
    # Within one rounding to bf16, since NVFP4's second scale becomes its reciprocal.
    decoded = {
        name: t.to(loaded[name].dtype) for name, t in decode(theirs, source, configuration).items()
    }
    torch.testing.assert_close(loaded, decoded, rtol=2**-7, atol=0)


def test_smoothed_weights_are_refused(tool, tiny):
    """AWQ calibrates only on a GPU, so its one extra tensor is added to a plain export."""
    theirs = export(tiny("llama"), tool.cwd / "theirs", "NVFP4_DEFAULT_CFG")
    factors = {"model.layers.0.mlp.down_proj.pre_quant_scale": torch.full((256,), 2.0)}
    smoothed = write_variant(tool.cwd / "smoothed", theirs, read_weights(theirs) | factors)
    assert_mentions(tool.refuse("dequantize", smoothed, "-o", "out"), "down_proj", "smoothed")
