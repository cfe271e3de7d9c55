"""Help, misuse, inspect, the dry run, and what a terminal shows."""

import re

import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import read_folder
from tests.support.safetensors_file import header_for
from tests.support.samples import linear_layers
from tests.support.terminal import run_on_terminal
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import MISUSE, assert_mentions, by_name, read_report

COMMANDS = {
    "quantize": "--format",
    "dequantize": "--select",
    "convert": "--overflow",
    "swiglu": "--split",
    "inspect": "--json",
    "verify": "--json",
    "compare": "--max-error",
}
HOSTILE_NAME = "\x1b]0;title\x07\x1b[2J\x9b31m\x7f\b.weight"


def test_help_lists_the_commands(tool):
    result = tool.run("--help")
    assert_mentions(result.stdout, *COMMANDS, "example")
    assert result.stderr == ""
    assert tool.run("-h").stdout == result.stdout


@pytest.mark.parametrize(("command", "option"), COMMANDS.items())
def test_help_of_a_command(tool, command, option):
    text = tool.run(command, "--help").stdout
    assert_mentions(text, option, f"fp8conv {command}", "example")
    assert max(map(len, text.splitlines())) <= 100


def test_version(tool):
    assert re.match(r"fp8conv \d+\.\d+\.\d+", tool.run("--version").stdout)


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("", "quantize"),
        ("squash M", "squash"),
        ("quantize M --frobnicate", "--frobnicate"),
        ("quantize M --format", "--format"),
        ("quantize M --format e9m9", "e9m9 e4m3 nvfp4"),
        ("quantize M --layout gguf", "gguf native"),
        ("quantize M --scale column", "column row"),
        ("quantize M --scale group:0", "group:0"),
        ("quantize M --scale group:-8", "group:-8"),
        ("quantize M --scale block:128", "block:128"),
        ("quantize M --scale block:4x4x4", "block:4x4x4"),
        ("quantize M --scale-type f64", "f64 pow2"),
        ("quantize M --format nvfp4 --scale row", "nvfp4 --scale"),
        ("quantize M --format mxfp4 --scale-type f32", "mxfp4 --scale-type"),
        ("quantize M --format e5m2 --layout compressed-tensors", "e5m2 native"),
        ("quantize M --layout fp8 --scale row", "fp8 block"),
        ("quantize M --layout comfyui --format mxfp4", "comfyui mxfp4"),
        ("quantize M --threads 0", "--threads"),
        ("quantize M --threads 2x", "2x"),
        ("quantize M --memory lots", "lots"),
        ("quantize M --seed 1.5", "1.5"),
        ("quantize M --device tpu", "tpu cuda"),
        ("quantize M --max-error -1", "--max-error"),
        ("quantize M --max-error nan", "--max-error"),
        ("quantize M --measure", "--dry-run"),
        ("quantize M --search --round stochastic", "--search --round"),
        ("quantize M --include nothing*", "nothing*"),
        ("quantize M --exclude nothing*", "nothing*"),
        ("quantize M --only nothing*", "nothing*"),
        ("quantize M --select 1", "--select"),
        ("dequantize M --format e4m3", "--format"),
        ("dequantize M --to e4m3", "--to convert"),
        ("convert M --to e2m1", "e2m1"),
        ("swiglu M --gate a", "--up"),
        ("compare M", "compare"),
        ("inspect M M", "inspect"),
    ],
)
def test_misuse(tool, line, facts):
    source = tool.write(linear_layers([(2, 32)]))
    words = [source if word == "M" else word for word in line.split()]
    assert_mentions(tool.refuse(*words, status=MISUSE), *facts.split())
    assert [path.name for path in tool.cwd.glob("*.safetensors")] == [source.name]


def test_an_unknown_instruction_set_is_misuse(tool):
    message = tool.using(FP8CONV_CPU="mmx").refuse("quantize", TINY_LLAMA, "-ox", status=MISUSE)
    assert_mentions(message, "FP8CONV_CPU", "mmx")


def test_a_name_after_two_dashes_is_an_input(tool):
    tool.write(linear_layers([(2, 8)]), to="-f")
    tool.run("quantize", "--", "-f.safetensors")
    assert (tool.cwd / "-f.fp8.safetensors").exists()


def test_inspect(tool):
    tensors = read_folder(TINY_LLAMA)
    assert_mentions(tool.run("inspect", TINY_LLAMA).stdout, *tensors, "bf16", "[256, 128]")
    report = tool.json("inspect", TINY_LLAMA)
    listed = {n: (e["dtype"], tuple(e["shape"]), e["bytes_in"]) for n, e in by_name(report).items()}
    assert listed == {name: ("bf16", t.shape, t.stored.nbytes) for name, t in tensors.items()}
    assert report["inputs"][0]["shards"] == 3
    assert not list(tool.cwd.iterdir())


