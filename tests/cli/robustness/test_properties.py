"""Properties of random models, options and damage. The seed is the test's parameter."""

import gzip
import random
import subprocess

import numpy as np
import pytest

from tests.cli.robustness.faults import WATCH_MAPPING, skip_unless_mappable, start
from tests.cli.robustness.scene import WEIGHT, weights
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import WIDE_TYPES, Tensor
from tests.support.tool import HANG_SECONDS, read_report

SCALED = "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m7", "e3m2", "e2m3", "e2m1", "int8", "int4"
SELF_SCALED = "mxfp8", "mxfp6", "mxfp4", "nvfp4"
SIDES = 1, 2, 3, 15, 16, 31, 32, 33, 127, 128, 129, 300, 1024
PARTS = "self_attn.q_proj", "self_attn.k_proj", "mlp.up_proj", "mlp.gate_proj", "mlp.down_proj"


def seeds(count):
    more = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(count, 10 * count)]
    return pytest.mark.parametrize("seed", [*range(count), *more])


def random_tensors(rng):
    dtype = rng.choice(WIDE_TYPES)
    tensors = {"flags": Tensor.of("U8", range(rng.randrange(9))), "step": Tensor.of("I64", 7)}
    for part in rng.sample(PARTS, rng.randint(1, len(PARTS))):
        shape = rng.choice(SIDES), rng.choice(SIDES)
        tensors[f"model.layers.0.{part}.weight"] = weights(shape, rng.randrange(1000), dtype)
    return dict(rng.sample(sorted(tensors.items()), len(tensors)))


def random_recipe(rng):
    options = ["--format", rng.choice(SCALED + SELF_SCALED)]
    if options[1] in SCALED:
        group, block = (
            f"group:{rng.choice(SIDES)}",
            f"block:{rng.choice(SIDES)}x{rng.choice(SIDES)}",
        )
        options += ["--scale", rng.choice(["row", "tensor", "block", group, block])]
    return options + rng.choice([[], [], ["--search"], ["--round", "stochastic"]])


def through_pipe(tool, data, *arguments):
    with start(tool, *arguments, stdin=subprocess.PIPE) as process:
        stdout, stderr = process.communicate(data, HANG_SECONDS)
    return process.returncode, stdout, stderr.decode(errors="replace")


@seeds(40)
def test_the_route_changes_no_byte_and_the_report_is_true(tool, seed):
    rng = random.Random(seed)
    tensors, recipe = random_tensors(rng), random_recipe(rng)
    source = write_file(tool.cwd / "in.safetensors", tensors)
    output = tool.quantize(source, *recipe, "--threads", 1)

    budget = "--threads", rng.randint(2, 9), "--memory", rng.choice(["256K", "1M", "8M"])
    other = tool.using(FP8CONV_CPU=rng.choice(["scalar", "portable"]))
    assert other.quantize(source, *recipe, *budget, to="again").read_bytes() == output.read_bytes()
    data = rng.choice([bytes, gzip.compress])(source.read_bytes())
    piped = through_pipe(tool, data, "quantize", *recipe, *budget)
    assert piped[:2] == (0, output.read_bytes()), piped[2]

    tool.run("verify", output)
    restored = tool.dequantize(output, "--to", "f32")
    piped = through_pipe(tool, output.read_bytes(), "dequantize", "--to", "f32", *budget)
    assert piped[:2] == (0, restored.read_bytes()), piped[2]
    decoded = read_file(restored)
    assert decoded.keys() == tensors.keys()
    for entry in read_report(output)["tensors"]:
        before, after = (side[entry["name"]] for side in (tensors, decoded))
        if entry["action"] == "copied":
            assert np.array_equal(after.values(), before.values()), entry
        else:
            x, y = (tensor.values().astype(np.float64) for tensor in (before, after))
            error = np.linalg.norm(y - x) / np.linalg.norm(x)
            assert entry["rel_l2"] == pytest.approx(error, rel=1e-4, abs=1e-7), entry


@seeds(2)
def test_mapping_the_output_changes_no_byte(tool, faults, seed):
    """Many threads on one file, which is larger than what stays mapped at a time."""
    skip_unless_mappable(tool.cwd)
    rng = random.Random(seed)
    tensors = random_tensors(rng) | {WEIGHT: weights((rng.randrange(2500, 3000), 4099), seed)}
    source = write_file(tool.cwd / "in.safetensors", tensors)
    budget = "--threads", rng.randint(4, 8), "--memory", "8M"
    mapped = faults.into(tool, WATCH_MAPPING).quantize(source, *budget, to="mapped")
    assert faults.struck("map")
    assert mapped.read_bytes() == tool.quantize(source, "--threads", 1).read_bytes()


def damaged(rng, data):
    at = rng.randrange(min(len(data), rng.choice([16, 600, len(data)])))
    digits = [n for n, byte in enumerate(data[:600]) if chr(byte) in "0123456789"] or [at]
    digit = rng.choice(digits)
    return rng.choice(
        [
            data[:at],
            data[:at] + rng.randbytes(1) + data[at + 1 :],
            data[:at] + b"\xff" * 4 + data[at + 4 :],
            data[:at] + data[at + rng.randint(1, 9) :],
            data[:digit] + b"%d" % rng.randrange(10) + data[digit + 1 :],
        ]
    )


@seeds(8)
@pytest.mark.parametrize("name", ["a.safetensors", "a.safetensors.gz", "a.npz", "a.npy"])
def test_damage_is_refused_or_harmless(tool, name, seed):
    rng = random.Random(f"{name} {seed}")
    source = write_file(tool.cwd / "in.safetensors", {WEIGHT: weights((5, 64), dtype="F16")})
    lone = name.endswith(".npy")
    tool.run(
        "convert" if lone else "quantize", source, "-o", name, *([] if lone else random_recipe(rng))
    )
    for attempt in range(6):
        data, output = (
            damaged(rng, (tool.cwd / name).read_bytes()),
            tool.cwd / f"{attempt}.safetensors",
        )
        (tool.cwd / "damaged").write_bytes(data)
        route = rng.choice(["damaged", "-"])
        status, _, message = through_pipe(
            tool, data, "quantize" if lone else "dequantize", route, "-o", output
        )
        assert status in (0, 1), message
        assert output.exists() == (status == 0)
        assert read_report(output)["status"] == ("failed" if status else "ok")
