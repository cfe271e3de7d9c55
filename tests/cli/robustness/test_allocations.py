"""Memory and threads that the system refuses."""

import errno
import itertools
import shutil

import numpy as np
import pytest

from tests.cli.robustness.faults import fail, fail_once
from tests.cli.robustness.scene import LLAMA, WEIGHT, weights
from tests.support.adapters import factors_for, write_peft
from tests.support.model_folder import fingerprint, write_folder
from tests.support.statistics import gguf_imatrix, legacy_imatrix, write_statistics
from tests.support.tool import FAILED, assert_mentions, parse_strictly

COMMANDS = (
    "quantize model -o out/model --scale tensor --html out/page.report.html",
    "quantize model -o out/model.safetensors.gz --format nvfp4 --keep-above 0.5",
    "quantize model -o out/model --resume",
    "dequantize quantized -o out/model",
    "quantize model -o out/model --lora adapter --shard-size 1K",
    "dequantize quantized -o out/model --lora adapter",
    "convert arrays.npz --to f16 -o out/arrays.npz",
    "swiglu arrays.npz -o out/arrays.safetensors",
    "inspect quantized",
    "verify quantized",
    "compare model quantized",
    "quantize model -o out/model --calibration stats --html out/page.report.html",
    "quantize model -o out/model --calibration imatrix.gguf",
    "quantize model -o out/model --calibration imatrix.dat",
    "compare model quantized --calibration stats",
)


def published(folder):
    found = fingerprint(folder).items()
    return {name: digest for name, digest in found if ".report." not in name and name[0] != "."}


@pytest.mark.parametrize("stride", [37, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("command", COMMANDS)
def test_each_allocation_may_fail(tool, faults, command, stride):
    """The run either says so and publishes nothing, or manages without and is right."""
    tensors = {"model.norm.weight": weights((32,))}, {WEIGHT: weights((8, 32))}
    tool.quantize(write_folder(tool.cwd / "model", tensors, LLAMA.config()))
    np.savez_compressed(tool.cwd / "arrays.npz", w=weights((8, 32), dtype="F32").stored)
    factors = factors_for(tensors[1], "_proj")
    write_peft(tool.cwd / "adapter", factors, tensors[0], alpha_pattern={"down_proj": 2})
    write_statistics(tool.cwd / "stats", tensors[1])
    imatrix = {"blk.0.ffn_down.weight": (np.arange(32.0)[None], [4])}
    (tool.cwd / "imatrix.gguf").write_bytes(gguf_imatrix(imatrix))
    (tool.cwd / "imatrix.dat").write_bytes(legacy_imatrix(imatrix))
    tool, out = tool.using("--device", "cpu", "--threads", "1"), tool.cwd / "out"
    out.mkdir()
    printed = tool.run(*command.split()).stdout
    expected, refusals = published(out), 0
    for count in itertools.count(stride // 2, stride):
        shutil.rmtree(out)
        out.mkdir()
        rule = fail_once("allocate", errno.ENOMEM, after=count)
        result = faults.into(tool, rule).attempt(*command.split())
        if not faults.struck("allocate"):
            break
        context = f"allocation {count}: exit {result.returncode}\n{result.stderr}"
        if result.returncode == 0:
            assert (published(out), result.stdout) == (expected, printed), context
        else:
            refusals += 1
            assert result.returncode == FAILED, context
            assert "memory" in result.stderr.lower(), context
            # Only the report is left to go wrong once the output has its name.
            assert published(out) in ({}, expected), context
        for report in out.glob("*.report.json"):
            parse_strictly(report.read_text())
    assert refusals > 0


@pytest.mark.parametrize("after", [5, 20, 200])
def test_memory_that_stays_exhausted(tool, either_scene, faults, after):
    rule = fail("allocate", errno.ENOMEM, after=after)
    assert_mentions(faults.into(tool, rule).refuse(*either_scene.arguments), "memory")
    either_scene.assert_unpublished()


@pytest.mark.parametrize("granted", [0, 1, 3])
def test_threads_that_do_not_start(tool, scene, faults, granted):
    rule = fail("thread", errno.EAGAIN, after=granted)
    result = faults.into(tool, rule).attempt(*scene.arguments, "--threads", 8, "--memory", "4M")
    assert faults.struck("thread")
    if result.returncode == 0:
        scene.assert_published()
    else:
        scene.assert_failed(result.stderr, "thread")
