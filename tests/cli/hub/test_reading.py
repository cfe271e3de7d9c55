"""An hf:// input gives the bytes of a local one, and fetches no more than it needs."""

import gzip
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.cli.hub.scene import (
    HEAD_BYTES,
    SHARDS,
    TINY,
    assert_as_local,
    assert_fetched_once,
    fetched_bytes,
    is_data,
)
from tests.support.adapters import factors_for, write_peft
from tests.support.hub_server import COMMIT
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_folder, write_folder
from tests.support.statistics import write_statistics
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, MISUSE, assert_mentions, read_report
from tests.support.torch_file import Storage, legacy, state_dict, view, zipped


@pytest.mark.parametrize(
    "options",
    [
        "--for vllm",
        "--format nvfp4 --threads 4",
        "--scale tensor --memory 2M",
        "--keep-above 0.026",
        "--container safetensors --gzip --only *layers.1.*",
    ],
)
def test_each_byte_is_fetched_once_in_few_requests(tool, hub, large, options):
    assert_as_local(tool, "quantize", "hf://acme/large", large, *options.split())
    assert_fetched_once(hub)
    assert all(0 < len(hub.spans(name)) <= 10 for name in SHARDS)


@pytest.mark.parametrize("scheme", ["nvfp4", "int4", "e4m3"])
def test_a_quantized_model_is_read_with_its_scales(tool, hub, large, scheme):
    local = hub.repositories["acme/own"] = tool.quantize(large, "--format", scheme)
    assert_as_local(tool, "dequantize", "hf://acme/own", local)
    assert_fetched_once(hub)


def test_stacked_experts(tool, hub):
    stem = "model.layers.0.mlp.experts"
    shapes = {f"{stem}.gate_up_proj": (8, 512, 256), f"{stem}.down_proj": (8, 256, 256)}
    local = write_folder(tool.cwd / "own", [random_tensors(shapes)], {"model_type": "qwen3_5_moe"})
    assert_as_local(tool, "quantize", "hf://acme/own", local, "--format", "nvfp4")
    assert f"{stem}.7.up_proj.weight_packed" in read_folder(tool.cwd / "remote/out")
    assert_fetched_once(hub)
    assert len(hub.spans("model.safetensors")) <= 4


@pytest.mark.parametrize("name", ["a b#?%é.npy", "packed.npz", "deep/plain.npz", "m.npy.gz"])
def test_a_single_file_of_any_container(tool, hub, name):
    path = tool.cwd / "own" / name
    path.parent.mkdir(exist_ok=True)
    values = np.random.RandomState(0).standard_normal((512, 1024)).astype(np.float32)
    if path.suffix == ".npz":
        (np.savez_compressed if "packed" in name else np.savez)(path, a=values, b=values[::2])
    else:
        with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
            np.save(file, values)
    assert_as_local(tool, "convert", f"hf://acme/own/{name}", path, "--to", "f16")
    assert_fetched_once(hub)
    assert len(hub.spans(name)) <= 12


@pytest.mark.parametrize("save", [zipped, legacy])
def test_a_pytorch_folder_with_tied_and_strided_tensors(tool, hub, save):
    tensors = random_tensors({f"layers.{i}.up_proj.weight": (256, 512) for i in range(16)})
    shared, turned = (Storage(tensors.pop(f"layers.{i}.up_proj.weight")) for i in (0, 1))
    root = state_dict(tensors)
    root |= {f"{name}.weight": view(shared, 0, (256, 512), (512, 1)) for name in "az"}
    root["turned.weight"] = view(turned, 0, (512, 256), (1, 512))
    (tool.cwd / "own/pytorch_model.bin").write_bytes(save(root))
    (tool.cwd / "own/config.json").write_text("{}")
    gate = hold_until_many(
        hub, lambda exchange: 0 < len(exchange.span) <= 30 and is_data(exchange), 8
    )
    assert_as_local(tool, "quantize", "hf://acme/own", tool.cwd / "own")
    assert_fetched_once(hub)
    assert not gate.broken


def rows(report):
    return [row | {"file": Path(row["file"]).name} for row in report["tensors"]]


def test_the_commands_that_only_read(tool, hub):
    quantized = hub.repositories["acme/own"] = tool.quantize(TINY_LLAMA)
    remote = tool.json("compare", TINY, "hf://acme/own")
    assert rows(remote) == rows(tool.json("compare", TINY_LLAMA, quantized))
    assert [use["repository"] for use in remote["hub"]] == ["acme/tiny", "acme/own"]
    assert tool.json("verify", "hf://acme/own", "--for", "vllm")["status"] == "ok"


def test_measuring_many_formats_fetches_once(tool, hub):
    assert len(tool.json("quantize", TINY, "--dry-run", "--measure")["measurements"]) > 5
    assert_fetched_once(hub)


