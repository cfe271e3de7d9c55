"""SwiGLU against PyTorch, and gpt-oss's variant against transformers."""

import pytest
import torch
from torch.nn.functional import silu
from transformers import GptOssConfig
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from tests.interop.checkpoints import read_weights, write_weights

HALVES = [torch.float16, torch.bfloat16]
GPT_OSS = ("--split", "interleaved", "--alpha", "1.702", "--limit", "7", "--up-bias", "1")


def normal(*shape, dtype):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def swiglu(tool, values, *options):
    source = write_weights(tool.cwd / "in.safetensors", {"x": values})
    tool.run("swiglu", source, "-o", "out.safetensors", *options)
    (result,) = read_weights(tool.cwd / "out.safetensors").values()
    assert result.dtype == values.dtype
    return result


def assert_within_ulps(actual, expected, ulps):
    """Where the expected value is not finite in the result's type, the two must be the same."""
    assert actual.shape == expected.shape
    rounded, form = expected.to(actual.dtype), torch.finfo(actual.dtype)
    finite = rounded.isfinite()
    torch.testing.assert_close(actual[~finite], rounded[~finite], equal_nan=True)
    actual, expected = actual[finite].double(), expected[finite].double()
    spacing = expected.abs().clamp(min=form.smallest_normal).log2().floor().exp2() * form.eps
    distance = ((actual - expected).abs() / spacing).nan_to_num(torch.inf)
    worst = distance.argmax()
    assert distance[worst] <= ulps, f"found {actual[worst]}, expected {expected[worst]}"


def test_f32_is_within_4_ulps_of_float64(tool):
    values = normal(2, 64, 11008, dtype=torch.float32)
    gate, up = values.double()
    assert_within_ulps(swiglu(tool, values), silu(gate) * up, 4)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_are_within_1_ulp_of_pytorch(tool, dtype):
    values = normal(2, 64, 11008, dtype=dtype)
    assert_within_ulps(swiglu(tool, values), silu(values[0]) * values[1], 1)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_gate_with_extreme_ups(tool, dtype):
    """Below -88.7 PyTorch's exp overflows and its result is zero, which is no reference."""
    gates = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    gates = gates[~((gates < -88) & gates.isfinite())]
    form = torch.finfo(dtype)
    ups = torch.tensor(
        [1, -0.0, form.max, form.smallest_normal, -torch.inf, torch.nan], dtype=dtype
    )
    values = torch.stack(torch.broadcast_tensors(gates[None], ups[:, None]))
    assert_within_ulps(swiglu(tool, values), silu(values[0]) * values[1], 1)


def test_extreme_f32_gates(tool):
    special = [0.0, -0.0, 1e-45, -1e-38, 3e38, -3e38, -200, torch.inf, -torch.inf, torch.nan]
    gates = torch.cat([torch.linspace(-87, 110, 100_001), torch.tensor(special)])
    values = torch.stack([gates, torch.full_like(gates, 0.75)])
    assert_within_ulps(swiglu(tool, values), silu(gates.double()) * 0.75, 4)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_of_the_last_dimension(tool, dtype):
    values = normal(3, 5, 2 * 1001, dtype=dtype)
    gate, up = values.chunk(2, -1)
    assert_within_ulps(swiglu(tool, values, "--split", "last"), silu(gate) * up, 1)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_gpt_oss_variant(tool, dtype):
    experts = GptOssExperts(GptOssConfig(hidden_size=8, intermediate_size=8, num_local_experts=1))
    values = 4 * normal(64, 5760, dtype=dtype)
    assert_within_ulps(swiglu(tool, values, *GPT_OSS), experts._apply_gate(values), 1)


@pytest.mark.parametrize(
    "recipe",
    [
        "--format e4m3",
        "--format e5m2 --scale tensor",
        "--format e3m2 --scale group:96",
        "--format nvfp4",
    ],
)
def test_fused_output_equals_quantizing_afterwards(tool, recipe):
    swiglu(tool, normal(2, 64, 11008, dtype=torch.bfloat16))
    options = [*recipe.split(), "--layout", "native"]
    tool.run("swiglu", "in.safetensors", "-o", "fused.safetensors", *options)
    in_two_steps = tool.quantize(tool.cwd / "out.safetensors", *options)
    assert (tool.cwd / "fused.safetensors").read_bytes() == in_two_steps.read_bytes()
