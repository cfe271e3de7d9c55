"""--select and --only: the right slices, from only the bytes that hold them."""

import os
from pathlib import Path

import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import read_folder
from tests.support.safetensors_file import from_bytes, header_for, read_file
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, MISUSE, assert_mentions

SELECTION, INDEXES = "3,0,3,8-15,19", [3, 0, 3, *range(8, 16), 19]


@pytest.mark.parametrize(
    "options",
    [
        "--scale row",
        "--scale tensor",
        "--scale block:3x20",
        "--format e3m2 --scale group:7",
        "--format e4m7",
        "--format nvfp4",
        "--format mxfp4",
    ],
)
@pytest.mark.parametrize("shape", [(20, 45), (20, 5, 45)], ids=str)
def test_select(tool, options, shape):
    source = tool.write(random_tensors({"w": shape}))
    quantized = tool.quantize(source, "--layout=native", "--include=w", *options.split())
    whole = read_file(tool.dequantize(quantized))["w"]
    expected = {"w": Tensor(whole.dtype, whole.stored[INDEXES])}
    assert_same_tensors(
        read_file(tool.dequantize(quantized, "-f", "--select", SELECTION)), expected
    )
    piped = tool.pipe(quantized.read_bytes(), "dequantize", "--select", SELECTION)
    assert_same_tensors(from_bytes(piped), expected)


def test_select_from_tiled_scales(tool):
    source = tool.write(random_tensors({"fc.weight": (288, 96)}))
    quantized = tool.quantize(source, "--layout=comfyui", "--format=nvfp4")
    whole = read_file(tool.dequantize(quantized))["fc.weight"].stored
    some = read_file(tool.dequantize(quantized, "-f", "--select=287,31-33,128"))["fc.weight"].stored
    assert some.tolist() == whole[[287, 31, 32, 33, 128]].tolist()


def test_an_index_out_of_range(tool):
    quantized = tool.quantize(tool.write(random_tensors({"fc.weight": (20, 8)})))
    result = tool.attempt("dequantize", quantized, "--select=0,18-20", "-o", "out.safetensors")
    assert result.returncode in (FAILED, MISUSE)
    assert_mentions(result.stderr, "fc.weight", "20")
    assert not (tool.cwd / "out.safetensors").exists()


@pytest.mark.parametrize("text", ["", "-1", "5-2", "1,,2", "1-", "a", "9" * 30])
def test_a_malformed_selection(tool, text):
    message = tool.refuse("dequantize", "any.safetensors", f"--select={text}", status=MISUSE)
    assert_mentions(message, "--select")


def test_only_keeps_a_weight_with_its_scales(tool):
    patterns = ["--only", "*.1.mlp.down_proj.weight", "--only", "model.norm.*"]
    quantized = tool.quantize(TINY_LLAMA, "--format=nvfp4")
    for command, source, options in [
        (tool.quantize, TINY_LLAMA, ["--format=nvfp4"]),
        (tool.dequantize, quantized, []),
        (tool.convert, quantized, []),
    ]:
        whole = read_folder(command(source, *options, "-f", to="whole"))
        expected = {n: t for n, t in whole.items() if "1.mlp.down" in n or "model.norm" in n}
        assert_same_tensors(
            read_folder(command(source, *options, *patterns, "-f", to="s")), expected
        )


def bytes_read_by(tool, *arguments):
    """Linux keeps a finished process's count until its parent collects it."""
    with tool.start(*arguments) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        counts = Path(f"/proc/{process.pid}/io")
        if not os.access(counts, os.R_OK):
            pytest.skip("this system does not show what a process has read")
        read = int(counts.read_text().split()[1])
        assert process.wait() == 0, process.stderr.read()
    return read


def test_only_the_needed_bytes_are_read(tool):
    rows, columns, overhead = 2**12, 2**14, 2**20
    entries = {}
    for name in "a", "b":
        entries[f"{name}.weight_scale"] = ("F32", (rows, 1))
        entries[f"{name}.weight"] = ("F8_E4M3", (rows, columns))
    with (tool.cwd / "big").open("wb") as file:
        file.write(header_for(entries))
        file.truncate(file.tell() + 2 * rows * (columns + 4))
    options = ["--only=b.weight", "--select=4000,100-162", "--device=cpu", "-o", "out.safetensors"]
    options += ["--threads=16"]  # few would map the bytes, which is not counted
    assert (
        64 * columns <= bytes_read_by(tool, "dequantize", "big", *options) < 64 * columns + overhead
    )
    assert read_file(tool.cwd / "out.safetensors")["b.weight"].shape == (64, columns)
