"""Layouts that fp8conv only reads, in files that their own libraries write and decode."""

import json

import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.mxfp4.base import MXFP4PackedCompressor
from compressed_tensors.compressors.mxfp6.base import MXFP6PackedCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from optimum import quanto
from torchao import quantization as ao
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.safetensors.safetensors_support import (
    flatten_tensor_state_dict,
    unflatten_tensor_state_dict,
)
from transformers import AutoModelForCausalLM, TorchAoConfig

from tests.interop.checkpoints import (
    assert_same_values,
    assert_same_weights,
    projections,
    read_weights,
    total_error,
    trained_like,
    write_weights,
)
from tests.interop.recipes import FP4_ERROR, FP8_ERROR
from tests.support.safetensors_file import read_metadata
from tests.support.tool import CHECK_FAILED, assert_mentions


def load(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, **options)


def check_every_command(tool, theirs, values, original, bound=0.1):
    """`values` are the writer's own decoding. Returns the folder that fp8conv restored."""
    tool.run("verify", theirs)
    restored = tool.dequantize(theirs)
    assert_same_weights(read_weights(restored), values)
    assert "quantization_config" not in json.loads((restored / "config.json").read_text())
    tool.run("verify", restored)
    alone = tool.dequantize(theirs / "model.safetensors", to="alone")
    assert_same_weights(read_weights(alone), values)
    tool.run("compare", original, theirs, "--max-error", bound)
    tool.run("compare", original, theirs, "--max-error", 0.001, status=CHECK_FAILED)

    again = tool.quantize(theirs)
    tool.run("verify", again)
    loaded = read_weights(tool.dequantize(again, to="twice"))
    assert loaded.keys() == values.keys()
    assert total_error(loaded, values, projections(values)) < FP8_ERROR

    kept = projections(values)[-1]
    mixed = tool.quantize(theirs, "--exclude", kept, to="mixed")
    tool.run("verify", mixed)
    assert_same_values(read_weights(tool.dequantize(mixed, to="unmixed"))[kept], values[kept], kept)
    return restored


def check_refused(tool, theirs, *facts):
    for command in ("quantize", "dequantize"):
        assert_mentions(tool.refuse(command, theirs, "-o", "out"), *facts)
    assert_mentions(tool.run("verify", theirs, status=CHECK_FAILED).stdout, *facts)


def decoded_by_quanto(model):
    return {
        name: (value.dequantize() if isinstance(value, quanto.QTensor) else value).detach()
        for name, value in model.named_parameters()
    }


@pytest.mark.parametrize("form", ["qfloat8_e4m3fn", "qfloat8_e4m3fnuz", "qfloat8_e5m2"])
def test_quanto_fp8(tool, tiny, form):
    model = load(tiny("llama"))
    theirs = quanto.QuantizedModelForCausalLM.quantize(model, weights=form, exclude="lm_head")
    theirs.save_pretrained(tool.cwd / "theirs")
    assert (tool.cwd / "theirs" / "quanto_qmap.json").exists()
    values = decoded_by_quanto(model)
    restored = check_every_command(tool, tool.cwd / "theirs", values, tiny("llama"))
    assert not (restored / "quanto_qmap.json").exists()


def test_quanto_loads_a_model_that_is_dequantized_in_part(tool, tiny):
    model = load(tiny("llama"))
    theirs = quanto.QuantizedModelForCausalLM.quantize(model, weights="qfloat8", exclude="lm_head")
    theirs.save_pretrained(tool.cwd / "theirs")
    output = tool.dequantize(tool.cwd / "theirs", "--exclude=*mlp*")
    loaded = quanto.QuantizedModelForCausalLM.from_pretrained(output)
    assert_same_weights(decoded_by_quanto(loaded), decoded_by_quanto(model))


def quanto_layers(path, form):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(6, 10, 3), torch.nn.Linear(256, 24))
    quanto.quantize(model, weights=form)
    quanto.freeze(model)
    return write_weights(path, model.state_dict()), model


def test_quanto_convolutions(tool):
    theirs, model = quanto_layers(tool.cwd / "theirs.safetensors", "qfloat8")
    tool.run("verify", theirs)
    assert_same_weights(read_weights(tool.dequantize(theirs)), decoded_by_quanto(model))


@pytest.mark.parametrize("form", ["qint8", "qint4", "qint2"])
def test_quanto_integers_are_refused(tool, form):
    check_refused(tool, quanto_layers(tool.cwd / "theirs.safetensors", form)[0], "quanto")


