"""Model folders whose weights are files of torch.save."""

import argparse
import json

import pytest

from tests.support.adapters import factors_for, write_peft
from tests.support.integers import Layer
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_folder, write_folder, write_json
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import assert_same_tensors
from tests.support.tool import assert_mentions, read_report
from tests.support.torch_file import legacy, state_dict, whole, zipped

CONFIG = {"model_type": "llama", "torch_dtype": "bfloat16"}
SHARDS = [random_tensors({f"model.layers.{i}.mlp.down_proj.weight": (8, 32)}) for i in (0, 1)]
INDEX = "pytorch_model.bin.index.json"
SECOND = "pytorch_model-00002-of-00002.bin"


def write_single(folder, root, config=CONFIG, name="pytorch_model.bin"):
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    (folder / name).write_bytes(zipped(root))
    return folder


@pytest.fixture
def sharded(tool):
    first = "pytorch_model-00001-of-00002.bin"
    folder = write_single(tool.cwd / "pickled", state_dict(SHARDS[0]), name=first)
    (folder / SECOND).write_bytes(legacy(state_dict(SHARDS[1])))
    weight_map = dict.fromkeys(SHARDS[0], first) | dict.fromkeys(SHARDS[1], SECOND)
    write_json(folder / INDEX, {"metadata": {"total_size": 1}, "weight_map": weight_map})
    return folder


@pytest.mark.parametrize("named", ["", INDEX])
def test_the_same_folder_as_from_safetensors(tool, sharded, named):
    twin = write_folder(tool.cwd / "twin", SHARDS, CONFIG)
    for folder in sharded, twin:
        (folder / "training_args.bin").write_bytes(zipped(argparse.Namespace()))
        (folder / "optimizer.pt").write_bytes(zipped(state_dict(SHARDS[0])))
    tool.run("quantize", sharded / named)
    assert fingerprint(tool.cwd / "pickled-fp8") == fingerprint(tool.quantize(twin))
    tool.run("verify", sharded)
    assert "2 PyTorch files" in tool.run("inspect", sharded).stdout
    tool.run("compare", sharded, twin, "--max-error", "0")


def test_a_pickled_adapter_is_merged_and_the_shards_are_cut_anew(tool, sharded):
    adapter = write_peft(tool.cwd / "adapter", factors_for(SHARDS[0], "_proj"))
    options = "--lora", adapter, "--shard-size", "1G"
    twin = write_folder(tool.cwd / "twin", SHARDS, CONFIG)
    expected = fingerprint(tool.convert(twin, *options, to="expected"))
    factors = adapter / "adapter_model.safetensors"
    factors.with_suffix(".bin").write_bytes(zipped(state_dict(read_file(factors))))
    factors.unlink()
    assert fingerprint(tool.convert(sharded, *options)) == expected


def test_an_indexed_entry_that_is_no_tensor(tool, sharded):
    (sharded / SECOND).write_bytes(zipped(state_dict(SHARDS[1]) | {"norm._extra_state": None}))
    index = json.loads((sharded / INDEX).read_text())
    index["weight_map"]["norm._extra_state"] = SECOND
    write_json(sharded / INDEX, index)
    output = tool.convert(sharded)
    assert_same_tensors(read_folder(output), SHARDS[0] | SHARDS[1])
    assert_mentions(str(read_report(output)["warnings"]), "norm._extra_state")


def test_safetensors_win(tool):
    folder = write_single(tool.cwd / "both", state_dict(SHARDS[0]))
    write_file(folder / "model.safetensors", SHARDS[1])
    assert_same_tensors(read_folder(tool.convert(folder)), SHARDS[1])


def test_other_safetensors_do_not_displace_the_weights(tool, sharded):
    head = random_tensors({"v_head.weight": (1, 32)})
    twin = write_folder(tool.cwd / "twin", SHARDS, CONFIG)
    for folder in sharded, twin:
        write_file(folder / "value_head.safetensors", head)
    assert fingerprint(tool.convert(sharded)) == fingerprint(tool.convert(twin, to="expected"))


