"""compare, and the error budgets: --max-error, --keep-above and --measure."""

import re

import numpy as np
import pytest

from tests.support import oracle
from tests.support.dialects import all_dialects
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_folder, write_folder
from tests.support.oracle import Recipe
from tests.support.report import assert_figures
from tests.support.selection import ignored_by, quantized_names
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import CHECK_FAILED, assert_mentions, by_name, read_report

DIALECTS = all_dialects()


def decoded(tensors, recipe):
    return oracle.round_trip(tensors, oracle.projections(tensors), recipe, "F32")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, Recipe()),
        (Recipe(format="nvfp4"), None),
        (Recipe("fp8", "block"), Recipe("native", "group:7", "e3m2")),
    ],
    ids=str,
)
def test_figures_whatever_the_sharding(tool, first, second):
    tensors = read_folder(TINY_LLAMA)
    shuffled = write_folder(tool.cwd / "shuffled", [dict(sorted(tensors.items())[::-1])], {})
    a = tool.quantize(TINY_LLAMA, *first.options, to="a") if first else TINY_LLAMA
    b = tool.quantize(shuffled, *second.options, to="b") if second else shuffled
    left, right = (decoded(tensors, each) if each else tensors for each in (first, second))
    report = tool.json("compare", a, b, "--memory=256K")
    entries, names = by_name(report), oracle.projections(tensors)
    assert entries.keys() == tensors.keys()
    for name in tensors:
        if name in names:
            assert_figures(
                entries[name], oracle.error_between(left[name].values(), right[name].values())
            )
        else:
            assert entries[name]["rel_l2"] == 0
    both = (np.concatenate([side[n].values().ravel() for n in tensors]) for side in (left, right))
    assert_figures(report["totals"], oracle.error_between(*both))
    assert_mentions(
        tool.run("compare", a, b).stdout, max(names, key=lambda n: entries[n]["rel_l2"])
    )


@pytest.mark.parametrize(
    "name", ["gpt-oss", "comfy-nvfp4", "modelopt-block", "fp8-stacked-experts"]
)
def test_other_dialects_equal_their_values(tool, name):
    wide = tool.write(DIALECTS[name].expected("F32"), to="wide")
    report = tool.json("compare", wide, DIALECTS[name].write(tool.cwd / "model"), "--max-error=0")
    assert report["totals"]["max_abs_error"] == 0


def test_stacked_experts_against_their_split_form(tool):
    shapes = {"gate_up_proj": (2, 64, 48), "down_proj": (2, 48, 32)}
    stacks = random_tensors({f"model.layers.0.mlp.experts.{n}": s for n, s in shapes.items()})
    model = write_folder(tool.cwd / "model", [stacks], {"model_type": "qwen3_moe"})
    output = tool.quantize(model)
    expected = {"rel_l2": read_report(output)["totals"]["rel_l2"]}
    assert_figures(tool.json("compare", model, output)["totals"], expected)


def test_lone_arrays_match_whatever_their_names(tool):
    values = np.random.RandomState(0).standard_normal((30, 7))
    np.save(tool.cwd / "a.npy", np.asfortranarray(values))
    other = tool.write({"named": Tensor.of("F32", values)})
    expected = oracle.error_between(values, values.astype(np.float32))
    assert_figures(tool.json("compare", "a.npy", other)["totals"], expected)


def test_missing_extra_misshapen_and_differing_tensors_fail(tool):
    a = random_tensors({"same": (2, 3), "lost": (2,), "bent": (2, 3)}) | {
        "ids": Tensor.of("I64", [1])
    }
    b = random_tensors({"same": (2, 3), "novel": (2,), "bent": (3, 2)}) | {
        "ids": Tensor.of("I64", [2])
    }
    arguments = ["compare", tool.write(a, to="a"), tool.write(b, to="b")]
    report = tool.json(*arguments, status=CHECK_FAILED)
    assert {name: entry["action"] for name, entry in by_name(report).items()} == {
        "same": "compared",
        "lost": "missing",
        "novel": "extra",
        "bent": "misshapen",
        "ids": "differs",
    }
    result = tool.run(*arguments, status=CHECK_FAILED)
    assert_mentions(result.stdout + result.stderr, "lost", "novel", "bent", "ids")