def test_torchao_fp8_from_transformers(tool, tiny):
    recipe = TorchAoConfig(ao.Float8WeightOnlyConfig())
    model = load(tiny("llama"), quantization_config=recipe)
    model.save_pretrained(tool.cwd / "theirs")
    values = {
        name: value.dequantize() if isinstance(value, ao.Float8Tensor) else value
        for name, value in model.state_dict().items()
    }
    restored = check_every_command(tool, tool.cwd / "theirs", values, tiny("llama"))
    assert read_metadata(restored / "model.safetensors").keys() <= {"format"}


def flattened(path, weight):
    tensors, metadata = flatten_tensor_state_dict({"fc.weight": weight})
    return write_weights(path, tensors, **metadata)


@pytest.mark.parametrize(
    ("shape", "granularity"),
    [
        ((192, 384), ao.PerTensor()),
        ((192, 384), ao.PerRow()),
        ((192, 384), ao.PerRow(0)),
        ((256, 384), ao.PerBlock([128, 128])),
        ((192, 384), ao.PerBlock([96, 128])),  # as many scales as blocks of 128 would have
        ((3, 64, 96), ao.PerRow()),
        ((3, 64, 96), ao.PerRow(1)),
    ],
    ids=str,
)
def test_torchao_granularities(tool, shape, granularity):
    weight = ao.Float8Tensor.from_hp(trained_like(*shape), granularity=granularity)
    theirs = flattened(tool.cwd / "theirs.safetensors", weight)
    tool.run("verify", theirs)
    values = {"fc.weight": weight.dequantize(torch.float32)}
    assert_same_weights(read_weights(tool.dequantize(theirs, "--to", "f32")), values)
    again = tool.quantize(theirs, "--include", "fc.weight", "--layout", "native")
    twice = read_weights(tool.dequantize(again, "--to", "f32", to="twice"))
    assert total_error(twice, values, values) < FP8_ERROR


def test_torchao_loads_a_file_that_is_dequantized_in_part(tool):
    weight = ao.Float8Tensor.from_hp(trained_like(128, 128))
    tensors, metadata = flatten_tensor_state_dict({"a.weight": weight, "b.weight": weight.clone()})
    theirs = write_weights(tool.cwd / "theirs.safetensors", tensors, **metadata)
    output = tool.dequantize(theirs, "--exclude=a.*", "--to=f32")
    loaded, left = unflatten_tensor_state_dict(read_weights(output), read_metadata(output))
    assert not left
    assert isinstance(loaded["a.weight"], ao.Float8Tensor)
    assert_same_values(loaded["b.weight"], weight.dequantize(torch.float32), "b.weight")


@pytest.mark.parametrize("kind", ["Int8Tensor", "MXTensor"])
def test_other_classes_of_torchao_are_refused(tool, kind):
    wide = trained_like(128, 128)
    weight = (
        MXTensor.to_mx(wide, torch.float8_e4m3fn)
        if kind == "MXTensor"
        else ao.Int8Tensor.from_hp(wide, ao.PerRow())
    )
    check_refused(tool, flattened(tool.cwd / "theirs.safetensors", weight), "torchao", kind)


@pytest.mark.parametrize(
    "targets", [{"MXFP6A16": "Linear"}, {"MXFP6A16": "re:.*[^o]_proj$", "MXFP4A16": "re:.*o_proj$"}]
)
def test_compressed_tensors_mxfp6(tool, tiny, targets):
    model = load(tiny("llama"))
    schemes = {
        preset: preset_name_to_scheme(preset, [target]) for preset, target in targets.items()
    }
    apply_quantization_config(model, QuantizationConfig(config_groups=schemes, ignore=["lm_head"]))
    layers = {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}
    for layer in layers.values():
        groups = layer.weight.data.unflatten(-1, (-1, 32))
        weights = layer.quantization_scheme.weights
        scales, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), weights)
        layer.weight_scale.data = scales
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    theirs = tool.cwd / "theirs"
    model.save_pretrained(theirs)
    compressor.update_config(theirs)

    values = read_weights(theirs)
    for name, layer in layers.items():
        scheme = layer.quantization_scheme
        decoder = MXFP6PackedCompressor if scheme.weights.num_bits == 6 else MXFP4PackedCompressor
        stored = {part: values.pop(f"{name}.{part}") for part in ("weight_packed", "weight_scale")}
        values[f"{name}.weight"] = decoder.decompress(stored, scheme)["weight"]
    check_every_command(tool, theirs, values, tiny("llama"), FP4_ERROR if len(targets) > 1 else 0.1)
