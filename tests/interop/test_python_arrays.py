"""The Python package's arrays against PyTorch's and ml_dtypes' own casts."""

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fp8conv import UsageError, dequantize_array, quantize_array

pytestmark = pytest.mark.usefixtures("python_library")

FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert torch.equal(found.view(torch.uint8), expected.contiguous().view(torch.uint8))


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("wide", [torch.float32, torch.bfloat16, torch.float16])
def test_tensors_are_pytorchs_casts(name, wide):
    dtype = getattr(torch, name)
    values = torch.nn.Parameter(sample(96, 40).to(wide)).T
    codes, scales = quantize_array(values, name, "row", scale_type="f32")
    exact = values.detach().float()
    assert_same(scales, exact.abs().amax(1, keepdim=True) / torch.finfo(dtype).max)
    assert_same(codes, (exact / scales).to(dtype))
    assert_same(dequantize_array(codes, scales), codes.float() * scales)
    assert_same(dequantize_array(codes, scales, to=wide), (codes.float() * scales).to(wide))


@pytest.mark.parametrize("name", FLOAT8)
def test_arrays_are_ml_dtypes_casts(name):
    values = sample(40, 96).numpy().astype(ml_dtypes.bfloat16)
    quantized = quantize_array(values, name, scale_type="f32")
    codes, scales = quantized
    expected = (values.astype(np.float32) / scales).astype(getattr(ml_dtypes, name))
    assert (codes.dtype, codes.tobytes()) == (expected.dtype, expected.tobytes())
    restored = (codes.astype(np.float32) * scales).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(dequantize_array(quantized), restored, strict=True)


def test_nvfp4_means_what_the_manual_says():
    codes, scales = quantize_array(sample(8, 64).numpy(), "nvfp4")
    nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(8, 64)
    steps = scales.block_scales.astype(np.float32).repeat(16, 1) / scales.global_scale
    expected = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32) * steps
    np.testing.assert_array_equal(dequantize_array(codes, scales), expected)


@pytest.mark.parametrize("format", ["e4m3", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2])
def test_tensors_are_what_the_command_stores(tool, format, dtype):
    values = sample(16, 64).to(dtype)
    save_file({"up.weight": values}, "x.safetensors")
    path = tool.quantize(tool.cwd / "x.safetensors", "--format", format)
    stored = load_file(path)
    quantized = quantize_array(values, format)
    codes, scales = quantized
    if format == "nvfp4":
        scales, global_scale = scales
        assert_same(global_scale, stored["up.weight_global_scale"])
    assert_same(codes, stored["up.weight_packed" if format == "nvfp4" else "up.weight"])
    assert_same(scales, stored["up.weight_scale"])
    assert_same(dequantize_array(quantized), load_file(tool.dequantize(path))["up.weight"])


def test_pytorchs_own_types_for_mx_planes_are_taken():
    quantized = quantize_array(sample(4, 64), "mxfp4")
    codes = quantized.codes.view(torch.float4_e2m1fn_x2)
    scales = quantized.scales.view(torch.float8_e8m0fnu)
    assert_same(dequantize_array(codes, scales, "mxfp4"), dequantize_array(quantized))


def test_tensors_without_an_array_of_values_are_refused():
    for tensor in (sample(4, 4).to_sparse(), sample(4, 4).to("meta")):
        with pytest.raises(UsageError, match="dense"):
            quantize_array(tensor)
