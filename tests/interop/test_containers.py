"""safetensors' own reader opens every kind of output, and fp8conv reads what its writer writes."""

import pytest
import torch
from safetensors import safe_open

from tests.interop.checkpoints import (
    assert_same_weights,
    read_weights,
    relative_error,
    trained_like,
    write_weights,
)

RECIPES = [
    *(f"--format {form}" for form in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m7", "e3m2")),
    *(f"--format {form}" for form in ("e2m3", "e2m1", "mxfp8", "mxfp6", "mxfp4", "nvfp4")),
    *(f"--scale {scale}" for scale in ("tensor", "group:7", "block", "block:3x5")),
    *(f"--scale-type {kind}" for kind in ("f32", "f16", "bf16", "pow2")),
    *(f"--layout {layout}" for layout in ("fp8", "comfyui", "native")),
    *(f"--layout {layout} --format nvfp4" for layout in ("comfyui", "native")),
]
MATRICES = {"a.weight": trained_like(160, 96), 'größe "b".weight': trained_like(3, 32).float()}
OTHERS = {
    "a.bias": trained_like(160),
    "steps": torch.tensor(7),
    "empty": torch.zeros(0),
    "mask": torch.tensor([True, False, True]),
    "phases": torch.tensor([1 + 2j], dtype=torch.complex64),
}


@pytest.fixture
def source(tool):
    return write_weights(tool.cwd / "wide.safetensors", MATRICES | OTHERS, origin="a test")


@pytest.mark.parametrize("recipe", RECIPES)
def test_outputs_open(tool, source, recipe):
    quantized = tool.quantize(source, *recipe.split())
    restored = tool.dequantize(quantized)
    for path in quantized, restored:
        with safe_open(path, "pt") as file:
            assert file.metadata()["origin"] == "a test"
            assert all(torch.equal(file.get_tensor(name), t) for name, t in OTHERS.items())
    weights = read_weights(restored)
    assert weights.keys() == MATRICES.keys() | OTHERS.keys()
    assert 0 < relative_error(weights["a.weight"], MATRICES["a.weight"]) < 0.2
    assert all(weights[name].dtype == t.dtype for name, t in MATRICES.items())


def test_folder_merged_into_one_file_opens(tool, tiny):
    tool.run("quantize", tiny("mixtral"), "-o", "merged.safetensors")
    merged = read_weights(tool.cwd / "merged.safetensors")
    assert_same_weights(merged, read_weights(tool.quantize(tiny("mixtral"))))
