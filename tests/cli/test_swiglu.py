"""silu(gate) * up against float64, rounded where PyTorch rounds."""

import numpy as np
import pytest

from tests.support.casts import ulps_between
from tests.support.llama import random_tensors
from tests.support.safetensors_file import from_bytes, read_file
from tests.support.samples import every_pattern
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import assert_mentions

GPT_OSS = ["--split", "interleaved", "--alpha", "1.702", "--limit", "7", "--up-bias", "1"]
ULPS = {"F32": 4, "F16": 1, "BF16": 1}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(dtype, shape, sigma=1):
    return Tensor.of(dtype, sigma * np.random.RandomState(1).standard_normal(shape))


def rounded(dtype, values):
    """As a PyTorch operation leaves it; the f32 reference stays exact."""
    return values if dtype == "F32" else Tensor.of(dtype, values).exact_values()


def silu(gate):
    # The exponential overflows where PyTorch's does, in f32.
    exponential = np.exp(-gate)
    return gate / (1 + np.where(np.isinf(exponential.astype(np.float32)), np.inf, exponential))


def reference(dtype, gate, up):
    return Tensor.of(dtype, rounded(dtype, silu(gate)) * up)


def activate(tool, tensor, *options):
    return read_file(tool.swiglu(tool.write({"x": tensor}), "-f", *options))["x"]


def assert_close(actual, expected, ulps=None):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert ulps_between(actual, expected).max() <= (ULPS[actual.dtype] if ulps is None else ulps)


@pytest.mark.parametrize("dtype", ULPS)
def test_colossalai_shape(tool, dtype):
    tensor = normal(dtype, (2, 64, 11008))
    actual, expected = activate(tool, tensor), reference(dtype, *tensor.exact_values())
    assert_close(actual, expected)
    assert dtype == "F32" or (ulps_between(actual, expected) > 0).mean() < 1e-3


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_every_gate(tool, dtype):
    gates = every_pattern(dtype).stored
    tensor = Tensor(dtype, np.stack([gates, Tensor.of(dtype, np.ones(len(gates))).stored]))
    assert_close(activate(tool, tensor), reference(dtype, *tensor.exact_values()))


@pytest.mark.parametrize("dtype", ULPS)
def test_extreme_inputs(tool, dtype):
    magnitudes = np.array([0, 1e-40, 1e-7, 1, 17, 80, 88, 89, 104, 6e4, 3e38, np.inf, np.nan])
    gates, ups = np.concatenate([magnitudes, -magnitudes]), [0, -1, 2, np.inf, np.nan]
    tensor = Tensor.of(dtype, np.meshgrid(gates, ups))
    actual, expected = activate(tool, tensor), reference(dtype, *tensor.exact_values())
    assert_close(actual, expected)
    zeros = expected.values() == 0
    assert (np.signbit(actual.values()) == np.signbit(expected.values()))[zeros].all()


@pytest.mark.parametrize(
    ("split", "shape", "gate", "up"),
    [
        ("first", (4, 3, 5), np.s_[:2], np.s_[2:]),
        ("first", (2, 7), np.s_[0], np.s_[1]),
        ("first", (10,), np.s_[:5], np.s_[5:]),
        ("last", (2, 3, 18), np.s_[..., :9], np.s_[..., 9:]),
        ("last", (3, 2), np.s_[:, :1], np.s_[:, 1:]),
        ("interleaved", (2, 3, 18), np.s_[..., ::2], np.s_[..., 1::2]),
    ],
)
def test_splits(tool, split, shape, gate, up):
    tensor = normal("F16", shape)
    expected = reference("F16", tensor.exact_values()[gate], tensor.exact_values()[up])
    assert_close(activate(tool, tensor, "--split", split), expected)


def test_two_named_tensors(tool):
    tensors = random_tensors({"u": (3, 5), "other": (3,), "g": (3, 5)})
    output = read_file(tool.swiglu(tool.write(tensors), "--gate=g", "--up=u"))
    expected = reference("BF16", tensors["g"].exact_values(), tensors["u"].exact_values())
    assert_close(output.pop("swiglu"), expected)
    assert_same_tensors(output, {"other": tensors["other"]})


@pytest.mark.parametrize("dtype", ULPS)
def test_gpt_oss(tool, dtype):
    tensor = normal(dtype, (16, 2000), sigma=5)
    gate = np.minimum(tensor.exact_values()[:, ::2], 7)
    up = rounded(dtype, np.clip(tensor.exact_values()[:, 1::2], -7, 7) + 1)
    scaled = Tensor.of(dtype, np.float32(1.702) * gate.astype(np.float32)).exact_values()
    gated = rounded(dtype, gate * rounded(dtype, 1 / (1 + np.exp(-scaled))))
    assert_close(activate(tool, tensor, *GPT_OSS), Tensor.of(dtype, gated * up), ULPS[dtype] + 1)


def test_single_rounding(tool):
    tensor = normal("BF16", (2, 20000))
    gate, up = tensor.exact_values()
    ulps = ulps_between(
        activate(tool, tensor, "--single-rounding"), Tensor.of("BF16", silu(gate) * up)
    )
    assert (ulps > 0).mean() < 1e-3


@pytest.mark.parametrize("split", [["--split=first"], ["--split=last"], GPT_OSS], ids=" ".join)
@pytest.mark.parametrize(
    "options",
    [
        "--format e4m3",
        "--format e4m3 --scale tensor",
        "--format e5m2 --scale block:16x24 --search",
        "--format e3m2 --scale group:7 --round stochastic",
        "--format nvfp4",
        "--format mxfp4",
    ],
)
def test_fused_output_equals_a_pipe_into_quantize(tool, split, options):
    source = tool.write({"x": normal("BF16", (40, 192))}).read_bytes()
    piped = tool.pipe(tool.pipe(source, "swiglu", *split), "quantize", *options.split())
    fused = tool.pipe(source, "swiglu", *split, *options.split())
    assert_same_tensors(from_bytes(fused), from_bytes(piped))
    assert fused == piped


@pytest.mark.parametrize(
    ("split", "shape"), [("first", (3, 4)), ("last", (4, 3)), ("interleaved", (4, 3))]
)
def test_an_odd_split(tool, split, shape):
    source = tool.write({"hidden": normal("F32", shape)})
    assert_mentions(tool.refuse("swiglu", source, "--split", split), "hidden", "3", "--split")


def test_named_tensors_must_exist_and_agree(tool):
    source = tool.write(random_tensors({"left": (3, 5), "right": (5, 3)}))
    assert_mentions(tool.refuse("swiglu", source, "--gate=left", "--up=right"), "[3, 5]", "[5, 3]")
    result = tool.attempt("swiglu", source, "--gate=left", "--up=absent")
    assert result.returncode in (1, 2)
    assert_mentions(result.stderr, "absent")
