"""The JSON report: its form, and its figures against float64 from the stored bytes."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.model_folder import read_folder
from tests.support.oracle import COMFYUI_RECIPES, INTEGER_RECIPES, PRESET_RECIPES, RECIPES, Recipe
from tests.support.report import assert_figures, assert_follows_schema
from tests.support.safetensors_file import read_file
from tests.support.samples import WHOLE_GROUP_SHAPES, awkward_weight, linear_layers
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import (
    CHECK_FAILED,
    FAILED,
    MISUSE,
    assert_mentions,
    by_name,
    parse_strictly,
    read_report,
    report_path,
)

NARROW_RECIPES = [Recipe("native", "group:24", form) for form in ("e4m7", "e3m2", "e2m1")]


def check_figures(tool, tensors, recipe, *options):
    output = tool.quantize(tool.write(tensors), *recipe.options, *options)
    report, stored = read_report(output), read_file(output)
    loaded = {name: oracle.load(stored, name, recipe, t.shape[-1]) for name, t in tensors.items()}
    expected = {name: loaded[name].figures(tensor) for name, tensor in tensors.items()}
    for name, entry in by_name(report).items():
        assert_figures(entry, expected[name])
    totals = oracle.error_between(
        np.concatenate([tensor.exact_values().ravel() for tensor in tensors.values()]),
        np.concatenate([quantized.values().ravel() for quantized in loaded.values()]),
    )
    for count in "saturated", "underflowed":
        totals[count] = sum(figures[count] for figures in expected.values())
    assert_figures(report["totals"], totals)


@pytest.mark.parametrize("options", [[], ["--search"]], ids=str)
@pytest.mark.parametrize(
    "recipe",
    RECIPES[:6] + PRESET_RECIPES + COMFYUI_RECIPES + INTEGER_RECIPES + NARROW_RECIPES,
    ids=str,
)
def test_figures(tool, recipe, options):
    check_figures(tool, linear_layers(WHOLE_GROUP_SHAPES), recipe, *options)


@pytest.mark.parametrize("dtype", ["F64", "F32", "F16", "BF16"])
def test_figures_where_f32_squares_would_overflow_or_vanish(tool, dtype):
    tiny = awkward_weight(dtype).stored[130:132]
    tensors = {"odd.weight": awkward_weight(dtype), "tiny.weight": Tensor(dtype, tiny)}
    check_figures(tool, tensors, Recipe("native"))


def test_figures_of_a_tensor_in_many_chunks(tool):
    check_figures(tool, linear_layers([(700, 1500)]), Recipe(), "--memory=256K", "--threads=3")


def test_an_exact_result_has_no_error(tool):
    exact, zeros = Tensor.of("F32", [[448, 1, -0.5]]), Tensor.of("F32", [[0, 0]])
    output = tool.quantize(tool.write({"exact.weight": exact, "zero.weight": zeros}))
    entries = by_name(read_report(output))
    for name in "exact.weight", "zero.weight":
        assert_figures(entries[name], {"rel_l2": 0, "max_abs_error": 0, "snr_db": None})


def test_describes_the_run(tool):
    output = tool.quantize(TINY_LLAMA, "--scale=block", "--device=cpu", "--threads=3")
    report, before, after = read_report(output), read_folder(TINY_LLAMA), read_folder(output)
    assert_follows_schema(report)
    assert (report["status"], report["command"], report["errors"]) == ("ok", "quantize", [])
    assert_mentions(str(report["recipe"]), "e4m3", "block", "compressed-tensors", "nearest")
    assert (report["device"]["kind"], report["device"]["threads"]) == ("cpu", 3)
    assert report["device"]["reason"]
    assert report["memory"]["peak_resident_bytes"] > 2**20
    assert report["stages"]["kernel"] > 0

    totals, entries = report["totals"], by_name(report)
    wide = before.keys() - oracle.projections(before)
    assert totals["bytes_in"] == sum(tensor.stored.nbytes for tensor in before.values())
    assert totals["bytes_out"] == sum(tensor.stored.nbytes for tensor in after.values())
    assert totals["bytes_left_wide"] == sum(before[name].stored.nbytes for name in wide)
    assert totals["gb_per_s"] == pytest.approx(totals["bytes_in"] / totals["seconds"] / 1e9, 1e-3)
    assert list(entries) == list(before)
    assert {name for name, entry in entries.items() if entry["action"] == "copied"} == wide
    assert all(entries[name]["reason"] for name in wide)
    assert_mentions(entries["model.embed_tokens.weight"]["reason"], "embedding")


def test_every_command_follows_the_schema(tool):
    source = tool.write(linear_layers([(2, 32)]))
    quantized = tool.quantize(source)
    outputs = [tool.dequantize(quantized), tool.convert(source, "--to=e5m2"), tool.swiglu(source)]
    reports = [
        *map(read_report, outputs),
        tool.json("inspect", quantized),
        tool.json("verify", quantized),
        tool.json("compare", source, quantized),
        tool.json("quantize", source, "--dry-run"),
        tool.json("quantize", source, "--dry-run", "--measure"),
    ]
    for report in reports:
        assert_follows_schema(report)
    actions = [report["tensors"][0]["action"] for report in reports[:6]]
    assert actions == ["dequantized", "converted", "swiglu", "listed", "checked", "compared"]


def test_a_failed_run_has_a_report(tool):
    source = tool.write({"bad.weight": Tensor.of("F32", [[1, np.nan]])})
    tool.run("quantize", source, "-o", "out.safetensors", status=FAILED)
    report = read_report(tool.cwd / "out.safetensors")
    assert_follows_schema(report)
    assert report["status"] == "failed"
    (error,) = report["errors"]
    assert (error["file"], error["tensor"]) == (str(source), "bad.weight")


def test_where_the_report_goes(tool):
    source = tool.write(linear_layers([(2, 8)]))
    assert not report_path(tool.quantize(source, "--no-report", to="a")).exists()
    assert not report_path(tool.quantize(source, "--report", "mine.json", to="b")).exists()
    assert parse_strictly((tool.cwd / "mine.json").read_text())["status"] == "ok"
    printed = tool.run("quantize", source, "-o", "c.safetensors", "--report", "-").stdout
    assert parse_strictly(printed)["status"] == "ok"
    tool.pipe(source.read_bytes(), "quantize")
    assert [path.name for path in tool.cwd.glob("*.json")] == ["mine.json"]


def test_report_and_data_cannot_share_stdout(tool):
    source = tool.write(linear_layers([(2, 8)]))
    assert_mentions(tool.refuse("quantize", source, "-o-", "--report=-", status=MISUSE), "report")


def test_the_report_never_replaces_the_input(tool):
    source = tool.write(linear_layers([(2, 8)]))
    before = source.read_bytes()
    for option in "--report", "--html":
        assert tool.attempt("quantize", source, "-f", option, source).returncode in (FAILED, MISUSE)
        assert source.read_bytes() == before


@pytest.mark.parametrize("magnitude", [1e60, 1e200, 1e-200])
def test_f64_beyond_the_range_of_f32_is_not_lost_in_silence(tool, magnitude):
    values = np.random.RandomState(0).standard_normal((8, 32)) * magnitude
    source = tool.write({"fc.weight": Tensor.of("F64", values)})
    assert_mentions(tool.run("quantize", source, "-q").stderr, "warning", "fc.weight", "lost")
    tool.refuse("quantize", source, "-o", "gated", "--max-error=0.9", status=CHECK_FAILED)
