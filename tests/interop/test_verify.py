"""`verify` finds faults planted in llm-compressor's output. Other files check that it passes it."""

import json

import pytest
import torch

from tests.interop import peers
from tests.interop.checkpoints import read_weights, write_variant
from tests.support.model_folder import INDEX
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions

CHECK_FAILED = 3
LAYER = "model.layers.0.mlp.up_proj"
CODES, SCALE, GLOBAL = (f"{LAYER}.weight{part}" for part in ("", "_scale", "_global_scale"))
NAN = float("nan")


def with_last(tensor, value):
    values = tensor.float()
    values.view(-1)[-1] = value
    return values.to(tensor.dtype)


# The scheme to start from, and the tensors to replace; None removes one.
FAULTS = {
    "missing-scale": ("FP8_DYNAMIC", lambda w: {SCALE: None}),
    "orphan-scale": ("FP8_DYNAMIC", lambda w: {CODES: None}),
    "too-few-row-scales": ("FP8_DYNAMIC", lambda w: {SCALE: w[SCALE][:-1]}),
    "transposed-block-scales": ("FP8_BLOCK", lambda w: {SCALE: w[SCALE].T}),
    "nan-code": ("FP8_DYNAMIC", lambda w: {CODES: with_last(w[CODES], NAN)}),
    "zero-scale": ("FP8_DYNAMIC", lambda w: {SCALE: with_last(w[SCALE], 0)}),
    "infinite-scale": ("FP8_BLOCK", lambda w: {SCALE: with_last(w[SCALE], float("inf"))}),
    "nan-e8m0-scale": ("MXFP4A16", lambda w: {SCALE: with_last(w[SCALE], 255)}),
    "nan-e4m3-scale": ("NVFP4A16", lambda w: {SCALE: with_last(w[SCALE], NAN)}),
    "missing-global-scale": ("NVFP4A16", lambda w: {GLOBAL: None}),
    "partners-differ-in-global-scale": ("NVFP4A16", lambda w: {GLOBAL: 2 * w[GLOBAL]}),
    "partner-left-wide": ("FP8_DYNAMIC", lambda w: {CODES: w[CODES].bfloat16(), SCALE: None}),
}


def findings(tool, folder):
    result = tool.run("verify", folder, status=CHECK_FAILED)
    return result.stdout + result.stderr


@pytest.fixture
def sound(tool, tiny):
    return peers.compress(tiny("llama"), tool.cwd / "sound", "FP8_DYNAMIC")


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_in_the_tensors(tool, tiny, fault):
    scheme, replacements = FAULTS[fault]
    sound = peers.compress(tiny("llama"), tool.cwd / "sound", scheme)
    (sound / INDEX).unlink(missing_ok=True)
    weights = read_weights(sound)
    tool.run("verify", write_variant(tool.cwd / "rewritten", sound, weights))

    planted = {name: t for name, t in (weights | replacements(weights)).items() if t is not None}
    assert_mentions(findings(tool, write_variant(tool.cwd / "faulty", sound, planted)), LAYER)


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        (lambda config: config["ignore"].append(LAYER), LAYER),
        (lambda config: config.update(ignore=[]), "lm_head"),
    ],
    ids=["quantized-but-ignored", "wide-but-not-ignored"],
)
def test_config_disagrees_with_the_tensors(tool, sound, change, culprit):
    config = json.loads((sound / "config.json").read_text())["quantization_config"]
    change(config)
    faulty = write_variant(tool.cwd / "faulty", sound, read_weights(sound), config)
    assert_mentions(findings(tool, faulty), culprit)


def test_every_finding_is_listed(tool, sound):
    weights, other = read_weights(sound), "model.layers.0.self_attn.o_proj.weight"
    weights[SCALE] = torch.zeros_like(weights[SCALE])
    weights[other] = with_last(weights[other], NAN)
    assert_mentions(
        findings(tool, write_variant(tool.cwd / "faulty", sound, weights)), LAYER, other
    )


class TestShards:
    @pytest.fixture
    def sharded(self, tool):
        return peers.compress(TINY_LLAMA, tool.cwd / "sharded", "FP8_DYNAMIC")

    def test_index_names_the_wrong_shard(self, tool, sharded):
        index = json.loads((sharded / INDEX).read_text())
        shards = index["weight_map"]
        shards[SCALE] = min(set(shards.values()) - {shards[SCALE]})
        (sharded / INDEX).write_text(json.dumps(index))
        assert_mentions(findings(tool, sharded), SCALE)

    def test_shard_is_missing(self, tool, sharded):
        shard = max(sharded.glob("*.safetensors"))
        shard.unlink()
        assert_mentions(findings(tool, sharded), shard.name)

    def test_shard_is_truncated(self, tool, sharded):
        shard = max(sharded.glob("*.safetensors"))
        shard.write_bytes(shard.read_bytes()[:-1])
        assert_mentions(findings(tool, sharded), shard.name)
