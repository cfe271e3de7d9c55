"""With few threads, large tensors are converted where they lie in the page cache."""

import errno
import os
import resource
import signal
import subprocess

import pytest

from tests.cli.robustness.faults import fail, limit, pause_at, paused, signal_at
from tests.support.samples import linear_layers
from tests.support.tool import FAILED, assert_mentions

NAME = "weights.safetensors"
OPTIONS = "--device=cpu", "--threads=2", "-o", "out.safetensors"
JOBS = [
    "quantize",
    "quantize --scale tensor",
    "quantize --format nvfp4 --layout native",
    "convert --to e5m2",
    "swiglu --split last",
]


@pytest.fixture
def source(tool):
    return tool.write(linear_layers([(3, 16), (1100, 2048), (300, 1024)]), to="weights")


@pytest.mark.parametrize("job", JOBS)
def test_mapping_and_reading_give_the_same_bytes(tool, faults, source, job):
    expected = tool.pipe(source.read_bytes(), *job.split())
    for rule in limit("map", 1, NAME), fail("map", errno.ENODEV, NAME):
        faults.into(tool, rule).run(*job.split(), source, "-f", *OPTIONS)
        assert faults.struck("map")
        assert (tool.cwd / "out.safetensors").read_bytes() == expected


@pytest.mark.parametrize(("memory", "is_mapped"), [("16M", False), ("32M", True)])
def test_input_is_mapped_only_where_the_budget_has_room(tool, faults, source, memory, is_mapped):
    faults.into(tool, limit("map", 1, NAME)).run("quantize", source, "--memory", memory, *OPTIONS)
    assert bool(faults.struck("map")) == is_mapped


@pytest.mark.parametrize("job", JOBS)
def test_an_input_that_shrinks_under_its_mapping_is_an_error(tool, faults, source, job):
    with paused(faults.into(tool, pause_at("map", NAME)), *job.split(), source, *OPTIONS) as ending:
        os.truncate(source, 100_000)
    assert ending.status == FAILED
    assert_mentions(ending.message, NAME, "shrank")
    assert not (tool.cwd / "out.safetensors").exists()


def test_input_that_is_not_cached_is_read_instead(tool, faults):
    source = tool.write(linear_layers([(4096, 4096)]), to="weights")

    def maps_often():
        rule = fail("map", errno.ENODEV, NAME, after=30)
        faults.into(tool, rule).run("quantize", source, "-f", *OPTIONS)
        return faults.struck("map")

    assert maps_often()
    with source.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    blocks_before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    maps_uncached = maps_often()
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks_before
    if blocks * 512 < source.stat().st_size * 0.9:
        pytest.skip("this file system keeps its files in memory, or does not count its reads")
    assert not maps_uncached


def test_a_bus_error_from_elsewhere_still_ends_the_process(tool, faults, source):
    tool = faults.into(tool, signal_at("map", signal.SIGBUS, NAME))
    tool.run("quantize", source, *OPTIONS, status=-signal.SIGBUS)


def test_nothing_is_mapped_while_the_signal_is_blocked(tool, faults, source):
    tool = faults.into(tool, limit("map", 1, NAME))
    subprocess.run(
        tool.command("quantize", source, *OPTIONS),
        cwd=tool.cwd,
        env=tool.environment(),
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS]),
        check=True,
    )
    assert not faults.struck("map")
