"""Many inputs in one process."""

import re
import shutil

import pytest

from tests.cli.robustness.scene import WEIGHT, shard, weights, write_small_file
from tests.support.model_folder import fingerprint
from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor
from tests.support.tool import FAILED, MISUSE, assert_mentions, parse_strictly, read_report


@pytest.fixture
def files(tmp_path):
    return [write_small_file(tmp_path / f"{name}.safetensors", n) for n, name in enumerate("abc")]


def statuses(report):
    return [entry["status"] for entry in report["inputs"]]


def test_each_output_equals_that_of_a_run_by_itself(tool, files, scene):
    batch = tool.cwd / "batch"
    tool.run("quantize", *files, scene.source, "-o", batch)
    assert fingerprint(batch / "model") == scene.expected
    for file in files:
        assert (batch / file.name).read_bytes() == tool.quantize(
            file, to=f"_{file.stem}"
        ).read_bytes()


def test_one_report_covers_every_input(tool, files):
    tool.run("quantize", *files, "-o", "batch")
    report = read_report(tool.cwd / "batch")
    assert statuses(report) == ["ok"] * 3
    assert [tensor["file"] for tensor in report["tensors"]] == [str(file) for file in files]
    assert report["totals"]["bytes_in"] == 3 * 16 * 64 * 2
    assert len(list(tool.cwd.rglob("*.report.json"))) == 1


@pytest.mark.parametrize("order", [("blocks", "wide"), ("wide", "blocks")], ids="-".join)
@pytest.mark.parametrize("dry_run", [False, True], ids=["summary", "dry-run"])
def test_each_input_is_reported_with_its_own_recipe(tool, order, dry_run):
    """An FP8 input keeps its blocks, while a wide one gets a scale per row."""
    wide = tool.write({WEIGHT: weights((256, 256))}, to="wide")
    tool.quantize(wide, "--layout", "fp8", to="blocks")
    scales = {"blocks.safetensors": "block:128x128", "wide.safetensors": "row"}
    names = [f"{stem}.safetensors" for stem in order]
    options = "--report", "all.json", "--html", "all.html", *(["--dry-run"] if dry_run else [])
    result = tool.run("quantize", *names, "-o", "batch", *options)

    report = parse_strictly((tool.cwd / "all.json").read_text())
    recipes = [entry["recipe"] for entry in report["inputs"]]
    assert [(r["format"], r["scale"], r["layout"]) for r in recipes] == [
        ("e4m3", scales[name], "compressed-tensors") for name in names
    ]
    for text in result.stdout if dry_run else result.stderr, (tool.cwd / "all.html").read_text():
        told = re.findall(r"batch/([\w.]+)[^<\n]*e4m3 per (\S+), compressed-tensors", text)
        assert told == [(name, scales[name]) for name in names]
        assert text.count("e4m3 per") == len(names)


def test_without_an_output_each_lies_beside_its_input(tool, files):
    tool.run("quantize", *files)
    assert all((tool.cwd / f"{name}.fp8.safetensors").exists() for name in "abc")
    assert statuses(parse_strictly((tool.cwd / "fp8conv.report.json").read_text())) == ["ok"] * 3


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "nan": lambda path: write_file(path, {WEIGHT: Tensor.of("F32", [[1.0, float("nan")]])}),
}


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_input_does_not_stop_the_others(tool, files, damage, position):
    bad = files[position]
    DAMAGE[damage](bad)
    assert_mentions(tool.refuse("quantize", *files, "-o", "batch"), bad.name)
    written = sorted(path.name for path in (tool.cwd / "batch").iterdir())
    assert written == [file.name for file in files if file != bad]
    report = read_report(tool.cwd / "batch")
    assert report["status"] == "failed"
    assert statuses(report) == ["failed" if file == bad else "ok" for file in files]
    assert [error["file"] for error in report["errors"]] == [str(bad)]


def test_an_existing_output_fails_only_its_input(tool, files):
    (tool.cwd / "batch").mkdir()
    earlier = write_small_file(tool.cwd / "batch/b.safetensors", seed=9).read_bytes()
    assert_mentions(tool.refuse("quantize", *files, "-o", "batch"), "b.safetensors", "-f")
    assert (tool.cwd / "batch/b.safetensors").read_bytes() == earlier
    assert (tool.cwd / "batch/c.safetensors").exists()


def test_two_inputs_of_one_name_do_not_overwrite_each_other(tool, files):
    (tool.cwd / "other").mkdir()
    namesake = write_small_file(tool.cwd / "other/a.safetensors", seed=9)
    result = tool.attempt("quantize", files[0], namesake, "-o", "batch", "-f")
    assert result.returncode in (FAILED, MISUSE)
    assert_mentions(result.stderr, "a.safetensors")


def test_an_output_never_replaces_another_input(tool, files):
    later = write_small_file(tool.cwd / "a.fp8.safetensors", seed=9)
    before = later.read_bytes()
    assert tool.attempt("quantize", files[0], later, "-f").returncode in (FAILED, MISUSE)
    assert later.read_bytes() == before


def assert_batch_refused(tool, first, second, output):
    before = fingerprint(tool.cwd)
    arguments = "quantize", first, second, "-o", output, "-f", "--no-report"
    assert_mentions(tool.refuse(*arguments, status=MISUSE), first, second)
    assert fingerprint(tool.cwd) == before


def test_an_output_never_holds_another_input(tool, scene):
    shutil.copytree(scene.source, tool.cwd / "batch/model")
    write_small_file(tool.cwd / "batch/model/lora.safetensors")
    assert_batch_refused(tool, "model", "batch/model/lora.safetensors", "batch")


def test_an_output_never_lies_in_another_input(tool, scene):
    assert_batch_refused(tool, write_small_file(tool.cwd / shard(1)), "model", "model")


def test_an_output_never_replaces_what_another_input_links_to(tool, scene):
    (tool.cwd / "links").mkdir()
    for path in shutil.copytree(scene.source, tool.cwd / "batch/model").iterdir():
        (tool.cwd / "links" / path.name).symlink_to(path)
    assert_batch_refused(tool, "model", "links", "batch")


def test_inputs_may_share_files(tool, scene):
    (tool.cwd / "links").mkdir()
    for path in scene.source.iterdir():
        (tool.cwd / "links" / path.name).symlink_to(path)
    tool.run("quantize", "model", "links", "-o", "batch", "-f")
    assert fingerprint(tool.cwd / "batch/links") == scene.expected


def test_a_pattern_need_not_match_in_every_input(tool, files):
    other = write_file(tool.cwd / "d.safetensors", {"odd.weight": weights((8, 32))})
    tool.run("quantize", files[0], other, "-o", "batch", "--exclude", "odd.*")
    actions = [tensor["action"] for tensor in read_report(tool.cwd / "batch")["tensors"]]
    assert actions == ["quantized", "copied"]


def test_the_batch_can_be_resumed(tool, files):
    tool.run("quantize", *files[:2], "-o", "batch")
    tool.run("quantize", *files, "-o", "batch", "--resume")
    assert statuses(read_report(tool.cwd / "batch")) == ["ok"] * 3
    assert (tool.cwd / "batch/c.safetensors").exists()
