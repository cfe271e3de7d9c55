"""The limits that the man page states, sizes that overflow, and paths that leave their folder."""

import gzip
import io
import json
import os
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.cli.robustness.scene import WEIGHT, shard
from tests.support.model_folder import INDEX, fingerprint
from tests.support.safetensors_file import frame_header, header_for
from tests.support.tensor import Tensor
from tests.support.tool import FAILED, MISUSE, assert_mentions

JSON_BYTES, NUMPY_HEADER_BYTES, NESTING, RANK = 100_000_000, 65_536, 64, 12
TENSORS, FOLDER_DEPTH = 1_000_000, 16


def refusal(tool, content, *options):
    (tool.cwd / "input").write_bytes(content)
    return tool.refuse("convert", "input", "-o", "out.safetensors", *options).replace(",", "")


def framed(text):
    return struct.pack("<Q", len(text)) + text.encode()


def npy(header, data=b""):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header.encode() + data


@pytest.mark.parametrize("wrap", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_header_size(tool, wrap):
    """The header itself is absent, so the refusal cannot have waited for it."""
    assert_mentions(refusal(tool, wrap(struct.pack("<Q", JSON_BYTES + 1) + b"{ " * 64)), JSON_BYTES)


@pytest.mark.parametrize("name", ["config.json", INDEX])
def test_json_file_size(tool, scene, name):
    os.truncate(scene.source / name, JSON_BYTES + 1)
    assert_mentions(tool.refuse(*scene.arguments).replace(",", ""), name, JSON_BYTES)


@pytest.mark.parametrize("zipped", [False, True])
def test_numpy_header_size(tool, zipped):
    def content(size):
        array = npy("{'descr':'<f4','fortran_order':False,'shape':(1,)}".ljust(size), bytes(4))
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("w.npy", array)
        return buffer.getvalue() if zipped else array

    assert_mentions(refusal(tool, content(NUMPY_HEADER_BYTES + 1)), NUMPY_HEADER_BYTES)
    (tool.cwd / "input").write_bytes(content(NUMPY_HEADER_BYTES))
    tool.run("inspect", "input")


@pytest.mark.parametrize("depth", [NESTING + 1, 1_000_000])
def test_nesting(tool, scene, depth):
    def nested(levels):
        return '{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    (scene.source / "config.json").write_text(nested(depth))
    assert_mentions(tool.refuse(*scene.arguments), "config.json", NESTING)
    entry = '{"w":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":' + nested(depth) + "}}"
    assert_mentions(refusal(tool, framed(entry)), NESTING)
    (scene.source / "config.json").write_text(nested(NESTING))
    tool.run(*scene.arguments)


def test_rank(tool):
    def contents(rank):
        yield header_for({"w": ("F32", [1] * rank)}) + bytes(4)
        yield npy(f"{{'descr':'<f4','fortran_order':False,'shape':{(1,) * rank}}}", bytes(4))

    for too_many, allowed in zip(contents(RANK + 1), contents(RANK), strict=True):
        assert_mentions(refusal(tool, too_many), "dimensions", RANK)
        (tool.cwd / "input").write_bytes(allowed)
        tool.run("inspect", "input")


@pytest.mark.slow
def test_tensor_count(tool):
    empty = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    content = frame_header({str(number): empty for number in range(TENSORS + 1)})
    assert_mentions(refusal(tool, content), "tensors", TENSORS)


def test_folder_depth(tool, scene):
    deep = scene.source.joinpath(*["d"] * (FOLDER_DEPTH + 1))
    deep.mkdir(parents=True)
    (deep / "note.txt").write_text("deep")
    assert_mentions(tool.refuse(*scene.arguments), FOLDER_DEPTH, "levels")


@pytest.mark.parametrize(
    ("shape", "offsets"),
    [
        ([2**32, 2**32], [0, 0]),  # wraps to no elements
        ([2**62 + 1], [0, 4]),  # wraps to four bytes
        ([2**63, 2], [0, 0]),
        ([2**64 + 1], [0, 4]),
        ([1], [2**64 - 4, 0]),
        ([1], [2**64, 2**64 + 4]),
        ([1], [2**63 - 2, 2**63 + 2]),
        ([1], [4, 0]),
        ([-1, -1], [0, 4]),
        ([1.5], [0, 4]),
        ([1], [-4, 0]),
        ([1e300], [0, 4]),
    ],
    ids=str,
)
def test_sizes_that_overflow(tool, shape, offsets):
    header = frame_header({WEIGHT: {"dtype": "F32", "shape": shape, "data_offsets": offsets}})
    assert_mentions(refusal(tool, header + bytes(4 if any(offsets) else 0)), WEIGHT)


@pytest.mark.parametrize("shape", [(0, 2**52), (2**52, 0), (2**40, 2**40, 0), (0, 2**40, 2**40)])
@pytest.mark.parametrize("scale", ["row", "tensor", "block", "group:1"])
def test_no_elements_in_vast_dimensions(tool, shape, scale):
    """Their scales alone could fill any disk."""
    (tool.cwd / "in.safetensors").write_bytes(header_for({WEIGHT: ("F32", shape)}))
    result = tool.attempt("quantize", "in.safetensors", "--scale", scale, "--layout", "native")
    assert result.returncode in (0, FAILED), result.stderr
    assert sum(path.stat().st_size for path in tool.cwd.iterdir()) < 100_000


@pytest.mark.parametrize("shape", [(2**32, 2**32), (2**62 + 1,), (2**64 + 1,), (-1,)], ids=str)
def test_numpy_sizes_that_overflow(tool, shape):
    content = npy(f"{{'descr':'<f4','fortran_order':False,'shape':{shape}}}", bytes(4))
    assert_mentions(refusal(tool, content), "input")


@pytest.mark.parametrize("name", ["../{}", "sub/../../{}", "{outside}/{}", "..\\{}", "C:/{}"])
def test_an_index_cannot_name_a_path_outside_its_folder(tool, scene, name):
    (scene.source / "sub").mkdir()
    (scene.source / shard(1)).rename(tool.cwd / shard(1))
    index = (scene.source / INDEX).read_text()
    path = json.dumps(name.format(shard(1), outside=tool.cwd))
    (scene.source / INDEX).write_text(index.replace(f'"{shard(1)}"', path))
    before = (tool.cwd / shard(1)).read_bytes()
    assert_mentions(tool.refuse(*scene.arguments), INDEX, "outside")
    assert (tool.cwd / shard(1)).read_bytes() == before
    scene.assert_unpublished()


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "a/../../escaped"])
def test_an_archive_cannot_name_a_path_outside_its_folder(tool, name):
    """Neither when it is read, nor in one that we write and someone unpacks."""
    (tool.cwd / "in").mkdir()
    np.savez(tool.cwd / "in/arrays.npz", **{name: np.ones((4, 32), np.float32)})
    (tool.cwd / "in/named.safetensors").write_bytes(header_for({name: ("F32", [1])}) + bytes(4))
    before = fingerprint(tool.cwd)
    for source in "in/arrays.npz", "in/named.safetensors":
        assert_mentions(tool.refuse("convert", source, "-o", "out.npz", "--no-report"), name)
    assert fingerprint(tool.cwd) == before


