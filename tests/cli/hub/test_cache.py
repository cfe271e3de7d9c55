"""What the Hub's cache has is not fetched, and the cache is never changed."""

import json

import pytest

from tests.cli.hub.scene import SHARDS, TINY, assert_as_local, fill_cache
from tests.support.hub_server import COMMIT
from tests.support.model_folder import fingerprint
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, MISUSE, assert_mentions


@pytest.fixture
def snapshot(tool):
    return fill_cache(tool.cwd / "home", "tiny", TINY_LLAMA.iterdir())


@pytest.mark.parametrize("commit", [COMMIT, "5" * 40])
def test_only_what_the_cache_lacks_is_fetched(tool, hub, commit):
    files = [path for path in TINY_LLAMA.iterdir() if path.name != SHARDS[1]]
    snapshot = fill_cache(tool.cwd / "home", "tiny", files, commit)
    (snapshot / SHARDS[2]).write_bytes(b"cut short")
    before = fingerprint(tool.cwd / "home")
    assert_as_local(tool, "quantize", TINY, TINY_LLAMA, "--format", "nvfp4")
    assert {exchange.name for exchange in hub.log if exchange.file} == set(SHARDS[1:])
    assert fingerprint(tool.cwd / "home") == before


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_HUB_OFFLINE": "1"},
        {"TRANSFORMERS_OFFLINE": "True", "HF_HOME": "absent", "HF_HUB_CACHE": "home/hub"},
    ],
)
@pytest.mark.parametrize("revision", ["", f"@{COMMIT}"])
def test_offline(tool, hub, snapshot, variables, revision):
    assert_as_local(tool.using(**variables), "quantize", TINY + revision, TINY_LLAMA)
    assert not hub.log


def test_offline_tells_what_the_cache_lacks(tool, hub, snapshot):
    offline = tool.using(HF_HUB_OFFLINE="1")
    assert_mentions(offline.refuse("inspect", "hf://acme/large"), "HF_HUB_OFFLINE", "hf download")
    (snapshot / SHARDS[1]).resolve().unlink()
    assert_mentions(offline.refuse("quantize", TINY), SHARDS[1], "missing")
    assert not hub.log


def keep_listing(snapshot, *more):
    sizes = {path.name: path.stat().st_size for path in snapshot.iterdir()} | dict.fromkeys(more, 9)
    files = {name: {"size": size, "blob_id": "0" * 40} for name, size in sizes.items()}
    listing = snapshot.parents[1] / f"trees/{COMMIT}.json"
    listing.parent.mkdir()
    listing.write_text(json.dumps({"format_version": 1, "files": files}))


@pytest.mark.parametrize("offline", ["1", ""])
@pytest.mark.parametrize("name", ["", f"/{SHARDS[0]}"])
def test_a_config_that_the_cache_lacks_is_an_error(tool, hub, snapshot, offline, name):
    hub.meddle = lambda exchange: exchange.refuse(503, Retry_After="0")
    keep_listing(snapshot)
    (snapshot / "config.json").unlink()
    result = tool.using(HF_HUB_OFFLINE=offline).run("quantize", TINY + name, status=FAILED)
    assert_mentions(result.stderr, f"{TINY}/config.json", "the cache lacks this file")


def test_other_files_that_the_cache_lacks_get_a_warning(tool, snapshot):
    keep_listing(snapshot, "tokenizer.json", "README.md", "onnx/config.json")
    (snapshot / "generation_config.json").write_text("{}")
    result = tool.using(HF_HUB_OFFLINE="1").run("quantize", TINY)
    assert_mentions(result.stderr, "warning", "generation_config.json and 1 more")


def test_the_cache_stands_in_for_a_hub_that_is_down_but_not_for_a_refusal(tool, hub, snapshot):
    hub.meddle = lambda exchange: exchange.refuse(503, Retry_After="0")
    assert_mentions(tool.run("quantize", TINY).stderr, "warning", "cache", "503")
    hub.meddle = lambda exchange: exchange.refuse(401)
    assert_mentions(tool.refuse("inspect", TINY), "401")


def test_a_part_made_from_the_network_counts_for_a_run_from_the_cache(tool):
    tool.run("quantize", TINY, "-o", "out", "--part", "1/3")
    fill_cache(tool.cwd / "home", "tiny", TINY_LLAMA.iterdir())
    report = tool.using(HF_HUB_OFFLINE="1").json("quantize", TINY, "-o", "out", "--resume")
    assert report["inputs"][0]["shards_resumed"] == 1


@pytest.mark.parametrize(
    ("option", "place", "status"),
    [
        ("-o", ".", FAILED),
        ("-o", "inside", FAILED),
        ("-o", "../../blobs", FAILED),
        ("--report", "config.json", MISUSE),
    ],
)
def test_the_cached_input_is_spared(tool, snapshot, option, place, status):
    before = fingerprint(tool.cwd / "home")
    message = tool.refuse("quantize", TINY, "-f", option, snapshot / place, status=status)
    assert_mentions(message, "input")
    assert fingerprint(tool.cwd / "home") == before
