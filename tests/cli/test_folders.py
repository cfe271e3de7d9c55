"""Model folders: shards, index, shared scales and the files beside them."""

import json
import shutil

import pytest

from tests.support import oracle
from tests.support.llama import random_tensors
from tests.support.model_folder import (
    INDEX,
    fingerprint,
    read_folder,
    shard_name,
    write_folder,
    write_json,
)
from tests.support.oracle import PRESET_RECIPES, RECIPES, Recipe
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import assert_same_tensors
from tests.support.tiny_llama import SIZES, TINY_LLAMA, generate
from tests.support.tool import assert_mentions, read_report


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TINY_LLAMA, tmp_path / "Llama")


def test_the_sample_model_is_what_its_generator_makes(tmp_path):
    generate(tmp_path)
    assert fingerprint(tmp_path) == fingerprint(TINY_LLAMA)


@pytest.mark.parametrize("recipe", RECIPES[:7] + PRESET_RECIPES[:3], ids=str)
def test_there_and_back(tool, recipe):
    tensors = read_folder(TINY_LLAMA)
    names = oracle.projections(tensors)
    quantized = tool.quantize(TINY_LLAMA, *recipe.options)
    assert fingerprint(quantized).keys() == fingerprint(TINY_LLAMA).keys()
    assert_same_tensors(read_folder(quantized), oracle.quantize(tensors, names, recipe))
    restored = tool.dequantize(quantized)
    assert_same_tensors(read_folder(restored), oracle.round_trip(tensors, names, recipe))
    for name in "config.json", "generation_config.json":
        assert (restored / name).read_bytes() == (TINY_LLAMA / name).read_bytes()


def test_tensors_stay_in_their_shards(tool):
    before = json.loads((TINY_LLAMA / INDEX).read_text())["weight_map"]
    after = json.loads((tool.quantize(TINY_LLAMA) / INDEX).read_text())["weight_map"]
    assert after == {name: before[name.removesuffix("_scale")] for name in after}


@pytest.mark.parametrize(
    ("recipe", "suffix"),
    [(Recipe(scale="tensor"), "_scale"), (Recipe(format="nvfp4"), "_global_scale")],
    ids=str,
)
def test_fused_partners_share_a_scale_across_shards(tool, recipe, suffix):
    scales = {
        name.removesuffix("_proj.weight" + suffix).rpartition(".")[2]: tensor.values().item()
        for name, tensor in read_folder(tool.quantize(TINY_LLAMA, *recipe.options)).items()
        if name.startswith("model.layers.0.") and name.endswith("weight" + suffix)
    }
    assert scales["q"] == scales["k"] == scales["v"]
    assert scales["gate"] == scales["up"]
    assert len({scales[part] for part in ("q", "o", "gate", "down")}) == 4


@pytest.mark.parametrize("scales_first", [True, False])
@pytest.mark.parametrize("recipe", [Recipe(), Recipe("fp8", "block"), PRESET_RECIPES[2]], ids=str)
def test_scales_in_another_shard(tool, recipe, scales_first):
    quantized = tool.quantize(TINY_LLAMA, *recipe.options)
    tensors, config = read_folder(quantized), json.loads((quantized / "config.json").read_text())
    scales = {name: tensors.pop(name) for name in list(tensors) if "_scale" in name}
    shards = [scales, tensors] if scales_first else [tensors, scales]
    restored = tool.dequantize(write_folder(tool.cwd / "split", shards, config))
    original = read_folder(TINY_LLAMA)
    expected = oracle.round_trip(original, oracle.projections(original), recipe)
    assert_same_tensors(read_folder(restored), expected)


def test_a_lone_shard_dequantizes(tool):
    recipe, shard = Recipe("fp8", "block:64x32"), shard_name(2, 3)
    lone = shutil.copy(tool.quantize(TINY_LLAMA, *recipe.options) / shard, tool.cwd / "lone")
    tensors = read_file(TINY_LLAMA / shard)
    expected = oracle.round_trip(tensors, oracle.projections(tensors), recipe)
    assert_same_tensors(read_file(tool.dequantize(lone)), expected)


def test_a_single_shard_gets_no_index(tool):
    model = write_folder(tool.cwd / "one", [read_folder(TINY_LLAMA)], SIZES.config())
    assert fingerprint(tool.quantize(model)).keys() == {"config.json", "model.safetensors"}


