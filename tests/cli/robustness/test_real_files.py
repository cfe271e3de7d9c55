"""Files, paths and options as people have them."""

import json
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest

from tests.cli.robustness.scene import WEIGHT, weights, write_small_file
from tests.support.model_folder import INDEX, fingerprint, read_folder
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import MISUSE, Tool, assert_mentions, read_report

BOM = "\ufeff"


def compact(header):
    return json.dumps(header, separators=(",", ":"))


HEADER_STYLES = {
    **{f"{n} spaces": lambda header, n=n: compact(header) + " " * n for n in range(8)},
    "indented, CRLF": lambda header: json.dumps(header, indent=2).replace("\n", "\r\n"),
    "leading space": lambda header: " " + compact(header),
    "reversed keys": lambda header: compact(dict(reversed(header.items()))),
    "null metadata": lambda header: compact(header | {"__metadata__": None}),
    "unknown field": lambda header: compact({n: e | {"note": [1]} for n, e in header.items()}),
}


@pytest.mark.parametrize("style", HEADER_STYLES)
def test_unpadded_and_unaligned_safetensors(tool, style):
    tensors = {
        "flags": Tensor.of("U8", [1, 2, 3]),
        WEIGHT: weights((16, 64), dtype="F32"),
        "steps": Tensor.of("I64", [7]),
    }
    tidy = write_file(tool.cwd / "tidy.safetensors", dict(reversed(tensors.items())))
    data = write_file(tool.cwd / "odd.safetensors", tensors).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    del header["__metadata__"]
    text = HEADER_STYLES[style](header).encode()
    (tool.cwd / "odd.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data[end:])
    found = read_file(tool.quantize(tool.cwd / "odd.safetensors", to="found"))
    assert_same_tensors(found, read_file(tool.quantize(tidy)))


@pytest.mark.parametrize("metadata", [{"metadata": {}}, {}, {"metadata": {"total_size": 1.5e9}}])
def test_an_index_without_a_true_total_size(tool, scene, undisturbed, metadata):
    index = json.loads((scene.source / INDEX).read_text())
    (scene.source / INDEX).write_text(json.dumps(metadata | {"weight_map": index["weight_map"]}))
    tool.run(*scene.arguments)
    assert_same_tensors(read_folder(scene.output), read_folder(undisturbed[1]))


JSON_STYLES = {
    "BOM": lambda text: BOM + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "one line": lambda text: compact(json.loads(text)),
    "bare constants": lambda text: text.replace(
        "{", '{"limit": [0.0, Infinity, -Infinity, NaN],', 1
    ),
    "non-ASCII": lambda text: text.replace("{", '{"note": "Größe \\u00e9 \\ud83d\\ude00 模型",', 1),
}


@pytest.mark.parametrize("style", JSON_STYLES)
def test_json_as_editors_save_it(tool, scene, undisturbed, style):
    for path in scene.source / "config.json", scene.source / INDEX:
        path.write_bytes(JSON_STYLES[style](path.read_text()).encode())
    tool.run(*scene.arguments)
    assert_same_tensors(read_folder(scene.output), read_folder(undisturbed[1]))
    assert "quantization_config" in json.loads((scene.output / "config.json").read_bytes())
    restored = tool.dequantize(scene.output) / "config.json"
    original = (scene.source / "config.json").read_bytes()
    assert restored.read_bytes() == original.removeprefix(BOM.encode())


def test_a_hugging_face_cache(tool, scene):
    snapshot, blobs = tool.cwd / "cache/snapshots/0123abcd", tool.cwd / "cache/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for name, digest in scene.original.items():
        shutil.copy(scene.source / name, blobs / digest).chmod(0o444)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    tool.run("quantize", snapshot / INDEX, "-o", scene.output)
    scene.assert_published()
    assert not any(path.is_symlink() for path in scene.output.iterdir())


def test_upper_case_extensions(tool):
    source = write_small_file(tool.cwd / "MODEL.SAFETENSORS")
    tool.run("quantize", source)
    (output,) = (p for p in tool.cwd.iterdir() if p.name.lower() == "model.fp8.safetensors")
    assert output.read_bytes() == tool.quantize(source).read_bytes()
    tool.run("convert", source, "--to", "f32", "-o", "ARRAYS.NPZ")
    assert list(np.load(tool.cwd / "ARRAYS.NPZ")[WEIGHT].shape) == [16, 64]


def test_upper_case_extensions_in_a_folder(tool, scene, undisturbed):
    for path in list(scene.source.glob("*.safetensors")):
        path.rename(path.with_suffix(".SAFETENSORS"))
    index = scene.source / INDEX
    index.write_text(index.read_text().replace('.safetensors"', '.SAFETENSORS"'))
    tool.run(*scene.arguments)
    assert_same_tensors(read_folder(scene.output), read_folder(undisturbed[1]))


NAMES = "my model (v2)", "Größe 模型 🦙", "50%s [a*]", 'it\'s "new"', "-rf", "Llama-3.1"


@pytest.mark.parametrize("name", [*NAMES, os.fsdecode(b"latin\xe9"), "x" * 200])
def test_any_folder_name(tool, scene, name):
    scene.source.rename(tool.cwd / name)
    tool.run("quantize", "--", name + "/")
    assert fingerprint(tool.cwd / f"{name}-fp8") == scene.expected
    assert read_report(tool.cwd / f"{name}-fp8")["status"] == "ok"


@pytest.mark.parametrize("name", [*NAMES, "tab\tand\\slash", "<b>&amp;", "n" * 5000])
def test_any_tensor_name(tool, name):
    source = write_file(tool.cwd / "in.safetensors", {f"{name}.weight": weights((4, 32))})
    output = tool.quantize(source)
    assert read_file(output).keys() == {f"{name}.weight", f"{name}.weight_scale"}
    assert [tensor["name"] for tensor in read_report(output)["tensors"]] == [f"{name}.weight"]
    assert read_file(tool.dequantize(output)).keys() == {f"{name}.weight"}


def test_the_current_folder_as_input(tool, scene):
    inside = Tool(tool.executable, scene.source)
    inside.run("quantize", ".")
    assert fingerprint(tool.cwd / "model-fp8") == scene.expected


def test_a_locale_with_a_decimal_comma(tool, scene):
    definition = tool.cwd / "comma.def"
    definition.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    # localedef warns of the categories left out, and exits with 1.
    subprocess.run(["localedef", "-c", "-i", definition, tool.cwd / "comma"], capture_output=True)
    tool = tool.using(LOCPATH=str(tool.cwd), LC_NUMERIC="comma", LC_ALL="")
    if subprocess.check_output(["locale", "decimal_point"], env=tool.environment()) != b",\n":
        pytest.skip("no locale can be compiled here")
    tool.run(*scene.arguments, "--max-error", "0.05")
    scene.assert_published()
    assert 0.02 < read_report(scene.output)["totals"]["rel_l2"] < 0.03


@pytest.mark.parametrize(
    ("command", "option", "usual", "spellings"),
    [
        ("quantize", "--format", "e4m3", ["E4M3", "float8_e4m3fn", "torch.float8_e4m3fn", "fp8"]),
        ("quantize", "--format", "e5m2", ["float8_e5m2", "F8_E5M2"]),
        ("quantize", "--format", "nvfp4", ["NVFP4"]),
        ("quantize", "--scale", "block:8x32", ["BLOCK:8X32"]),
        ("quantize", "--layout", "native", ["Native"]),
        ("quantize", "--scale-type", "f32", ["float32", "FP32"]),
        ("convert", "--to", "bf16", ["BF16", "bfloat16", "torch.bfloat16"]),
        ("convert", "--to", "f16", ["float16", "fp16", "half"]),
        ("quantize", "--memory", "64M", ["64m", "64MB", "64MiB", "1G"]),
    ],
)
def test_option_values_in_other_spellings(tool, command, option, usual, spellings):
    source = write_file(tool.cwd / "in.safetensors", {WEIGHT: weights((16, 64), dtype="F32")})
    tool.run(command, source, option, usual, "-o", "usual.safetensors")
    for spelling in spellings:
        tool.run(command, source, f"{option}={spelling}", "-fo", "other.safetensors")
        found, expected = (tool.cwd / f"{stem}.safetensors" for stem in ("other", "usual"))
        assert found.read_bytes() == expected.read_bytes(), spelling


@pytest.mark.parametrize(
    ("words", "nearest"),
    [
        ("quantise in", "quantize"),
        ("quantize in --fromat e4m3", "--format"),
        ("quantize in --max_error 1", "--max-error"),
        ("quantize in --dryrun", "--dry-run"),
        ("quantize in --format e4m2", "e4m3"),
        ("quantize in --layout compressed", "compressed-tensors"),
        ("quantize in --device gpu", "cuda"),
        ("quantize in --max-error 0,05", "0,05"),
    ],
)
def test_a_mistyped_word_gets_the_nearest(tool, words, nearest):
    assert_mentions(tool.refuse(*words.split(), status=MISUSE), nearest)
