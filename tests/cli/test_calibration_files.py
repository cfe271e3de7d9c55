"""Statistics that are refused, and that nothing harms or copies a file of them."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, write_folder
from tests.support.statistics import Statistics, inputs_for, legacy_imatrix
from tests.support.tensor import Tensor
from tests.support.tool import FAILED, MISUSE, assert_mentions

NAME = "model.layers.1.mlp.up_proj.weight"


def layers(depth=2, shape=(8, 64)):
    return random_tensors({f"model.layers.{n}.mlp.up_proj.weight": shape for n in range(depth)})


def statistics_of(tensors):
    statistics = Statistics()
    for name, inputs in inputs_for(tensors).items():
        statistics.add(name, tensors[name], inputs, sample=True)
    return statistics


@pytest.fixture
def model(tool):
    return write_folder(tool.cwd / "model", [layers()], {"model_type": "llama"})


@pytest.fixture
def stats(tool):
    return statistics_of(layers()).write(tool.cwd / "stats.safetensors")


def refusal(tool, model, stats, *options):
    message = tool.refuse("quantize", model, "-o", "out", "--calibration", stats, *options)
    assert not (tool.cwd / "out").exists()
    assert stats.name in message
    return message


@pytest.mark.parametrize(
    "other",
    [
        layers(1),
        layers(3),
        layers(shape=(8, 32)),
        layers(shape=(16, 64)),
        {name: Tensor.of("BF16", tensor.values()[::-1]) for name, tensor in layers().items()},
        random_tensors({"fc.weight": (8, 64)}),
    ],
    ids=["shallower", "deeper", "inputs", "outputs", "values", "names"],
)
def test_another_model(tool, model, other):
    stats = statistics_of(other).write(tool.cwd / "stats")
    assert_mentions(refusal(tool, model, stats), "another model")


def test_a_shard_and_layers_that_are_not_run_are_the_same_model(tool, stats):
    tool.quantize(tool.write(layers(1)), "--calibration", stats)
    model = write_folder(tool.cwd / "mtp", [layers(3)], {"text_config": {"num_hidden_layers": 2}})
    tool.quantize(model, "--calibration", stats)


def with_value(suffix, value):
    statistics = statistics_of(layers())
    tensor = statistics.tensors[f"{NAME}.in.{suffix}"]
    values = tensor.values()
    values.flat[1] = value
    statistics.tensors[f"{NAME}.in.{suffix}"] = Tensor.of(tensor.dtype, values)
    return statistics


@pytest.mark.parametrize("option", ["--dry-run", f"--exclude={NAME}"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
@pytest.mark.parametrize("place", ["mean_squares", "pivots", "input_amax", "output_mean_square"])
def test_unsound_figures_are_refused_though_unused(tool, model, place, value, option):
    if place in ("mean_squares", "pivots"):
        statistics = with_value(place, value)
    else:
        statistics = statistics_of(layers())
        statistics.entry["layers"][NAME][place] = value
    assert_mentions(refusal(tool, model, statistics.write(tool.cwd / "stats"), option), "finite")


@pytest.mark.parametrize(("suffix", "value"), [("factors", np.nan), ("order", 64), ("order", -1)])
def test_unsound_feedback(tool, model, suffix, value):
    stats = with_value(suffix, value).write(tool.cwd / "stats")
    assert_mentions(refusal(tool, model, stats), "damaged", NAME)


def test_files_that_are_no_statistics(tool, model, stats):
    assert_mentions(refusal(tool, model, model / "config.json"), "holds no statistics")
    assert_mentions(refusal(tool, model, tool.write(layers(), to="w")), "holds no statistics")
    refusal(tool, model, tool.cwd / "missing")
    os.truncate(stats, stats.stat().st_size - 1)
    assert_mentions(refusal(tool, model, stats, "--dry-run"), "truncated")
    newer = statistics_of(layers())
    newer.entry["version"] = 2
    assert_mentions(refusal(tool, model, newer.write(stats)), "version 2", "upgrade")


@pytest.mark.parametrize("option", ["-o", "--report", "--html"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize("named_by_link", [False, True])
def test_nothing_is_written_over_it(tool, stats, option, link, named_by_link):
    source, content = tool.write(layers()), stats.read_bytes()
    names = [stats, tool.cwd / "link.safetensors" if link else stats]
    if link:
        link(*names)
    given, written = reversed(names) if named_by_link else names
    arguments = "quantize", source, "-f", "--calibration", given, option, written
    message = tool.refuse(*arguments, status=FAILED if option == "-o" else MISUSE)
    assert_mentions(message, "calibration file")
    assert given.read_bytes() == content


def test_standard_output_is_not_added_to_it(tool, stats):
    source, content = tool.write(layers()), stats.read_bytes()
    arguments = "quantize", source, "--calibration", stats, "-o", "-"
    with stats.open("ab") as file:
        process = tool.start(*arguments, stdin=subprocess.DEVNULL, stdout=file)
        assert b"calibration file" in process.communicate()[1]
    assert (process.returncode, stats.read_bytes()) == (FAILED, content)


def test_the_default_report_gives_way(tool, model, stats):
    content = stats.read_bytes()
    stats = stats.rename(tool.cwd / "out.report.json")
    result = tool.run("quantize", model, "-o", "out", "--calibration", stats)
    assert_mentions(result.stderr, "no report is written")
    assert stats.read_bytes() == content


@pytest.mark.parametrize("folder", ["out", ".out.partial"])
def test_a_folder_that_holds_it_is_not_replaced(tool, model, stats, folder):
    tool.quantize(model, to="out")
    (tool.cwd / folder).mkdir(exist_ok=True)
    inside = stats.rename(tool.cwd / folder / stats.name)
    stats.symlink_to(inside)
    for given in inside, stats:
        message = tool.refuse("quantize", model, "-f", "-o", "out", "--calibration", given)
        assert_mentions(message, "calibration file")
        assert inside.exists()


@pytest.mark.parametrize("weights", ["model", "weights", "consolidated"])
@pytest.mark.parametrize("place", ["stats.safetensors", "extra/stats.safetensors"])
def test_it_is_no_part_of_the_model_around_it(tool, model, stats, weights, place):
    (model / "model.safetensors").rename(model / f"{weights}.safetensors")
    calibrated = fingerprint(tool.quantize(model, "--calibration", stats))
    plain = fingerprint(tool.quantize(model, "-f"))
    (model / place).parent.mkdir(exist_ok=True)
    inside = shutil.copy(stats, model / place)
    assert fingerprint(tool.quantize(model, "-f", "--calibration", inside)) == calibrated
    assert fingerprint(tool.quantize(model, "-f")) == plain


def test_an_imatrix_in_the_model_is_not_copied(tool, model):
    entries = {f"blk.{n}.ffn_up.weight": (np.ones((1, 64)), [1]) for n in range(2)}
    (model / "imatrix.dat").write_bytes(legacy_imatrix(entries))
    output = tool.quantize(model, "--calibration", model / "imatrix.dat")
    assert fingerprint(output).keys() == {"config.json", "model.safetensors"}


def test_a_folder_of_statistics_alone(tool, model, stats):
    (model / "model.safetensors").unlink()
    shutil.copy(stats, model)
    assert_mentions(tool.refuse("quantize", model, "-o", "out"), "no weights")