def test_inspect_shows_the_layout_and_logical_shape(tool):
    output = tool.quantize(TINY_LLAMA, "--format", "mxfp4")
    entry = by_name(tool.json("inspect", output))["model.layers.0.mlp.down_proj.weight"]
    assert (entry["layout"], entry["shape"]) == ("compressed-tensors", [128, 256])
    assert_mentions(tool.run("inspect", output).stdout, "compressed-tensors", "mxfp4")


def sparse_model(path, rows):
    with path.open("wb") as file:
        file.write(header_for({"huge.weight": ("BF16", (rows, 2**15))}))
        file.truncate(file.tell() + rows * 2**16)
    return path


def test_inspect_and_the_dry_run_read_headers_only(tool):
    terabyte = sparse_model(tool.cwd / "huge.safetensors", 2**24)
    assert tool.json("inspect", terabyte)["totals"]["bytes_in"] == 2**40
    assert tool.json("quantize", terabyte, "--dry-run")["totals"]["bytes_out"] == 2**39 + 2**25


def test_the_dry_run_predicts_the_run_and_writes_nothing(tool):
    plan = tool.json("quantize", TINY_LLAMA, "-o", "out", "--dry-run")
    text = tool.run("quantize", TINY_LLAMA, "-o", "out", "--dry-run").stdout
    assert not list(tool.cwd.iterdir())
    assert_mentions(text, "embed_tokens", "embedding", "q_proj")
    real = read_report(tool.quantize(TINY_LLAMA))
    assert plan["dry_run"]
    assert plan["totals"]["bytes_out"] == real["totals"]["bytes_out"]
    for planned, done in zip(plan["tensors"], real["tensors"], strict=True):
        for key in "name", "action", "reason", "bytes_out":
            assert planned.get(key) == done.get(key)


def test_the_summary(tool):
    status, shown = run_on_terminal(tool, "quantize", TINY_LLAMA, "-o", "out", "--device=cpu")
    entries = read_report(tool.cwd / "out")["tensors"]
    worst = max(entries, key=lambda entry: entry.get("rel_l2", 0))
    assert status == 0
    assert_mentions(shown, "cpu", worst["name"], "wide", "%", "embedding")
    assert len(shown.splitlines()) <= 16


def test_only_results_go_to_stdout_and_only_terminals_get_progress(tool):
    result = tool.run("quantize", TINY_LLAMA, "-o", "out")
    assert result.stdout == ""
    assert "\x1b" not in result.stderr


def test_quiet(tool):
    assert run_on_terminal(tool, "quantize", TINY_LLAMA, "-o", "out", "-q") == (0, "")


@pytest.mark.parametrize("columns", [100, 40])
def test_progress_shows_rate_and_time_left(tool, columns):
    source = sparse_model(tool.cwd / "huge.safetensors", 2**20)
    arguments = ["quantize", source, "--dry-run", "--measure", "--threads=1", "--device=cpu"]
    _, shown = run_on_terminal(tool, *arguments, columns=columns, interrupt_at=r"\d%.*\r.*\d%.*\r")
    lines = [re.sub(r"\x1b\[[0-9;?]*\w", "", line) for line in shown.split("\r") if "%" in line]
    assert max(map(len, lines)) < columns
    assert columns < 80 or re.search(r"B/s.*left", lines[-1])


def test_binary_is_never_written_to_a_terminal(tool):
    status, shown = run_on_terminal(tool, "quantize", TINY_LLAMA, "-o", "-")
    assert status != 0
    assert_mentions(shown, "terminal")
    assert "data_offsets" not in shown


def test_a_terminal_is_not_read_as_input(tool):
    assert run_on_terminal(tool, "quantize")[0] == MISUSE


@pytest.mark.parametrize(
    "line",
    ["inspect M", "quantize M", "quantize M --dry-run", "quantize M --max-error 0", "compare M M"],
)
def test_control_characters_in_names_never_reach_the_terminal(tool, line):
    source = tool.write(random_tensors({HOSTILE_NAME: (4, 8)}), to="\x1b[2Jfile")
    _, shown = run_on_terminal(tool, *[source if word == "M" else word for word in line.split()])
    assert "title" in shown
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x08\x7f\x9b]", shown)


def test_without_a_gpu_auto_falls_back_and_cuda_fails(tool):
    tool = tool.using(CUDA_VISIBLE_DEVICES="")
    assert read_report(tool.quantize(TINY_LLAMA))["device"]["kind"] == "cpu"
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", "--device=cuda")
    assert_mentions(message, "cuda", "--device cpu")
    assert not (tool.cwd / "out").exists()
