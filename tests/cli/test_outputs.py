"""Where output goes, what it may replace, and what a refusal leaves behind."""

import shutil

import numpy as np
import pytest

from tests.support.model_folder import INDEX, fingerprint, shard_name
from tests.support.safetensors_file import read_file
from tests.support.samples import linear_layers
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, MISUSE, assert_mentions, parse_strictly, report_path


@pytest.fixture
def source(tool):
    return tool.write(linear_layers([(2, 32)]))


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TINY_LLAMA, tmp_path / "Llama")


def entries_but_reports(folder):
    return {path.name for path in folder.iterdir() if not path.name.endswith(".report.json")}


@pytest.mark.parametrize(
    ("line", "tag"),
    [
        ("quantize", "fp8"),
        ("quantize --format nvfp4", "nvfp4"),
        ("quantize --format e5m2", "e5m2"),
        ("convert --to f16", "f16"),
        ("convert --to e4m3", "e4m3"),
        ("convert", "converted"),
        ("swiglu", "swiglu"),
    ],
)
def test_the_default_output_lies_beside_the_input(tool, source, line, tag):
    (tool.cwd / "sub").mkdir()
    source.rename(tool.cwd / "sub" / source.name)
    tool.run(*line.split(), "sub/model.safetensors")
    name = f"model.{tag}.safetensors"
    assert fingerprint(tool.cwd / "sub").keys() == {source.name, name, f"{name}.report.json"}


@pytest.mark.parametrize("spelling", ["Llama", "Llama/", "./Llama/.", f"Llama/{INDEX}"])
def test_the_default_output_of_a_folder(tool, model, spelling):
    tool.run("quantize", spelling)
    assert entries_but_reports(tool.cwd) == {model.name, "Llama-fp8"}
    assert report_path(tool.cwd / "Llama-fp8").exists()


def test_a_file_goes_into_an_existing_directory(tool, source):
    (tool.cwd / "out").mkdir()
    tool.run("quantize", source, "-o", "out")
    assert (tool.cwd / "out" / source.name).read_bytes() == tool.quantize(source).read_bytes()


def test_several_inputs_go_into_a_directory(tool, source, model):
    (tool.cwd / "bad.safetensors").write_bytes(b"not a model")
    message = tool.refuse("quantize", source, "bad.safetensors", model, "-o", "out", "--report=r")
    assert_mentions(message, "bad.safetensors")
    assert (tool.cwd / "out" / source.name).read_bytes() == tool.quantize(source).read_bytes()
    assert fingerprint(tool.cwd / "out" / model.name) == fingerprint(tool.quantize(model))
    inputs = parse_strictly((tool.cwd / "r").read_text())["inputs"]
    assert [entry["status"] for entry in inputs] == ["ok", "failed", "ok"]


def test_an_existing_file_needs_force(tool, source):
    output = tool.quantize(source)
    before = fingerprint(tool.cwd)
    message = tool.refuse("quantize", source, "-o", output, "--format=e5m2")
    assert_mentions(message, output.name, "-f")
    assert fingerprint(tool.cwd) == before
    tool.quantize(source, "--format=e5m2", "-f")
    assert read_file(output)["layer_2x32.weight"].dtype == "F8_E5M2"


def test_force_replaces_a_whole_folder(tool):
    output = tool.quantize(TINY_LLAMA)
    fresh = fingerprint(output)
    (output / shard_name(4, 9)).write_bytes(b"stale")
    assert_mentions(tool.refuse("quantize", TINY_LLAMA, "-o", output), output.name, "-f")
    assert fingerprint(tool.quantize(TINY_LLAMA, "-f")) == fresh
    assert entries_but_reports(tool.cwd) == {output.name}


def test_force_spares_a_folder_that_is_no_model(tool):
    (tool.cwd / "photos").mkdir()
    (tool.cwd / "photos" / "cat.jpg").write_bytes(b"cat")
    assert_mentions(tool.refuse("quantize", TINY_LLAMA, "-f", "-o", "photos"), "photos")
    assert fingerprint(tool.cwd / "photos").keys() == {"cat.jpg"}


@pytest.mark.parametrize("output", ["model.safetensors", "./link.safetensors", "hard.safetensors"])
def test_the_input_file_is_never_replaced(tool, source, output):
    (tool.cwd / "link.safetensors").symlink_to(source)
    (tool.cwd / "hard.safetensors").hardlink_to(source)
    before = source.read_bytes()
    result = tool.attempt("quantize", source, "-f", "-o", output)
    assert result.returncode in (FAILED, MISUSE)
    assert_mentions(result.stderr, "input")
    assert source.read_bytes() == before


