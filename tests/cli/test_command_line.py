"""Options that override others, pasted text, and streams that do not block."""

import fcntl
import os
import subprocess
import termios
import time

import pytest

from tests.support.samples import linear_layers
from tests.support.tool import HANG_SECONDS, MISUSE, assert_mentions, read_report


@pytest.fixture
def source(tool):
    return tool.write(linear_layers([(2, 32), (4, 32)]))


@pytest.mark.parametrize(
    ("first", "second", "warning"),
    [
        ("--format nvfp4", "--format=e5m2", "--format e5m2 overrides --format nvfp4"),
        ("--scale tensor", "--scale row", "--scale row overrides --scale tensor"),
        ("--max-error 0", "--max-error 1", "--max-error 1 overrides --max-error 0"),
        ("--output other", "", "--output quantized.safetensors overrides --output other"),
        ("--include *2x*", "--exclude *2x*", "--exclude *2x* overrides --include *2x*"),
    ],
)
def test_the_last_value_holds_with_a_warning(tool, source, first, second, warning):
    output = tool.cwd / "quantized.safetensors"
    result = tool.run("quantize", source, "-q", *first.split(), *second.split(), "-o", output.name)
    assert f"warning: {warning}" in result.stderr
    assert warning in str(read_report(output)["warnings"])
    assert output.read_bytes() == tool.quantize(source, *second.split(), to="plain").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        "--format fp8 --format E4M3",
        "--memory 1G --memory 1024M",
        "--scale block --scale block:128x128",
        "-o out -o out -f --force",
        "--include * --exclude *2x* --include *4x*",
        "--only *2x* --only *4x*",
    ],
)
def test_a_repetition_that_overrides_nothing_is_silent(tool, source, options):
    assert tool.run("quantize", source, "-q", *options.split()).stderr == ""


@pytest.mark.parametrize(
    ("words", "what"),
    [
        (["\u2014format", "nvfp4"], "dash"),
        (["\u2013\u2013search"], "dash"),
        (["\u2212f"], "dash"),
        (["-o", "\u201cmy", "model\u201d"], "quote"),
        (["--report=\u2018r.json\u2019"], "quote"),
        (["\u00a0--search"], "space"),
        (["-o", "out\u00a0--search"], "space"),
    ],
    ids=ascii,
)
def test_pasted_text_is_misuse(tool, source, words, what):
    assert_mentions(tool.refuse("quantize", source, *words, status=MISUSE), what, "pasted")
    assert list(tool.cwd.iterdir()) == [source]


def test_a_file_may_have_such_a_name(tool, source):
    source.rename(tool.cwd / "\u2014draft")
    tool.run("quantize", "\u2014draft", "-o", "./\u201cfinal\u201d")
    assert (tool.cwd / "\u201cfinal\u201d").is_file()


@pytest.mark.parametrize("device", ["gpu", "GPU", "gpu:0", "0"])
def test_a_gpu_is_called_cuda(tool, device):
    assert "mean cuda?" in tool.refuse("quantize", "in", "--device", device, status=MISUSE)


def bytes_waiting(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), "little")


@pytest.mark.parametrize(
    ("stream", "line"),
    [
        ("stdout", "inspect model.safetensors"),
        ("stdout", "quantize model.safetensors --dry-run"),
        ("stderr", "verify " + " ".join(f"absent-{n}" for n in range(500))),
    ],
    ids=["inspect", "dry run", "errors"],
)
def test_text_waits_for_a_full_pipe_that_does_not_block(tool, stream, line):
    tool.write(linear_layers([(2, n) for n in range(1, 400)]))
    expected = tool.attempt(*line.split())
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    capacity = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    assert len(getattr(expected, stream)) > 2 * capacity
    command, environment = tool.command(*line.split()), tool.environment()
    with subprocess.Popen(command, cwd=tool.cwd, env=environment, **{stream: writer}) as process:
        os.close(writer)
        while bytes_waiting(reader) < capacity and process.poll() is None:
            time.sleep(0.01)
        with os.fdopen(reader) as pipe:
            assert pipe.read() == getattr(expected, stream)
        assert process.wait(HANG_SECONDS) == expected.returncode