def test_the_index_file_stands_for_its_folder(tool):
    tool.run("quantize", TINY_LLAMA / INDEX, "-o", "by-index")
    assert fingerprint(tool.cwd / "by-index") == fingerprint(tool.quantize(TINY_LLAMA))


def test_the_index_keeps_other_metadata_and_gets_a_true_size(tool, model):
    index = json.loads((model / INDEX).read_text())
    write_json(model / INDEX, index | {"metadata": {"total_size": 1, "total_parameters": 393856}})
    output = tool.quantize(model)
    read_folder(output)
    assert json.loads((output / INDEX).read_text())["metadata"]["total_parameters"] == 393856


def test_shards_may_have_any_name(tool, model):
    (model / shard_name(3, 3)).rename(model / "mtp.safetensors")
    text = (model / INDEX).read_text()
    (model / INDEX).write_text(text.replace(shard_name(3, 3), "mtp.safetensors"))
    output = tool.quantize(model)
    assert "lm_head.weight" in read_file(output / "mtp.safetensors")
    assert_same_tensors(read_folder(output), read_folder(tool.quantize(TINY_LLAMA, to="usual")))


def test_other_files_are_copied(tool, model):
    (model / "assets").mkdir()
    extras = {"tokenizer.model": b"\0\1", ".gitattributes": b"*", "assets/ü.png": b"", "a b": b"c"}
    for name, content in extras.items():
        (model / name).write_bytes(content)
    before = fingerprint(model)
    output = tool.quantize(model)
    assert {name: (output / name).read_bytes() for name in extras} == extras
    assert fingerprint(model) == before


def test_a_hub_cache_gives_plain_files(tool):
    blobs, snapshot = tool.cwd / "blobs", tool.cwd / "snapshots" / "0123abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, digest in fingerprint(TINY_LLAMA).items():
        shutil.copy(TINY_LLAMA / name, blobs / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    before = fingerprint(blobs)
    output = tool.quantize(snapshot)
    assert not any(path.is_symlink() for path in output.iterdir())
    assert fingerprint(output) == fingerprint(tool.quantize(TINY_LLAMA, to="usual"))
    assert fingerprint(blobs) == before


def test_other_copies_of_the_weights_are_left_out_and_reported(tool, model):
    stale = ["consolidated.safetensors", "pytorch_model.bin", "original/consolidated.00.pth"]
    for folder in "original", ".git", ".cache":
        (model / folder).mkdir()
    write_file(model / stale[0], random_tensors({"layers.0.attention.wq.weight": (8, 8)}))
    for name in *stale[1:], "pytorch_model.bin.index.json", ".git/HEAD", ".cache/x":
        (model / name).write_bytes(b"PK\3\4")
    result = tool.run("quantize", model, "-o", "out")
    assert fingerprint(tool.cwd / "out").keys() == fingerprint(TINY_LLAMA).keys()
    left_out = " ".join(entry["file"] for entry in read_report(tool.cwd / "out")["left_out"])
    assert_mentions(left_out, *stale, ".git", ".cache")
    assert_mentions(result.stderr, "left out")


def test_consolidated_weights_beside_a_model_without_an_index(tool):
    model = write_folder(tool.cwd / "one", [read_folder(TINY_LLAMA)], SIZES.config())
    write_file(model / "consolidated.safetensors", random_tensors({"output.weight": (8, 8)}))
    assert fingerprint(tool.quantize(model)).keys() == {"config.json", "model.safetensors"}


def test_a_single_file_beside_indexed_shards_draws_a_warning(tool, model):
    write_file(model / "model.safetensors", read_folder(TINY_LLAMA))
    output = tool.quantize(model)
    assert not (output / "model.safetensors").exists()
    assert_mentions(" ".join(read_report(output)["warnings"]), "transformers", "model.safetensors")


def test_a_folder_merges_into_one_file(tool):
    merged = tool.quantize(TINY_LLAMA, to="merged.safetensors")
    assert_same_tensors(read_file(merged), read_folder(tool.quantize(TINY_LLAMA)))
    assert tool.pipe(b"", "quantize", TINY_LLAMA, "-o", "-") == merged.read_bytes()