@pytest.mark.parametrize(
    ("a", "b"), [(1, np.nan), (1, np.inf), (np.nan, 1), (np.inf, -np.inf), (0, 1)]
)
def test_no_budget_covers_a_nonfinite_difference(tool, a, b):
    files = [tool.write({"x": Tensor.of("F32", [v, 0])}, to=n) for n, v in (("a", a), ("b", b))]
    tool.json("compare", *files, "--max-error=1e30", status=CHECK_FAILED)
    tool.json("compare", files[0], files[0], "--max-error=0")


@pytest.mark.parametrize("line", ["quantize", "convert --to e4m3"])
def test_max_error(tool, line):
    tool.run(*line.split(), TINY_LLAMA, "-o", "free")
    errors = {e["name"]: e.get("rel_l2", 0) for e in read_report(tool.cwd / "free")["tensors"]}
    ranked = sorted(errors, key=errors.get, reverse=True)
    budget = (errors[ranked[1]] + errors[ranked[2]]) / 2

    arguments = [*line.split(), TINY_LLAMA, "-o", "gated", "--max-error"]
    assert_mentions(tool.refuse(*arguments, budget, status=CHECK_FAILED), *ranked[:2])
    report = read_report(tool.cwd / "gated")
    assert report["status"] == "over_budget"
    assert {error["tensor"] for error in report["errors"]} == set(ranked[:2])
    assert [path.name for path in tool.cwd.glob("*gated*")] == ["gated.report.json"]
    tool.run(*arguments, errors[ranked[0]] * 1.001)
    assert fingerprint(tool.cwd / "gated") == fingerprint(tool.cwd / "free")

    report = tool.json("compare", TINY_LLAMA, "free", "--max-error", budget, status=CHECK_FAILED)
    assert {error["tensor"] for error in report["errors"]} == set(ranked[:2])


def test_max_error_keeps_the_old_output_and_works_without_a_report(tool):
    before = fingerprint(tool.quantize(TINY_LLAMA, to="out"))
    options = ["--format=mxfp4", "--max-error=0.05", "--no-report", "-q", "-f"]
    tool.refuse("quantize", TINY_LLAMA, "-o", "out", *options, status=CHECK_FAILED)
    assert fingerprint(tool.cwd / "out") == before


def test_keep_above(tool):
    tensors = read_folder(TINY_LLAMA)
    hard = ["model.layers.0.self_attn.k_proj.weight", "model.layers.1.mlp.down_proj.weight"]
    for name in hard:
        # Beside a maximum of 448, 17 lies halfway between two codes: an error of about 5%.
        values = np.full(tensors[name].shape, 17.0 * 16)
        values[:, 0] = 448
        tensors[name] = Tensor.of("BF16", values)
    model = write_folder(tool.cwd / "model", [tensors], {})
    output = tool.quantize(model, "--keep-above=0.04", "--max-error=0.04")
    wide = {*hard, *(hard[0].replace("k_proj", part) for part in ("q_proj", "v_proj"))}
    assert quantized_names(output) == set(oracle.projections(tensors)) - wide
    assert all(ignored_by(output, name) for name in wide)
    assert_mentions(by_name(read_report(output))[hard[1]]["reason"], "--keep-above")
    by_hand = tool.quantize(model, *(f"--exclude={name}" for name in hard), to="by-hand")
    assert fingerprint(output) == fingerprint(by_hand)


