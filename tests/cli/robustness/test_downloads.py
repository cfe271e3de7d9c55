"""Models as downloaders, the Hub's cache and editors leave them."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.cli.robustness.scene import shard, write_small_file
from tests.support.model_folder import INDEX, fingerprint
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, read_report

PIECE_LISTS = {".aria2": "aria2", ".st": "axel", ".lftp-pget-status": "lftp"}


def verdict(tool, source):
    return tool.run("verify", source, status=CHECK_FAILED).stdout


@pytest.mark.parametrize("suffix", PIECE_LISTS)
@pytest.mark.parametrize("named", ["folder", "file", "link"])
def test_weights_that_a_downloader_is_still_filling(tool, scene, suffix, named):
    file = scene.source / shard(2)
    marker = file.with_name(file.name + suffix)
    marker.write_bytes(bytes(10))
    (tool.cwd / "link.safetensors").symlink_to(file)
    source = {"folder": scene.source, "file": file, "link": "link.safetensors"}[named]
    assert_mentions(verdict(tool, source), PIECE_LISTS[suffix], marker.name)
    for command in "quantize", "convert":
        assert_mentions(tool.refuse(command, source, "-o", "out"), "not finished", marker.name)
    scene.assert_unpublished()
    marker.unlink()
    tool.run("quantize", source, "-o", "out")


def test_a_folder_that_aria2_is_still_filling(tool, scene):
    (tool.cwd / "model.aria2").write_bytes(bytes(10))
    assert_mentions(tool.refuse(*scene.arguments), "model.aria2")


@pytest.mark.parametrize(
    "name", ["tokenizer.json.aria2", "vocab.json.part", "mtp.safetensors.crdownload"]
)
def test_an_unfinished_file_beside_whole_weights(tool, scene, name):
    (scene.source / name).write_bytes(bytes(10))
    assert_mentions(verdict(tool, scene.source), name, "download")
    assert_mentions(tool.run(*scene.arguments, "-q").stderr, "warning", name)
    scene.assert_published()


@pytest.mark.parametrize("name", ["model.gguf.aria2", f"{shard(1)}.part", "tokenizer.json.part"])
def test_an_unfinished_file_that_the_model_does_not_need(tool, scene, name):
    (scene.source / name).write_bytes(bytes(10))
    tool.run("verify", scene.source)
    assert tool.run(*scene.arguments, "-q").stderr == ""
    scene.assert_published()


def test_a_file_that_still_has_its_downloaders_name(tool):
    source = write_small_file(tool.cwd / "in.safetensors.!qB")
    assert_mentions(verdict(tool, source), "unfinished")


@pytest.fixture
def snapshot(tool, scene):
    repository = tool.cwd / "hub/models--owner--Llama-3.1"
    snapshot = repository / "snapshots" / ("0123abcd" * 5)
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, digest in scene.original.items():
        shutil.copy(scene.source / name, repository / "blobs" / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    before = sorted((tool.cwd / "hub").rglob("*"))
    yield snapshot
    assert sorted((tool.cwd / "hub").rglob("*")) == before


@pytest.mark.parametrize("below", ["", "/", "/.", f"/{INDEX}"])
def test_a_snapshots_output_lands_in_the_working_directory(tool, scene, snapshot, below):
    tool.run("quantize", f"{snapshot}{below}")
    assert fingerprint(tool.cwd / "Llama-3.1-fp8") == scene.expected
    assert read_report(tool.cwd / "Llama-3.1-fp8")["status"] == "ok"


def test_so_do_those_of_its_files(tool, snapshot):
    (tool.cwd / "latest").symlink_to(snapshot)
    tool.run("quantize", snapshot / shard(1), f"latest/{shard(2)}")
    outputs = {f"Llama-3.1-{shard(n).replace('.', '.fp8.')}" for n in (1, 2)}
    assert outputs | {"fp8conv.report.json"} <= {path.name for path in tool.cwd.iterdir()}


@pytest.mark.parametrize("levels", range(4))
def test_from_inside_the_cache_there_is_no_default(tool, snapshot, levels):
    inside = replace(tool, cwd=[snapshot, *snapshot.parents][levels])
    assert_mentions(inside.refuse("quantize", snapshot, status=MISUSE), "cache", "-o")
    inside.run("quantize", snapshot, "--dry-run")


def test_a_failure_leaves_no_report_in_the_cache(tool, snapshot):
    assert_mentions(tool.refuse("quantize", snapshot.parents[1]), "snapshots")


def test_nor_does_an_output_that_was_sent_there(tool, scene, snapshot):
    output = snapshot.with_name("f" * 40)
    assert_mentions(tool.run("quantize", scene.source, "-o", output).stderr, "no report", "cache")
    shutil.rmtree(output)


def add_bom(path):
    path.write_text(path.read_text(), encoding="utf-8-sig")
    with pytest.raises(json.JSONDecodeError):
        json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ["config.json", INDEX])
def test_a_byte_order_mark_is_dropped(tool, scene, name):
    add_bom(scene.source / name)
    assert_mentions(verdict(tool, scene.source), name, "byte order mark")
    tool.run(*scene.arguments)
    scene.assert_published()


def test_a_byte_order_mark_in_a_copied_file_draws_a_warning(tool, scene):
    add_bom(scene.source / "tokenizer.json")
    assert_mentions(tool.run(*scene.arguments, "-q").stderr, "tokenizer.json", "byte order mark")
    tool.run("verify", scene.output)


@pytest.mark.parametrize("name", ["Config.json", "CONFIG.JSON"])
def test_a_config_in_another_case_is_the_config(tool, scene, name):
    (scene.source / "config.json").rename(scene.source / name)
    assert f"{name}: loaders look for config.json" in tool.run(*scene.arguments, "-q").stderr
    scene.assert_published()


@pytest.mark.parametrize(
    ("meant", "name"),
    [
        ("config.json", "config.json.txt"),
        ("config.json", "config (1).json"),
        ("tokenizer.json", "Tokenizer.json"),
    ],
)
def test_a_name_that_loaders_will_miss_draws_a_warning(tool, scene, meant, name):
    shutil.copy(scene.source / meant, scene.source / name)
    assert tool.run(*scene.arguments, "-q").stderr == ""
    (scene.source / meant).unlink()
    message = tool.run("quantize", scene.source, "-q").stderr
    assert f"{name}: loaders look for {meant}" in message
