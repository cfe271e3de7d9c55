"""What an output may never replace, and two runs onto one output."""

import os
import stat

import pytest

from tests.cli.robustness.faults import pause_at, paused
from tests.cli.robustness.scene import MIDWAY, shard, write_small_file
from tests.support.model_folder import fingerprint
from tests.support.tool import FAILED, MISUSE, assert_mentions, read_report


def assert_refused_untouched(tool, *arguments):
    before = fingerprint(tool.cwd)
    result = tool.attempt(*arguments)
    assert result.returncode in (FAILED, MISUSE), result.stderr
    assert fingerprint(tool.cwd) == before
    return result.stderr


@pytest.mark.parametrize("options", [(), ("-f",), ("--resume",)], ids=str)
def test_a_second_run_onto_one_output_is_refused(tool, scene, faults, options):
    rule = pause_at("read", scene.input_shard(3), after=MIDWAY)
    with paused(faults.into(tool, rule), *scene.arguments) as first:
        message = assert_refused_untouched(tool, *scene.arguments, "--search", *options)
        assert_mentions(message, scene.output, "another")
    assert first.status == 0, first.message
    scene.assert_published()


def test_an_output_that_appears_meanwhile_is_not_replaced(tool, scene, faults):
    output = tool.cwd / "out.safetensors"
    rule = pause_at("read", scene.input_shard(1), after=MIDWAY)
    with paused(faults.into(tool, rule), "quantize", scene.input_shard(1), "-o", output) as ending:
        output.write_text("someone else's")
    assert ending.status == FAILED
    assert output.read_text() == "someone else's"


def test_a_refused_output_keeps_its_report(tool, scene):
    tool.run(*scene.arguments)
    assert_mentions(assert_refused_untouched(tool, *scene.arguments), scene.output, "-f")
    assert read_report(scene.output)["status"] == "ok"


@pytest.mark.parametrize("name", ["in", "./in", "folder/../in", "soft", "hard", "here/in"])
def test_the_input_file_by_any_name_is_not_an_output(tool, name):
    source = write_small_file(tool.cwd / "in.safetensors")
    (tool.cwd / "folder").mkdir()
    (tool.cwd / "here").symlink_to(".")
    (tool.cwd / "soft.safetensors").symlink_to(source)
    os.link(source, tool.cwd / "hard.safetensors")
    message = assert_refused_untouched(tool, "quantize", source, "-o", f"{name}.safetensors", "-f")
    assert_mentions(message, "input")


@pytest.mark.parametrize(
    "output",
    ["model", "model/", "model/.", "link", "model/fp8", "link/fp8", f"model/{shard(1)}", "."],
)
def test_an_output_neither_is_nor_holds_nor_lies_in_the_input_folder(tool, scene, output):
    (tool.cwd / "link").symlink_to("model")
    message = assert_refused_untouched(tool, "quantize", scene.source, "-o", output, "-f")
    assert_mentions(message, "input")


def test_a_model_that_holds_the_input_is_not_replaced(tool, scene):
    scene.add_earlier_output()
    source = scene.source.rename(scene.output / "original")
    assert_mentions(assert_refused_untouched(tool, "quantize", source, "-o", "out", "-f"), "input")


def test_a_model_that_the_input_links_to_is_not_replaced(tool, scene):
    (tool.cwd / "links").mkdir()
    for path in scene.source.iterdir():
        (tool.cwd / "links" / path.name).symlink_to(path)
    message = assert_refused_untouched(tool, "quantize", "links", "-o", scene.source, "-f")
    assert_mentions(message, "input")


@pytest.mark.parametrize("option", ["--report", "--html"])
@pytest.mark.parametrize("target", [f"model/{shard(1)}", "model/config.json", "out.safetensors"])
def test_a_report_replaces_neither_input_nor_output(tool, scene, option, target):
    assert_refused_untouched(tool, "quantize", "model", "-o", "out.safetensors", option, target)


@pytest.mark.parametrize(
    "files",
    [
        ["thesis.tex"],
        ["config.json", "main.py"],
        ["photos/cat.jpg"],
        ["m/model.safetensors", "a.c"],
    ],
    ids=" ".join,
)
def test_force_spares_a_folder_that_is_not_a_model(tool, scene, files):
    for name in files:
        (scene.output / name).parent.mkdir(parents=True, exist_ok=True)
        (scene.output / name).write_text("{}")
    assert_mentions(assert_refused_untouched(tool, *scene.arguments, "-f"), "not a model")


def test_force_does_not_follow_links_out_of_the_earlier_output(tool, scene):
    scene.add_earlier_output()
    (scene.output / "base").symlink_to(scene.source)
    tool.run(*scene.arguments)
    scene.assert_published()
    assert fingerprint(scene.source) == scene.original


def test_clearing_the_work_folder_does_not_follow_a_link(tool, scene):
    scene.work.symlink_to(scene.source)
    assert_mentions(tool.refuse(*scene.arguments), scene.work.name)
    assert fingerprint(scene.source) == scene.original


def test_an_empty_folder_made_beforehand_is_used(tool, scene):
    scene.output.mkdir()
    tool.run(*scene.arguments)
    scene.assert_published()


def test_a_named_pipe_is_written_to_and_not_replaced(tool):
    source, pipe = write_small_file(tool.cwd / "in.safetensors"), tool.cwd / "pipe.safetensors"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        tool.run("quantize", source, "-o", pipe, "-f")
        assert reader.read() == tool.quantize(source).read_bytes()
    assert pipe.is_fifo()


def test_permissions_follow_the_umask(tool, scene):
    for path in scene.source.iterdir():
        path.chmod(0o400)
    before = os.umask(0o027)
    try:
        tool.run(*scene.arguments)
    finally:
        os.umask(before)
    assert stat.S_IMODE(scene.output.stat().st_mode) == 0o750
    assert {stat.S_IMODE(path.stat().st_mode) for path in scene.output.iterdir()} == {0o640}