@pytest.mark.parametrize("output", ["Llama", "Llama/", ".", f"Llama/{shard_name(1, 3)}"])
def test_the_input_folder_is_never_replaced(tool, model, output):
    assert tool.attempt("quantize", model, "-f", "-o", output).returncode in (FAILED, MISUSE)
    assert fingerprint(model) == fingerprint(TINY_LLAMA)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("option", ["--scale=row", "--scale=tensor", "--format=nvfp4"])
def test_a_nonfinite_weight_fails_and_keeps_the_old_output(tool, source, value, option):
    output = tool.quantize(source)
    before, values = output.read_bytes(), np.ones((40, 64))
    values[39, 63] = value
    tool.write(
        {"good.weight": Tensor.of("F16", [[1] * 16]), "bad.weight": Tensor.of("F16", values)}
    )
    message = tool.refuse("quantize", source, "-f", "-o", output, option)
    assert_mentions(message, source.name, "bad.weight", "--nonfinite")
    assert output.read_bytes() == before
    assert entries_but_reports(tool.cwd) == {source.name, output.name}


def test_a_missing_input(tool):
    assert_mentions(tool.refuse("quantize", "absent.safetensors"), "absent.safetensors", "no such")


@pytest.mark.parametrize(
    ("content", "facts"),
    [
        (b"", ["empty"]),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", ["lfs pull"]),
        (b"GGUF\3\0\0\0" + bytes(64), ["gguf"]),
        (b"\x28\xb5\x2f\xfd" + bytes(64), ["zstd"]),
        (b"<!DOCTYPE html><html></html>", ["page"]),
        (bytes(range(7, 200)), ["--dtype"]),
    ],
    ids=["empty", "lfs", "gguf", "zstd", "html", "raw"],
)
def test_foreign_files_are_named(tool, content, facts):
    (tool.cwd / "x.safetensors").write_bytes(content)
    assert_mentions(tool.refuse("quantize", "x.safetensors"), "x.safetensors", *facts)
    assert entries_but_reports(tool.cwd) == {"x.safetensors"}


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_damaged_shard_is_named_before_anything_is_written(tool, model, damage):
    shard = model / shard_name(3, 3)
    shard.write_bytes(shard.read_bytes()[:-1])
    if damage == "missing":
        shard.unlink()
    assert_mentions(tool.refuse("quantize", model), shard.name, "download")
    assert entries_but_reports(tool.cwd) == {model.name}


def test_a_scale_name_that_is_taken(tool):
    tensors = linear_layers([(2, 8)]) | {"layer_2x8.weight_scale": Tensor.of("I64", [1])}
    assert_mentions(tool.refuse("quantize", tool.write(tensors)), "layer_2x8.weight_scale")


def test_nothing_to_quantize_draws_a_warning(tool):
    source = tool.write({"norm.weight": Tensor.of("F32", [1, 2])})
    assert_mentions(tool.run("quantize", source, "-q").stderr, source.name, "--include")


def test_nothing_to_dequantize_draws_a_warning(tool, source):
    assert_mentions(tool.run("dequantize", source, "-q").stderr, source.name, "quantized")


@pytest.mark.parametrize("force", [[], ["-f"]], ids=["plain", "forced"])
@pytest.mark.parametrize(
    "names",
    [
        "mine.safetensors",
        "config.json model.safetensors .git/HEAD",
        "config.json model.safetensors src/train.py",
    ],
)
def test_force_spares_a_folder_that_holds_more_than_a_model(tool, names, force):
    for name in names.split():
        path = tool.cwd / "keep" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    before = fingerprint(tool.cwd / "keep")
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "keep", *force)
    assert_mentions(message, "keep", "even -f")
    assert fingerprint(tool.cwd / "keep") == before


@pytest.mark.parametrize("described", [True, False])
def test_force_replaces_an_earlier_output_with_the_inputs_subfolders(tool, source, described):
    model = tool.cwd / "model"
    for folder in "pooling", ".git":
        (model / folder).mkdir(parents=True)
        (model / folder / "settings.json").write_text("{}")
    source.rename(model / source.name)
    if described:
        (model / "config.json").write_text("{}")
    tool.quantize(model)
    output = tool.quantize(model, "-f", "--format=e5m2")
    assert read_file(output / source.name)["layer_2x32.weight"].dtype == "F8_E5M2"
    assert (output / "pooling" / "settings.json").exists()


@pytest.mark.parametrize("name", ["out.gguf", "out.pt", "out.pth", "out.onnx"])
def test_the_extension_of_a_format_that_is_not_written(tool, source, name):
    assert_mentions(tool.refuse("quantize", source, "-o", name, status=MISUSE), name, "safetensors")
    assert entries_but_reports(tool.cwd) == {source.name}
    tool.run("quantize", source, "-o", name, "--container=safetensors")
    assert (tool.cwd / name).read_bytes() == tool.quantize(source).read_bytes()