@pytest.mark.parametrize(
    ("option", "limit"),
    [
        ("--threads=1025", 1024),
        ("--device=cuda:" + ",".join(map(str, range(17))), "limit of 16"),
        ("--shape=" + "x".join("1" * (RANK + 1)), RANK),
        (f"--select={2**53}", "2^53"),
    ],
    ids=["threads", "gpus", "shape", "select"],
)
def test_limits_of_options(tool, option, limit):
    assert_mentions(tool.refuse("dequantize", "input", option, status=MISUSE), limit)


def test_long_names(tool):
    source = tool.write({"w" * 65_532: Tensor.of("F32", [1])})
    assert_mentions(tool.refuse("convert", source, "-o", "out.npz", status=MISUSE), 65_535)
    tool.run("convert", tool.write({"w" * 65_531: Tensor.of("F32", [1])}), "-o", "out.npz")
    assert_mentions(tool.refuse("convert", source, "-o", "o" * 250), 255)
    assert_mentions(tool.refuse("inspect", "i" * 256), 255)


def test_size_of_a_comfyui_marker(tool):
    marker = Tensor("U8", np.frombuffer(b"{}".ljust(4097), np.uint8))
    assert_mentions(tool.refuse("dequantize", tool.write({"fc.comfy_quant": marker})), 4096)


def test_kinds_of_config_groups(tool, scene):
    groups = {f"g{n}": {"weights": {"group_size": n + 1}} for n in range(257)}
    config = {"quant_method": "compressed-tensors", "config_groups": groups}
    (scene.source / "config.json").write_text(json.dumps({"quantization_config": config}))
    assert_mentions(tool.refuse(*scene.arguments), "limit of 256")


def test_a_limit_on_the_size_of_files(tool):
    source = tool.write({"w": Tensor.of("F32", np.ones(5000))})
    limited = replace(tool, executable=Path("prlimit"))
    words = "convert", source, "-o", "out.safetensors"
    assert_mentions(limited.refuse("--fsize=12345", tool.executable, *words), "12345 bytes")