@pytest.mark.parametrize("is_fetched", [True, False])
def test_a_copy_under_an_unusual_name_wins(tool, is_fetched):
    folder = write_single(tool.cwd / "both", state_dict(SHARDS[0]))
    if not is_fetched:
        (folder / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    write_file(folder / "4bit.safetensors", SHARDS[0])
    output = tool.convert(folder)
    assert weight_files(output) == {"4bit.safetensors"}
    assert ("unreadable" in str(read_report(output)["warnings"])) != is_fetched


def test_statistics_are_no_weights(tool, sharded):
    write_file(sharded / "calibration.safetensors", {}, {"fp8conv_calibration": "{}"})
    assert_same_tensors(read_folder(tool.convert(sharded)), SHARDS[0] | SHARDS[1])


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard(tool, sharded, indexed):
    (sharded / SECOND).unlink()
    if not indexed:
        (sharded / INDEX).unlink()
    assert_mentions(tool.refuse("quantize", sharded), "missing", "pytorch_model-0000")


def test_a_shard_that_is_not_there_yet(tool, sharded):
    (sharded / f"{SECOND}.aria2").touch()
    assert_mentions(tool.refuse("quantize", sharded), SECOND, "aria2")
    (sharded / f"{SECOND}.aria2").unlink()
    (sharded / SECOND).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_mentions(tool.refuse("quantize", sharded), SECOND, "git lfs pull")


def test_shards_that_would_get_one_name(tool, sharded):
    twin = "model-00001-of-00002.pt"
    (sharded / SECOND).rename(sharded / twin)
    (sharded / INDEX).write_text((sharded / INDEX).read_text().replace(SECOND, twin))
    assert_mentions(tool.refuse("quantize", sharded), twin, "both")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("training_args.bin", "no pytorch_model.bin"),
        ("optimizer.pt", "no pytorch_model.bin"),
        ("consolidated.00.pth", "such as consolidated.00.pth"),
    ],
)
def test_other_pickles_are_not_a_folders_weights(tool, name, advice):
    folder = write_single(tool.cwd / "run", state_dict(SHARDS[0]), name=name)
    assert_mentions(tool.refuse("quantize", folder), advice)


@pytest.fixture
def pipeline(tool):
    root = tool.cwd / "pipeline"
    for name in "diffusion_pytorch_model.bin", "diffusion_pytorch_model.fp16.bin":
        write_single(root / "unet", state_dict(SHARDS[0]), {}, name)
    write_single(root / "text_encoder", state_dict(SHARDS[1]))
    write_json(root / "model_index.json", {})
    return root


def weight_files(folder):
    return {name for name in fingerprint(folder) if not name.endswith(".json")}


def test_a_pipeline(tool, pipeline):
    assert weight_files(tool.convert(pipeline)) == {
        "unet/diffusion_pytorch_model.safetensors",
        "text_encoder/model.safetensors",
    }


def test_a_pipeline_with_some_safetensors_copies_its_pickles(tool, pipeline):
    write_file(pipeline / "unet/diffusion_pytorch_model.safetensors", SHARDS[0])
    output = tool.convert(pipeline)
    assert "text_encoder/pytorch_model.bin" in weight_files(output)
    assert_mentions(str(read_report(output)["warnings"]), "text_encoder", "copied")


@pytest.mark.parametrize(
    ("config", "is_shared", "has_head"),
    [
        ({"model_type": "llama", "tie_word_embeddings": True}, True, False),
        ({"model_type": "llama", "tie_word_embeddings": True}, False, True),
        ({"model_type": "llama", "tie_word_embeddings": False}, True, True),
        ({"model_type": "llama"}, True, True),
        ({"model_type": "gemma"}, True, False),
    ],
)
def test_a_head_goes_only_where_loaders_tie_it(tool, config, is_shared, has_head):
    (table,) = SHARDS[1].values()
    root = state_dict(SHARDS[0] | {"model.embed_tokens.weight": table})
    root["lm_head.weight"] = root["model.embed_tokens.weight"] if is_shared else whole(table)
    output = tool.quantize(write_single(tool.cwd / "tied", root, config))
    wide = {name: t for name, t in read_folder(output).items() if "layers" not in name}
    names = ["model.embed_tokens.weight", *["lm_head.weight"] * has_head]
    assert_same_tensors(wide, dict.fromkeys(names, table))
    assert ("[lm_head.weight]" in str(read_report(output)["left_out"])) != has_head


@pytest.mark.parametrize("name", ["pytorch_model.bin", "adapter_model.bin"])
def test_a_lone_file_is_read_with_the_config_beside_it(tool, name):
    packed = Layer(shape=(8, 64)).gptq("gptqmodel")
    config = CONFIG | {"quantization_config": packed.config}
    folder = write_single(tool.cwd / "pickled", state_dict(packed.tensors), config, name)
    twin = write_folder(tool.cwd / "twin", [packed.tensors], config) / "model.safetensors"
    expected = read_file(tool.dequantize(twin, to="expected"))
    assert_same_tensors(read_file(tool.dequantize(folder / name)), expected)
