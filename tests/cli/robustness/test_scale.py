"""Large tensors, many tensors and many shards. Their speed is the benchmark's subject."""

import ctypes
import filecmp
import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.cli.robustness.scene import LLAMA, weights, write_sparse_file
from tests.support.measure import measure
from tests.support.model_folder import read_folder, write_folder
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import assert_same_tensor
from tests.support.tool import read_report

MIB = 1 << 20
SLOW = pytest.mark.slow


def is_sanitized(tool):
    content = tool.executable.read_bytes()
    return b"__asan_init" in content or b"__tsan_init" in content


@pytest.mark.parametrize(
    "shape",
    [(2, 1 << 26), pytest.param((1 << 16, 1 << 14), marks=SLOW)],
    ids=["256 MB in two rows", "2 GB"],
)
def test_one_tensor_far_beyond_the_memory_budget(tool, shape):
    if is_sanitized(tool):
        pytest.skip("a sanitizer's own memory would be counted")
    source = write_sparse_file(tool.cwd / "in.safetensors", shape)
    tool = tool.using("--scale", "tensor", "--memory", "64M", "--device", "cpu", "-q")
    names = "file", "piped-in", "piped-through"
    file, piped_in, piped_through = outputs = [tool.cwd / f"{n}.safetensors" for n in names]
    cat, quantize = shlex.join(["cat", str(source)]), shlex.join(tool.command("quantize"))
    for line in (
        f"{quantize} {shlex.quote(str(source))} -o {shlex.quote(str(file))}",
        f"{cat} | {quantize} -o {shlex.quote(str(piped_in))}",
        f"{cat} | {quantize} | cat >{shlex.quote(str(piped_through))}",
    ):
        peak = measure([["bash", "-o", "pipefail", "-c", line]], tool.environment()).peak_bytes
        assert peak < 128 * MIB, line
    assert 0.01 < read_report(file)["totals"]["rel_l2"] < 0.04
    assert filecmp.cmp(file, piped_in, shallow=False)
    assert filecmp.cmp(file, piped_through, shallow=False)
    for output in outputs:
        output.unlink()


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=SLOW)])
def test_many_small_tensors(tool, count):
    kinds = [weights((2, 32), seed) for seed in range(7)]
    names = [
        f"model.layers.{n // 256}.mlp.experts.{n % 256}.down_proj.weight" for n in range(count)
    ]
    source = write_file(tool.cwd / "in.safetensors", {n: kinds[i % 7] for i, n in enumerate(names)})
    few = write_file(tool.cwd / "few.safetensors", dict(zip(names, kinds, strict=False)))
    assert len(json.loads(tool.run("inspect", source, "--json").stdout)["tensors"]) == count
    found, expected = read_file(tool.quantize(source)), read_file(tool.quantize(few, to="some"))
    assert len(found) == 2 * count
    for number, name in enumerate(names):
        for suffix in "", "_scale":
            wanted = expected[names[number % 7] + suffix]
            assert np.array_equal(found[name + suffix].stored, wanted.stored), name


@pytest.fixture
def small_pages():
    """Children inherit this. Huge pages would round their memory to megabytes."""
    set_thp_disable = 41
    prctl = ctypes.CDLL(None).prctl
    prctl(set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    yield
    prctl(set_thp_disable, *map(ctypes.c_ulong, (0, 0, 0, 0)))


@pytest.mark.usefixtures("small_pages")
def test_memory_for_each_tensor(tool):
    if is_sanitized(tool):
        pytest.skip("a sanitizer's own memory would be counted")
    tool = tool.using("--device", "cpu", "--threads", "1", "-q")
    weight = weights((2, 32))
    few, many = 8_000, 32_000
    names = [f"model.layers.{n // 256}.mlp.experts.{n % 256}.down_proj.weight" for n in range(many)]
    jobs = (
        ("model", "fp8", ["quantize"], 1500),
        ("model", "nvfp4", ["quantize", "--format", "nvfp4"], 1900),
        ("fp8", "wide", ["dequantize"], 1550),
    )
    for count in few, many:
        shards = [dict.fromkeys(names[first:count:4], weight) for first in range(4)]
        write_folder(tool.cwd / f"model-{count}", shards, {"model_type": "qwen3_moe"})
    for source, target, words, limit in jobs:
        peaks = {}
        for count in few, many:
            output = tool.cwd / f"{target}-{count}"
            command = tool.command(*words, tool.cwd / f"{source}-{count}", "-o", output)
            peaks[count] = measure([command], tool.environment()).peak_bytes
            assert len(read_report(output)["tensors"]) == count
        assert 0 < (peaks[many] - peaks[few]) / (many - few) < limit, target


def test_a_thousand_shards_with_few_file_descriptors(tool):
    weight = weights((2, 32))
    shards = [{f"model.layers.{n}.mlp.down_proj.weight": weight} for n in range(1000)]
    source = write_folder(tool.cwd / "model", shards, LLAMA.config())
    limited = replace(tool, executable=Path("prlimit")).using("--threads", "16")
    for words in (
        f"quantize {source.name} -o fp8 --part 1/2",
        f"quantize {source.name} -o fp8 --resume",
        "verify fp8",
        f"compare {source.name} fp8",
        "dequantize fp8 -o merged.safetensors",
    ):
        limited.run("--nofile=256", tool.executable, *words.split())
    assert len(read_folder(tool.cwd / "fp8")) == 2000
    first, *others = read_file(tool.cwd / "merged.safetensors").items()
    assert len(others) == 999
    for name, tensor in others:
        assert_same_tensor(tensor, first[1], name)


def test_a_small_job_fits_a_small_limit_on_data(tool):
    if is_sanitized(tool):
        pytest.skip("a sanitizer's own memory would be counted")
    source = write_sparse_file(tool.cwd / "in.safetensors", (64, 4096))
    limited = replace(tool, executable=Path("prlimit")).using("--threads=1", "--memory=2M")
    limited.run(f"--data={14 * MIB}", tool.executable, "quantize", source, "-o", "out.safetensors")
    assert (tool.cwd / "out.safetensors").read_bytes() == tool.quantize(source).read_bytes()