def test_statistics_from_the_hub(tool, hub):
    weights = {name: t for name, t in read_folder(TINY_LLAMA).items() if "_proj" in name}
    local = write_statistics(tool.cwd / "own/stats.safetensors", weights)
    address = "hf://acme/own/stats.safetensors"
    remote = tool.quantize(TINY_LLAMA, "--calibration", address, to="remote")
    assert fingerprint(remote) == fingerprint(tool.quantize(TINY_LLAMA, "--calibration", local))
    assert read_report(remote)["hub"][0]["commit"] == COMMIT
    assert_fetched_once(hub)


@pytest.mark.parametrize("suffix", ["", "@main:0.5", "/adapter_model.safetensors:2"])
def test_an_adapter_from_the_hub(tool, hub, suffix):
    factors = factors_for(read_folder(TINY_LLAMA), "_proj", rank=32)
    local = hub.repositories["acme/own"] = write_peft(tool.cwd / "adapter", factors, r=32)
    remote = tool.quantize(TINY_LLAMA, "--lora", f"hf://acme/own{suffix}", to="remote")
    merged = tool.quantize(TINY_LLAMA, "--lora", str(local) + suffix.removeprefix("@main"))
    assert fingerprint(remote) == fingerprint(merged)
    assert_fetched_once(hub)
    assert len(hub.spans("adapter_model.safetensors")) == 2


@pytest.mark.parametrize("command", ["inspect", "quantize --dry-run --format nvfp4"])
def test_only_headers_are_fetched(tool, hub, large, command):
    remote = tool.json(*command.split(), "hf://acme/large")
    assert rows(remote) == rows(tool.json(*command.split(), large))
    assert [hub.spans(name) for name in SHARDS] == [[range(HEAD_BYTES)]] * 3


def test_what_is_left_out_is_not_fetched(tool, hub, large):
    local = shutil.copytree(large, tool.cwd / "own", dirs_exist_ok=True)
    shutil.copy(large / SHARDS[0], local / "consolidated.safetensors")
    name = "model.layers.1.mlp.up_proj.weight"
    assert_as_local(tool, "convert", "hf://acme/own", local, "--only", name)
    wanted = read_folder(large)[name].stored.nbytes
    assert sum(fetched_bytes(hub, shard) for shard in SHARDS) == wanted + 3 * HEAD_BYTES
    assert not hub.spans("consolidated.safetensors")


def hold_until_many(hub, applies, count):
    """The first requests get their answers only once there are this many at a time."""
    gate, turns = threading.Barrier(count), threading.Semaphore(count)
    hub.meddle = lambda exchange: applies(exchange) and turns.acquire(False) and gate.wait(20)
    return gate


def test_one_thread_keeps_many_connections_busy(tool, hub):
    gate = hold_until_many(hub, is_data, 10)
    tool.run("quantize", "hf://acme/large", "--threads", "1")
    assert not gate.broken
    assert sum(map(is_data, hub.log)) >= 10


@pytest.mark.parametrize("start", [0, HEAD_BYTES])
def test_long_headers_come_side_by_side(tool, hub, start):
    tensor = Tensor.of("F32", np.ones(2))
    shards = [{f"{'x' * 200}.{n}.{k}": tensor for k in range(100)} for n in range(12)]
    write_folder(tool.cwd / "own", shards, {})
    gate = hold_until_many(hub, lambda e: "-of-" in e.name and e.file and e.span.start == start, 12)
    assert len(tool.json("inspect", "hf://acme/own")["tensors"]) == 1200
    assert not gate.broken


def test_temporary_space_is_used_again(tool, hub):
    path = tool.cwd / "own/zeros.raw"
    path.touch()
    os.truncate(path, 768 << 20)
    limited = replace(tool, executable=Path("prlimit"))
    options = "--dtype", "u8", "--container", "raw", "-o", "/dev/null", "--threads", "2", "--json"
    address = "hf://acme/own/zeros.raw"
    limited.run(f"--fsize={600 << 20}", tool.executable, "convert", address, *options)
    assert fetched_bytes(hub, path.name) == 768 << 20
    assert_fetched_once(hub)


def test_full_temporary_space_is_named_as_the_cause(tool):
    limited = replace(tool, executable=Path("prlimit"))
    command = tool.executable, "quantize", "hf://acme/large", "--dry-run", "--measure"
    result = limited.run("--fsize=100000", *command, status=FAILED)
    assert_mentions(result.stderr, "write elsewhere by setting TMPDIR")


def test_parts_share_the_download(tool, hub, large):
    options = "hf://acme/large", "-o", "out"
    for part in 1, 2, 3:
        tool.run("quantize", *options, "--part", f"{part}/3")
        assert len({exchange.name for exchange in hub.log if is_data(exchange)}) == part
    tool.run("quantize", *options, "--resume")
    assert sum(len(e.span) for e in hub.log if is_data(e)) == sum(
        (large / name).stat().st_size - HEAD_BYTES for name in SHARDS
    )
    assert fingerprint(tool.cwd / "out") == fingerprint(tool.quantize(large))


