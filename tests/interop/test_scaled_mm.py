"""Codes and scales go straight into a real FP8 matmul. Needs only torch, NumPy and pytest."""

import os

import numpy as np
import pytest
import torch

from tests.support.llama import random_weights
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import Tensor

pytestmark = pytest.mark.gpu

NAME = "model.layers.0.mlp.down_proj.weight"
BATCH, ROWS, COLUMNS = 64, 768, 2048


@pytest.fixture
def gpu():
    if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9):
        return torch.device("cuda")
    reason = "needs a CUDA device with FP8 matmuls (compute capability 8.9)"
    if os.environ.get("FP8CONV_REQUIRE_GPU"):
        pytest.fail(reason)
    pytest.skip(reason)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("search", [(), ("--search",)], ids=["plain", "searched"])
@pytest.mark.parametrize("scale", ["row", "tensor"])
def test_product_is_right(tool, gpu, scale, search):
    weight = Tensor.of("BF16", random_weights((ROWS, COLUMNS)))
    source = write_file(tool.cwd / "wide.safetensors", {NAME: weight})
    output = tool.quantize(source, "--scale", scale, "--device", "cuda", *search)
    stored = read_file(output)
    codes = torch.tensor(stored[NAME].stored, device=gpu).view(torch.float8_e4m3fn)
    scales = torch.tensor(stored[NAME + "_scale"].values(), device=gpu).reshape(1, -1)

    # Inputs that FP8 holds exactly, so that all of the error is the weight's.
    torch.manual_seed(0)
    inputs = torch.randn(BATCH, COLUMNS).to(torch.float8_e4m3fn)
    input_scales = torch.ones(BATCH if scale == "row" else 1, 1, device=gpu)
    product = torch._scaled_mm(
        inputs.to(gpu), codes.T, scale_a=input_scales, scale_b=scales, out_dtype=torch.bfloat16
    )

    product, inputs = product.cpu().double().numpy(), inputs.double().numpy()
    restored = read_file(tool.dequantize(output, "--to", "f32"))[NAME]
    # Rounding the product to bf16 accounts for 0.0017, and rounding the weight to FP8 for 0.027.
    assert relative_error(product, inputs @ restored.values().T) < 0.003
    assert relative_error(product, inputs @ weight.values().T) < 0.03