def test_measure_predicts_each_recipe_and_writes_no_model(tool):
    arguments = ["quantize", TINY_LLAMA, "-o", "out", "--dry-run", "--measure"]
    assert_mentions(tool.run(*arguments).stdout, "e4m3", "block", "mxfp4", "nvfp4")
    measurements = tool.json(*arguments)["measurements"]
    assert not list(tool.cwd.iterdir())
    assert len(measurements) >= 4
    for measured in measurements:
        recipe = Recipe(**{key: measured["recipe"][key] for key in ("layout", "scale", "format")})
        search = ["--search"] if measured["recipe"]["search"] else []
        report = read_report(tool.quantize(TINY_LLAMA, "-f", *recipe.options, *search))
        worst = max(entry.get("rel_l2", 0) for entry in report["tensors"])
        real = {key: report["totals"][key] for key in ("rel_l2", "bytes_out")}
        assert_figures(measured, real | {"worst_rel_l2": worst})


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("option", "parts"),
    [
        ("--only=*gate_up_proj*", "0.gate 0.up 1.gate 1.up"),
        ("--only=*.1.up_proj.weight", "1.up"),
        ("--exclude=*gate_up_proj*", "0.down 1.down"),
    ],
)
def test_a_pattern_may_name_a_stack_or_its_slices(tool, option, parts, swapped):
    experts = "model.layers.0.mlp.experts"
    shapes = {f"{experts}.gate_up_proj": (2, 64, 48), f"{experts}.down_proj": (2, 48, 32)}
    model = write_folder(tool.cwd / "model", [random_tensors(shapes)], {"model_type": "qwen3_moe"})
    sides = [model, tool.quantize(model)]
    entries = by_name(tool.json("compare", *(sides[::-1] if swapped else sides), option))
    assert entries.keys() == {f"{experts}.{part}_proj.weight" for part in parts.split()}


@pytest.mark.parametrize("swapped", [False, True])
def test_a_lone_array_matches_the_one_tensor_that_is_selected(tool, swapped):
    tensors = random_tensors({"a": (2, 3), "b": (2, 3), "c": (2, 3)}, "F32")
    np.save(tool.cwd / "b.npy", tensors["b"].stored)
    sides = ["b.npy", tool.write(tensors)]
    arguments = ["compare", *(sides[::-1] if swapped else sides), "--max-error=0"]
    tool.run(*arguments, "--only=b")
    tool.run(*arguments, "--only=c", status=CHECK_FAILED)


def test_the_worst_tensors_over_budget_come_first(tool):
    tensors = random_tensors({f"fc{number}.weight": (2, 16) for number in range(100)})
    errors = {
        name: oracle.quantize_one(tensor, Recipe()).figures(tensor)["rel_l2"]
        for name, tensor in tensors.items()
    }
    ranked = sorted(errors, key=errors.get, reverse=True)
    options = ["-o", "out", "--max-error=0.001"]
    message = tool.refuse("quantize", tool.write(tensors), *options, status=CHECK_FAILED)
    assert re.findall(r"fc\d+\.weight", message)[:10] == ranked[:10]
    assert [error["tensor"] for error in read_report(tool.cwd / "out")["errors"]] == ranked


def test_keep_above_takes_included_partners_along(tool):
    tensors = random_tensors({f"attn.{part}_proj.weight": (32, 32) for part in "qkvo"})
    tensors["attn.v_proj.weight"] = Tensor.of("BF16", [[448] + [272] * 31] * 32)
    output = tool.quantize(tool.write(tensors), "--keep-above=0.04", "--include=*_proj*")
    assert quantized_names(output) == {"attn.o_proj.weight"}


@pytest.mark.parametrize("dtype", ["F64", "F32", "BF16"])
@pytest.mark.parametrize(
    ("a", "b"), [(1, np.nan), (0, np.inf), (1, -np.inf), (np.inf, np.nan), (np.inf, -np.inf)]
)
def test_nan_and_inf_that_the_original_lacks_fail_without_a_budget(tool, dtype, a, b):
    first, second = (
        tool.write({"x": Tensor.of(dtype, [np.nan, v, *[1] * 5000, v])}, to=name)
        for name, v in (("a", a), ("b", b))
    )
    (error,) = tool.json("compare", first, second, status=CHECK_FAILED)["errors"]
    assert_mentions(error["message"], "2 of its values", "NaN or Inf")
    tool.run("compare", second, second)


def test_nan_that_was_replaced_needs_a_budget_to_fail(tool):
    tool.run("compare", *(tool.write({"x": Tensor.of("F32", [v])}, to=str(v)) for v in (np.nan, 1)))