@pytest.mark.parametrize("is_changed", [False, True])
def test_resuming_skips_the_shards_that_are_still_the_same(tool, hub, large, is_changed):
    local = shutil.copytree(large, tool.cwd / "own", dirs_exist_ok=True)
    hub.meddle = lambda e: e.name == SHARDS[2] and is_data(e) and e.refuse(403)
    command = "quantize", "hf://acme/own", "-o", "out", "--threads", "1"
    assert_mentions(tool.refuse(*command), SHARDS[2], "403", "--resume")
    if is_changed:
        (local / SHARDS[0]).write_bytes((large / SHARDS[0]).read_bytes()[:-2] + b"\0\x3f")
    hub.meddle, hub.log, hub.revisions = lambda _: None, [], {"main": "2" * 40}
    tool.run(*command, "--resume")
    assert [fetched_bytes(hub, name) > HEAD_BYTES for name in SHARDS] == [is_changed, False, True]
    assert fingerprint(tool.cwd / "out") == fingerprint(tool.quantize(local))


@pytest.mark.parametrize(
    ("written", "meant"),
    [("v1.0", "v1.0"), ("refs/pr/7", "refs/pr/7"), ("a%2Fb", "a/b"), ("3" * 40, "3" * 40)],
)
def test_the_revision_is_pinned_and_reported(tool, hub, written, meant):
    hub.revisions[meant] = commit = "3" * 40
    report = tool.json("quantize", f"{TINY}@{written}/{SHARDS[0]}")
    fetched = sum(len(exchange.span) for exchange in hub.log)
    assert report["hub"] == [
        {"repository": "acme/tiny", "revision": meant, "commit": commit, "bytes_fetched": fetched}
    ]
    assert report["inputs"][0]["commit"] == commit
    assert [exchange.kind for exchange in hub.log if commit not in exchange.target] in (
        ["revision"],
        [],
    )


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (f"{TINY}@main", "tiny-fp8/config.json"),
        (f"{TINY}/", "tiny-fp8.report.json"),
        (f"{TINY}/model.safetensors.index.json", "tiny-fp8/config.json"),
        ("hf://acme/own/text/model", "own-text-model-fp8/config.json"),
        (f"{TINY}/{SHARDS[0]}", "tiny-model-00001-of-00003.fp8.safetensors"),
        (f"{TINY}/{SHARDS[0]} -o folder/", f"folder/{SHARDS[0]}"),
        (f"{TINY}@main hf://acme/own/text/model -o both", "both/tiny/config.json"),
    ],
)
def test_the_output_is_named_in_the_working_directory(tool, arguments, output):
    shutil.copytree(TINY_LLAMA, tool.cwd / "own/text/model")
    tool.run("quantize", *arguments.split())
    assert (tool.cwd / output).is_file()


def test_an_earlier_output_is_replaced_only_by_force(tool):
    local = shutil.copytree(TINY_LLAMA, tool.cwd / "own", dirs_exist_ok=True)
    (local / "code").mkdir()
    for name in "modeling.py", "code/more.py", "empty":
        (local / name).write_text("" if name == "empty" else "pass\n")
    tool.run("quantize", "hf://acme/own")
    assert_mentions(tool.refuse("quantize", "hf://acme/own"), "exists", "-f")
    tool.run("quantize", "hf://acme/own", "-f")
    assert fingerprint(tool.cwd / "own-fp8") == fingerprint(tool.quantize(local))


@pytest.mark.parametrize(
    "arguments",
    [
        "hf://",
        "hf://gpt2",
        "hf://acme/tiny@",
        "hf://acme/ti?ny",
        "hf://acme/../x",
        "hf://acme/tiny/../large",
        "hf://acme/tiny@..%2F..",
        "hf://datasets/acme/tiny",
        "model -o hf://acme/tiny",
    ],
)
def test_a_malformed_address_is_misuse(tool, hub, arguments):
    assert_mentions(tool.refuse("quantize", *arguments.split(), status=MISUSE), "hf")
    assert not hub.log


def test_a_bare_name_gets_a_hint_and_no_request(tool, hub):
    assert_mentions(tool.refuse("quantize", "acme/tiny"), TINY)
    assert_mentions(tool.refuse("inspect", "https://huggingface.co/acme/tiny/tree/main"), TINY)
    for path in "own/absent", "acme/model.safetensors":
        assert "hf://" not in tool.refuse("quantize", path)
    tool.quantize(TINY_LLAMA)
    assert not hub.log


def test_libcurl_is_needed_only_for_the_hub(tool):
    for name in "libcurl.so.4", "libcurl-gnutls.so.4":
        (tool.cwd / name).write_text("no library")
    without = tool.using(LD_LIBRARY_PATH=str(tool.cwd))
    without.quantize(TINY_LLAMA)
    assert_mentions(without.refuse("inspect", TINY), "libcurl", "install")
