"""The aarch64 executable writes what this machine's does."""

import numpy as np
import pytest

from tests.support.adapters import write_peft
from tests.support.llama import random_weights
from tests.support.model_folder import fingerprint
from tests.support.report import assert_figures, figures_of
from tests.support.samples import awkward_weight, cast_inputs, every_pattern, linear_layers
from tests.support.statistics import write_many_spans
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import MISUSE, by_name, read_report

RECIPES = [
    "--scale row",
    "--scale tensor",
    "--layout fp8 --search",
    "--format e5m2 --scale block:7x9",
    "--format e4m3fnuz --layout native",
    "--format e4m7",
    "--format e3m2 --scale group:7 --round stochastic --seed 5",
    "--format mxfp4 --layout native --round stochastic",
    "--format nvfp4 --layout native --search",
    "--format int8 --layout native --round stochastic",
    "--format int4 --layout native --search",
]


@pytest.fixture
def same(tool, arm):
    """Runs a command with both executables, compares, and returns the output."""

    def run(*arguments, to="out.safetensors"):
        found, expected = tool.cwd / f"arm-{to}", tool.cwd / f"host-{to}"
        tool.run(*arguments, "--device=cpu", "-o", expected)
        arm.run(*arguments, "-o", found)
        digest = fingerprint if found.is_dir() else lambda path: path.read_bytes()
        assert bool(digest(found) == digest(expected))
        report, entries = read_report(found), by_name(read_report(expected))
        assert report["device"]["name"] == "neon"
        assert by_name(report).keys() == entries.keys()
        for name, entry in by_name(report).items():
            assert_figures(entry, figures_of(entries[name]))
        return found

    return run


def spoiled(dtype, shape=(8, 256)):
    """With both signs of NaN and Inf, and huge and subnormal values, among ordinary ones."""
    values = random_weights(shape)
    values.flat[::97] = np.resize([np.nan, np.inf, -np.nan, -np.inf, 6e4, 1e-40, -0.0], 22)
    return Tensor.of(dtype, values)


@pytest.fixture(scope="module")
def weights(module_tool):
    tensors = linear_layers([(2, 4128), (70, 96), (2, 32)])
    for dtype in "BF16", "F16", "F32", "F64":
        tensors[f"awkward_{dtype}.weight"] = awkward_weight(dtype, (136, 160))
        tensors[f"spoiled_{dtype}.weight"] = spoiled(dtype)
    return module_tool.write(tensors)


@pytest.fixture(scope="module")
def boundaries(module_tool):
    return module_tool.write(cast_inputs(), to="boundaries")


@pytest.mark.parametrize("recipe", RECIPES)
def test_quantize_and_dequantize(same, weights, recipe):
    quantized = same("quantize", weights, "--nonfinite=saturate", *recipe.split())
    same("dequantize", quantized, to="restored.safetensors")


@pytest.mark.parametrize(
    "options",
    ["e4m3", "e5m2 --overflow nonfinite", "e4m3fnuz --round stochastic", "bf16", "f16", "f32"],
)
def test_casts(same, boundaries, options):
    same("convert", boundaries, "--to", *options.split())


@pytest.mark.parametrize(
    "options",
    [
        "--split last",
        "--split first --single-rounding",
        "--split interleaved --alpha 1.7 --limit 7 --up-bias 1 --format=e4m3 --nonfinite=saturate",
    ],
)
def test_swiglu(same, tool, options):
    tensors = {dtype: spoiled(dtype) for dtype in ("BF16", "F16", "F32")}
    tensors["every"] = Tensor("BF16", every_pattern("BF16").stored.reshape(256, 256).T.copy())
    same("swiglu", tool.write(tensors), *options.split())


@pytest.mark.parametrize("recipe", ["--scale row", "--format nvfp4 --layout native"])
def test_calibration(same, tool, recipe):
    spans = (70, 96, 32), (33, 304, 256), (8, 304, 0)
    odd = {"odd.weight": awkward_weight("F16", (136, 160))}
    model, statistics = write_many_spans(tool.cwd, odd, spans)
    same("quantize", model, "--calibration", statistics, *recipe.split())


@pytest.mark.parametrize("command", ["convert --to f32", "quantize --nonfinite saturate"])
def test_lora(same, tool, command):
    # Unlike most tests' factors, these round, so the order of the sums shows.
    normal = np.random.RandomState(0).standard_normal
    tensors = {"a.weight": awkward_weight("BF16"), "b.weight": spoiled("F32")}
    factors = {
        name[0]: (normal((tensor.shape[0], 4)), normal((4, tensor.shape[1])))
        for name, tensor in tensors.items()
    }
    same(*command.split(), tool.write(tensors), "--lora", write_peft(tool.cwd / "lora", factors))


@pytest.mark.parametrize(
    "options",
    ["--format nvfp4 --threads 7 --memory 2M", "--target-size 400K", "--keep-above 0.025"],
)
def test_folders(same, options):
    same("quantize", TINY_LLAMA, *options.split(), to="folder")


def test_gzip_and_pipes(same, tool, arm, weights):
    packed = same("convert", weights, "--to=f16", "--gzip", to="out.safetensors.gz").read_bytes()
    job = "quantize", "--scale=tensor", "--nonfinite=saturate"
    assert bool(arm.pipe(packed, *job) == tool.pipe(packed, *job))


def test_names_beyond_ascii(same, tool):
    """Arm's char is unsigned."""
    names = "z", "é", "层", "😀", "\x7f", "a\tb"
    tensors = {f"{name}.weight": Tensor.of("BF16", random_weights((2, 32))) for name in names}
    same("quantize", tool.write(tensors, {"作者": "ü"}), "--exclude", "层*")


@pytest.mark.parametrize("name", ["neon", "portable", "scalar"])
def test_kernels_by_name(tool, arm, name):
    output = arm.using(FP8CONV_CPU=name).quantize(TINY_LLAMA, to="arm")
    assert read_report(output)["device"]["name"] == name
    assert fingerprint(output) == fingerprint(tool.quantize(TINY_LLAMA))


def test_kernels_of_the_other_processor_are_refused(tool, arm):
    for each, name in (arm, "avx2"), (tool, "neon"):
        refusal = each.using(FP8CONV_CPU=name).refuse("quantize", TINY_LLAMA, "-ox", status=MISUSE)
        assert f"FP8CONV_CPU={name}" in refusal
