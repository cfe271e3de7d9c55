"""Every command between pipes: the bytes that files give, and never a short success."""

import contextlib
import gzip
import os
import shlex
import signal
import subprocess
import threading

import numpy as np
import pytest

from tests.support import oracle
from tests.support.model_folder import read_folder
from tests.support.oracle import Recipe
from tests.support.safetensors_file import from_bytes, in_reference_order, to_bytes
from tests.support.samples import linear_layers
from tests.support.tensor import assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, HANG_SECONDS, assert_mentions, parse_strictly


@pytest.fixture
def source(tool):
    return tool.write(read_folder(TINY_LLAMA))


@pytest.mark.parametrize("options", ["", "--scale tensor", "--format nvfp4", "--keep-above 0.026"])
def test_a_shell_pipeline(tool, source, options):
    program = shlex.quote(str(tool.executable))
    line = f"cat {source.name} | {program} quantize {options} | {program} dequantize | cat"
    piped = subprocess.check_output(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=tool.cwd,
        env=tool.environment(),
        timeout=HANG_SECONDS,
    )
    assert piped == tool.dequantize(tool.quantize(source, *options.split())).read_bytes()


@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe("fp8", "block"), Recipe(format="mxfp8")], ids=str
)
@pytest.mark.parametrize("scales_last", [False, True])
def test_scales_far_from_their_weights(tool, recipe, scales_last):
    tensors = read_folder(TINY_LLAMA)
    names = oracle.projections(tensors)
    ordered = list(in_reference_order(oracle.quantize(tensors, names, recipe)).items())
    content = to_bytes(dict(ordered[::-1] if scales_last else ordered))
    piped = tool.pipe(content, "dequantize", "--memory=256K")
    assert_same_tensors(from_bytes(piped), oracle.round_trip(tensors, names, recipe))
    (tool.cwd / "input").write_bytes(content)
    assert piped == tool.dequantize(tool.cwd / "input").read_bytes()


def test_commands_that_only_read(tool, source):
    quantized = tool.quantize(source)
    for arguments, piped in [
        (["inspect", "-"], quantized),
        (["verify", "-"], quantized),
        (["compare", source, "-"], quantized),
        (["compare", "-", quantized], source),
    ]:
        from_pipe = parse_strictly(tool.pipe(piped.read_bytes(), *arguments, "--json").decode())
        from_file = tool.json(*[piped if word == "-" else word for word in arguments])
        assert [e["name"] for e in from_pipe["tensors"]] == [
            e["name"] for e in from_file["tensors"]
        ]
        assert from_pipe["totals"]["rel_l2"] == pytest.approx(from_file["totals"]["rel_l2"], 1e-5)


def test_a_redirected_file_is_read_from_where_it_stands(tool, source):
    (tool.cwd / "padded").write_bytes(b"skip" + source.read_bytes())
    with (tool.cwd / "padded").open("rb", buffering=0) as file:
        file.seek(4)
        with tool.start("quantize", stdin=file) as process:
            assert process.communicate()[0] == tool.quantize(source).read_bytes()


def test_named_pipes(tool, source):
    for name in "in", "out":
        os.mkfifo(tool.cwd / name)
    feeder = threading.Thread(
        target=(tool.cwd / "in").write_bytes, args=[source.read_bytes()], daemon=True
    )
    feeder.start()
    with subprocess.Popen(
        ["cat", "out"], cwd=tool.cwd, stdout=(tool.cwd / "got").open("wb")
    ) as cat:
        try:
            tool.run("quantize", "in", "-o", "out", "--no-report")
            cat.wait(HANG_SECONDS)
        finally:
            cat.kill()
    assert (tool.cwd / "got").read_bytes() == tool.quantize(source).read_bytes()


def test_an_endless_stream_flows_and_ends_quietly_when_its_reader_leaves(tool):
    ones = np.ones(2**16, np.float16).tobytes()

    def feed(pipe):
        with contextlib.suppress(BrokenPipeError), pipe:
            while True:
                pipe.write(ones)

    # With no place to spool to, output can only come from streaming.
    tool = tool.using(TMPDIR=str(tool.cwd / "absent"))
    with tool.start("convert", "--dtype=f16", "--to=e4m3", "--memory=1M", "-q") as process:
        feeder = threading.Thread(target=feed, args=[process.stdin])
        feeder.start()
        received = process.stdout.read(2**23)
        process.stdout.close()
        feeder.join()
        assert (process.wait(HANG_SECONDS), process.stderr.read()) == (-signal.SIGPIPE, b"")
    assert received == b"\x38" * 2**23


def test_an_empty_raw_stream(tool):
    assert tool.pipe(b"", "convert", "--dtype=f16", "--to=f32") == b""


@pytest.mark.parametrize("extension", ["safetensors", "npy", "npz"])
@pytest.mark.parametrize("kept", [5, 30, 0.5, -1])
def test_a_truncated_stream(tool, extension, kept):
    source = tool.write(linear_layers([(40, 50)], "F32"))
    content = tool.convert(source, to=f"whole.{extension}").read_bytes()
    short = content[: len(content) // 2 if kept == 0.5 else kept]
    tool.pipe(short, "convert", "--to=f16", "-o", "out.safetensors", status=FAILED)
    assert not (tool.cwd / "out.safetensors").exists()


@pytest.mark.parametrize(
    "arguments", [["quantize"], ["convert", "--only=*embed*"], ["verify"]], ids=str
)
@pytest.mark.parametrize("damage", ["half", "no trailer", "checksum"])
def test_a_damaged_gzip(tool, source, arguments, damage):
    whole = gzip.compress(source.read_bytes(), 1)
    content = {
        "half": whole[: len(whole) // 2],
        "no trailer": whole[:-4],
        "checksum": whole[:-8] + bytes([whole[-8] ^ 1]) + whole[-7:],
    }[damage]
    (tool.cwd / "bad.gz").write_bytes(content)
    result = tool.attempt(*arguments, "bad.gz")
    assert result.returncode in (1, 3)
    assert_mentions(result.stdout + result.stderr, "bad.gz", "gzip")
    tool.pipe(content, *arguments, "-", status=result.returncode)
