"""A file that is not what it should be is named for what it is, with the remedy."""

import io
import json
import os
import pickle
import re
import struct
import zipfile

import pytest

from tests.cli.robustness.scene import LLAMA, WEIGHT, shard, weights
from tests.support.model_folder import INDEX, fingerprint, write_json
from tests.support.safetensors_file import write_file
from tests.support.tool import CHECK_FAILED, assert_mentions, read_report

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
TORCH_MAGIC = 0x1950A86A20F9469CFC6C


def torch_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}, protocol=2))
        archive.writestr("archive/version", "3\n")
    return buffer.getvalue()


IMPOSTORS = {
    "LFS pointer": (LFS_POINTER, "Git LFS", "git lfs pull"),
    "LFS pointer, CRLF": (LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS", "git lfs pull"),
    "web page": (b"<!DOCTYPE html>\n<html><body>Sign in</body></html>", "web page", "download"),
    "web page after a blank line": (b"\n<html><body>404</body></html>", "web page", "download"),
    "PyTorch zip": (torch_zip(), "PyTorch", "no weights"),
    "old PyTorch pickle": (pickle.dumps(TORCH_MAGIC, protocol=2) * 4, "pickle", "truncated"),
    "GGUF": (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "GGUF", "safetensors"),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(range(1, 40)), "zstd"),
    "empty": (b"", "empty"),
}


@pytest.mark.parametrize("command", ["quantize", "inspect"])
@pytest.mark.parametrize("impostor", IMPOSTORS)
def test_a_file_is_named_for_what_it_is(tool, impostor, command):
    content, *facts = IMPOSTORS[impostor]
    (tool.cwd / "weights.dat").write_bytes(content)
    assert_mentions(tool.refuse(command, "weights.dat"), "weights.dat", *facts)


def assert_scene_refused(tool, scene, *facts):
    scene.original = fingerprint(scene.source)
    scene.assert_failed(tool.refuse(*scene.arguments), *facts)
    assert not scene.work.exists()


@pytest.mark.parametrize("name", [shard(5), "config.json", INDEX])
def test_an_lfs_pointer_in_a_folder(tool, scene, name):
    (scene.source / name).write_bytes(LFS_POINTER)
    assert_scene_refused(tool, scene, name, "git lfs pull")


def test_a_cut_download_gives_both_sizes(tool, scene):
    path = scene.source / shard(6)
    expected = path.stat().st_size
    os.truncate(path, 123_457)
    message = tool.refuse(*scene.arguments).replace(",", "")
    assert_mentions(message, shard(6), expected, 123_457, "download")
    scene.assert_unpublished()


def test_a_download_cut_in_its_header(tool, scene):
    os.truncate(scene.source / shard(6), 100)
    assert_scene_refused(tool, scene, shard(6), 100, "download")


def test_a_missing_shard(tool, scene):
    (scene.source / shard(4)).unlink()
    assert_scene_refused(tool, scene, shard(4), "missing", "download")


def add_files(scene, *stems):
    for stem in stems:
        write_file(scene.source / f"{stem}.safetensors", {f"{stem}.bias": weights((4,))})


@pytest.mark.parametrize("neighbour", ["adapter", "value_head", "model-vision-00001-of-00006"])
def test_a_missing_shard_with_no_index_and_another_file_beside(tool, scene, neighbour):
    (scene.source / INDEX).unlink()
    (scene.source / shard(4)).unlink()
    add_files(scene, neighbour)
    assert_scene_refused(tool, scene, "missing", shard(1))
    assert_mentions(tool.run("verify", scene.source, status=CHECK_FAILED).stdout, "missing")


def test_other_files_beside_a_whole_set_of_shards(tool, scene):
    (scene.source / INDEX).unlink()
    add_files(scene, "reward-best-of-16", "model-vision-1-of-2", "model-vision-2-of-2")
    tool.run(*scene.arguments)
    assert (scene.output / "reward-best-of-16.safetensors").exists()


def assert_warned_and_unverified(tool, scene, *facts):
    assert_mentions(tool.run(*scene.arguments, "-q").stderr, *facts)
    assert_mentions(json.dumps(read_report(scene.output)["warnings"]), *facts)
    assert_mentions(tool.run("verify", scene.source, status=CHECK_FAILED).stdout, *facts)


def test_a_cut_file_that_the_index_does_not_name(tool, scene):
    data = (scene.source / shard(1)).read_bytes()
    (scene.source / "mtp.safetensors").write_bytes(data[:123_457])
    assert_warned_and_unverified(tool, scene, "mtp.safetensors", 123_457, len(data))


def test_a_component_whose_download_is_unfinished(tool, scene):
    transformer = scene.source.rename(tool.cwd / "transformer")
    (scene.source / "vae").mkdir(parents=True)
    transformer.rename(scene.source / "transformer")
    write_json(scene.source / "model_index.json", {"vae": ["diffusers", "AutoencoderKL"]})
    write_json(scene.source / "vae/config.json", {})
    name = "vae/diffusion_pytorch_model.safetensors.incomplete"
    (scene.source / name).write_bytes(bytes(100))
    assert_warned_and_unverified(tool, scene, name, "download")


def test_a_tokenizer_that_is_an_lfs_pointer(tool, scene):
    (scene.source / "tokenizer.json").write_bytes(LFS_POINTER)
    assert_warned_and_unverified(tool, scene, "tokenizer.json", "git lfs pull")


@pytest.mark.parametrize("name", [shard(4), "config.json", "tokenizer.json"])
def test_a_dangling_link(tool, scene, name):
    (scene.source / name).unlink()
    (scene.source / name).symlink_to("../../blobs/0123")
    assert_scene_refused(tool, scene, name, "link", "blobs/0123")


def test_a_link_that_leads_back_into_the_folder(tool, scene):
    (scene.source / "loop").symlink_to(".")
    assert_mentions(tool.attempt(*scene.arguments).stderr, "loop")
    assert not (scene.output / "loop/loop").exists()


def test_a_named_pipe_among_the_files_is_not_waited_for(tool, scene):
    os.mkfifo(scene.source / "control")
    tool.run(*scene.arguments)
    scene.assert_published()


@pytest.mark.parametrize(
    ("name", "impostor"), [("pytorch_model.bin", "PyTorch zip"), ("model-Q4_K_M.gguf", "GGUF")]
)
def test_a_folder_with_weights_of_another_kind(tool, name, impostor):
    content, *facts = IMPOSTORS[impostor]
    (tool.cwd / "folder").mkdir()
    (tool.cwd / "folder" / name).write_bytes(content)
    write_json(tool.cwd / "folder/config.json", LLAMA.config())
    assert_mentions(tool.refuse("quantize", "folder"), name, *facts)


@pytest.mark.parametrize("name", ["config.json", INDEX])
def test_broken_json_is_located(tool, scene, name):
    (scene.source / name).write_text('{\n  "a": 1,\n  "b" 2\n}\n')
    assert_scene_refused(tool, scene, name, "JSON")
    assert re.search(r"\b(line 3|byte 18)\b", tool.refuse(*scene.arguments))


def test_a_tensor_that_the_index_promises(tool, scene):
    index = json.loads((scene.source / INDEX).read_text())
    index["weight_map"][f"lost.{WEIGHT}"] = shard(2)
    write_json(scene.source / INDEX, index)
    assert_scene_refused(tool, scene, f"lost.{WEIGHT}", shard(2))
