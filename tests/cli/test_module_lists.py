"""Patterns in configs and on the command line, against Python's re and the C library's fnmatch."""

import ctypes
import random
import re
import warnings

import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import read_config, write_folder, write_json
from tests.support.tool import CHECK_FAILED, assert_mentions, by_name, parse_strictly

MODULES = [
    f"{'model.' * wrapped}{a}.{number}.{b}_proj"
    for wrapped in (0, 1)
    for a in ("a", "ab", "aab")
    for number in (1, 12, 112)
    for b in "ab"
]
ATOMS = [*"aab1", r"\.", r"\.", ".", ".", r"\d", r"\w", r"\D", "[ab]", "[^a]", "[0-2a]", "[]a]"]
ATOMS += [r"[\d.]", "[a-]", "model", "_proj", "^", "$"]
REPEATS = [*[""] * 8, "*", "*", "+", "?", "*?", "{2}", "{1,2}", "{,2}", "{2,}"]


def write_model(tool, modules):
    tensors = random_tensors({f"{module}.weight": (2, 16) for module in modules})
    return write_folder(tool.cwd / "model", [tensors], {})


def set_ignored(folder, entries):
    config = read_config(folder)
    config["quantization_config"]["ignore"] = ["lm_head", *entries]
    write_json(folder / "config.json", config)


def random_regex(draw, depth=0):
    def piece():
        if depth < 2 and draw.random() < 0.2:
            group = draw.choice(["({})", "(?:{})"]).format(random_regex(draw, depth + 1))
            return group + draw.choice(["", "", "?", "*", "{2}"])
        atom = draw.choice(ATOMS)
        return atom + ("" if atom in "^$" else draw.choice(REPEATS))

    return "|".join(
        draw.choice(["", ".*"] if not depth else [""])
        + "".join(piece() for _ in range(draw.randint(1, 4)))
        for _ in range(draw.choice([1, 1, 2]))
    )


def test_regular_expressions_match_as_in_python(tool):
    draw = random.Random(1)
    output = tool.quantize(write_model(tool, MODULES))
    partial = 0
    for _ in range(300):
        patterns = [random_regex(draw) for _ in range(draw.randint(1, 3))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            expected = {m for m in MODULES if any(re.match(each, m) for each in patterns)}
        set_ignored(output, [f"re:{each}" for each in patterns])
        report = tool.json("verify", output, status=CHECK_FAILED if expected else 0)
        assert {error["tensor"] for error in report["errors"]} == {
            f"{module}.weight" for module in expected
        }, patterns
        assert not report["warnings"], patterns
        partial += 0 < len(expected) < len(MODULES)
    assert partial > 50


@pytest.mark.parametrize("pattern", ["(a*)*b", "(a|aa)+b", "(.*a){20}b", "a?" * 40 + "b"])
def test_patterns_that_make_others_backtrack_are_followed(tool, pattern):
    output = tool.quantize(write_model(tool, ["a" * 200 + "_proj", "a" * 40 + "b_proj"]))
    set_ignored(output, [f"re:{pattern}"])
    (error,) = tool.json("verify", output, status=CHECK_FAILED)["errors"]
    assert error["tensor"].endswith("b_proj.weight")


@pytest.mark.parametrize(
    "patterns",
    [
        ["((((x{999}){999}){999}){999}){999}"],
        ["(" * 5000 + "x" + ")" * 5000],
        ["(" * 30 + "x" + ")+" * 30],
        ["(?!a)x"],
        [r"(x)\1"],
        ["(x"],
        ["x)"],
        ["[x"],
        ["x\\"],
        ["x**"],
        [f"[^{number}]*x" for number in range(2000)],
    ],
    ids=lambda patterns: patterns[0][:12],
)
def test_patterns_beyond_us_are_noted_and_the_rest_is_checked(tool, patterns):
    output = tool.quantize(write_model(tool, MODULES))
    set_ignored(output, [*(f"re:{each}" for each in patterns), MODULES[3]])
    report = tool.json("verify", output, status=CHECK_FAILED)
    assert [error["tensor"] for error in report["errors"]] == [f"{MODULES[3]}.weight"]
    assert_mentions(report["warnings"][0], "only in part")


def test_globs_match_as_in_the_c_library(tool):
    fnmatch = ctypes.CDLL(None).fnmatch
    draw = random.Random(2)
    names = [f"{module}.weight" for module in (*MODULES, "a[1]", "a\\b")]
    model = write_model(tool, [name.removesuffix(".weight") for name in names])
    parts = [*"**ab.1?[]\\", "[ab]", "[!a]", "[]a]", "[[:digit:]]", r"[\]1]", r"\.", "a[1].weight"]
    matched = 0
    for _ in range(400):
        globs = [
            "".join(draw.choices(parts, k=draw.randint(1, 3))) + draw.choice(["", "*", "*"])
            for _ in range(draw.randint(1, 2))
        ]
        found = [
            {name for name in names if name == glob or not fnmatch(glob.encode(), name.encode(), 0)}
            for glob in globs
        ]
        result = tool.attempt("inspect", model, "--json", *(f"--only={glob}" for glob in globs))
        assert (result.returncode == 0) == all(found), globs
        if all(found):
            matched += 1
            assert by_name(parse_strictly(result.stdout)).keys() == set().union(*found), globs
    assert matched > 40
