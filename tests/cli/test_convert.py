"""Unscaled casts between every pair of types."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.casts import TYPE_NAMES, cast
from tests.support.minifloat import BY_DTYPE
from tests.support.model_folder import fingerprint, read_folder
from tests.support.report import assert_figures
from tests.support.safetensors_file import read_file, read_metadata
from tests.support.samples import cast_inputs, linear_layers
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, by_name, read_report


@pytest.fixture(scope="module")
def inputs():
    return cast_inputs()


@pytest.mark.parametrize("overflow", ["saturate", "nonfinite"])
@pytest.mark.parametrize("target", TYPE_NAMES)
def test_every_pair(tool, inputs, target, overflow):
    output = tool.convert(tool.write(inputs), "--to", TYPE_NAMES[target], "--overflow", overflow)
    expected = {
        name: tensor if tensor.dtype == target else cast(tensor, target, overflow == "saturate")
        for name, tensor in inputs.items()
    }
    assert_same_tensors(read_file(output), expected)


@pytest.mark.parametrize("target", [*BY_DTYPE, "F16", "BF16"])
def test_counts(tool, inputs, target):
    entries = by_name(read_report(tool.convert(tool.write(inputs), "--to", TYPE_NAMES[target])))
    for name, tensor in inputs.items():
        if tensor.dtype != target:
            values = tensor.exact_values()
            stored = cast(tensor, target, saturate=False).exact_values()
            counts = {
                "saturated": np.isfinite(values) & ~np.isfinite(stored),
                "underflowed": (values != 0) & (stored == 0),
                "nonfinite": ~np.isfinite(values),
            }
            assert_figures(entries[name], {key: int(mask.sum()) for key, mask in counts.items()})


@pytest.mark.parametrize("source_type", ["F64", "F32"])
@pytest.mark.parametrize("target", ["F8_E4M3", "F16"])
def test_error_figures(tool, source_type, target):
    ((name, tensor),) = linear_layers([(50, 70)], source_type).items()
    output = tool.convert(tool.write({name: tensor}), "--to", TYPE_NAMES[target])
    expected = oracle.error_between(tensor.exact_values(), cast(tensor, target).values())
    assert_figures(by_name(read_report(output))[name], expected)


@pytest.mark.parametrize(
    ("value", "target", "code"),
    [
        (1.0625 + 2**-20, "e4m3", 0x39),
        (1.125 + 2**-20, "e5m2", 0x3D),
        (1.0625 + 2**-50, "e4m3", 0x39),
    ],
)
def test_rounds_once(tool, value, target, code):
    raw = np.float64(value).tobytes()
    assert tool.pipe(raw, "convert", "--dtype", "f64", "--to", target) == bytes([code])


def test_takes_every_float_tensor_and_no_other(tool):
    floats = {"norm.bias": Tensor.of("F32", [1, 2]), "scalar": Tensor.of("F64", 3)}
    others = {"ids": Tensor.of("I64", [300]), "bytes": Tensor.of("U8", [1, 2, 3])}
    source = tool.write(others | floats | {"spared": Tensor.of("F32", [0.1])})
    output = read_file(tool.convert(source, "--to=f16", "--exclude=spared"))
    expected = others | {name: cast(tensor, "F16") for name, tensor in floats.items()}
    assert_same_tensors(output, expected | {"spared": Tensor.of("F32", [0.1])})


def test_a_folder(tool):
    output = tool.convert(TINY_LLAMA, "--to=f16")
    expected = {name: cast(tensor, "F16") for name, tensor in read_folder(TINY_LLAMA).items()}
    assert_same_tensors(read_folder(output), expected)
    assert fingerprint(output)["config.json"] == fingerprint(TINY_LLAMA)["config.json"]
    assert_mentions(" ".join(read_report(output)["warnings"]), "config.json")


@pytest.mark.parametrize("option", ["--layout=native", "--layout=fp8", "--format=nvfp4"])
def test_refuses_to_drop_scales(tool, option):
    quantized = tool.quantize(tool.write(linear_layers([(2, 32)])), option)
    message = tool.refuse("convert", quantized, "--to=bf16")
    assert_mentions(message, quantized.name, "layer_2x32.weight", "dequantize")


def test_refuses_to_drop_the_scales_of_another_writer(tool):
    tensors = {"fc.weight": Tensor.of("F8_E4M3", [[1]]), "fc.scale_weight": Tensor.of("F32", 2)}
    assert_mentions(tool.refuse("convert", tool.write(tensors), "--to=f32"), "dequantize")


def test_without_a_type_even_quantized_weights_are_kept(tool):
    quantized = tool.quantize(tool.write(linear_layers([(3, 33)])), "--format=e3m2")
    output = tool.convert(quantized)
    assert_same_tensors(read_file(output), read_file(quantized))
    assert read_metadata(output) == read_metadata(quantized)
