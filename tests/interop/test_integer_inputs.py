"""Integer checkpoints that their own libraries pack, held against those libraries' decoding."""

import importlib
import json
import sys
import types
from pathlib import Path

import pytest
import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
)
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoModelForCausalLM

from tests.interop.checkpoints import (
    assert_same_weights,
    projections,
    read_weights,
    write_variant,
)

PACKERS = Path(sys.prefix) / "packers"  # see packers.txt
GROUP = 32


@pytest.fixture
def packer(monkeypatch):
    """Imports a module, but not the packages above it, which need an older transformers."""

    def load(name):
        parts = name.split(".")
        assert (PACKERS / parts[0]).is_dir(), f"install tests/interop/packers.txt into {PACKERS}"
        for depth in range(1, len(parts)):
            package = types.ModuleType(".".join(parts[:depth]))
            package.__path__ = [str(PACKERS.joinpath(*parts[:depth]))]
            monkeypatch.setitem(sys.modules, package.__name__, package)
        return importlib.import_module(name)

    return load


def check(tool, theirs, values, dtype):
    tool.run("verify", theirs)
    restored = tool.dequantize(theirs, "--to", dtype)
    assert_same_weights(read_weights(restored), values)
    model, info = AutoModelForCausalLM.from_pretrained(restored, output_loading_info=True)
    assert not any(info.values()), info
    assert not hasattr(model.config, "quantization_config")


def min_max_grid(weight, bits, groups):
    """f16 scales and zeros, by rows and groups, with a step to spare so that no code overflows."""
    grouped = weight.float()[:, groups.argsort()].unflatten(1, (-1, GROUP))
    reach = grouped.abs().amax(-1)
    zeros = 2 ** (bits - 1) - torch.randint(2, reach.shape)
    return (reach / max(2 ** (bits - 1) - 1.75, 0.25)).half().float(), zeros.float()


def repacked(tool, model, config, pack):
    """`pack` turns a Linear into a library's layer, which decodes by multiplying the identity."""
    torch.manual_seed(0)
    values, stored = read_weights(model), read_weights(model)
    for name in projections(values):
        weight = stored.pop(name).float()
        linear = torch.nn.Linear(*weight.T.shape, bias=False)
        linear.weight.data = weight
        layer, decoded = pack(linear)
        values[name] = decoded.T
        stored |= {name.removesuffix("weight") + k: v for k, v in layer.state_dict().items()}
    return write_variant(tool.cwd / "theirs", model, stored, config), values


@pytest.mark.parametrize(
    ("module", "bits", "reorders"),
    [("qlinear_cuda_old", 4, False), *(("qlinear_cuda", bits, True) for bits in (2, 3, 4, 8))],
)
def test_autogptq(tool, tiny, packer, module, bits, reorders):
    library = packer(f"auto_gptq.nn_modules.qlinear.{module}")

    def pack(linear):
        cols = linear.in_features
        groups = ((torch.randperm if reorders else torch.arange)(cols) // GROUP).int()
        layer = library.QuantLinear(bits, GROUP, cols, linear.out_features, False)
        layer.pack(linear, *min_max_grid(linear.weight.data, bits, groups), groups)
        decoded = layer(torch.eye(cols))
        layer.scales = layer.scales.half()
        return layer, decoded

    config = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "desc_act": reorders}
    check(tool, *repacked(tool, tiny("llama"), config, pack), "f32")


@pytest.mark.parametrize("bits", [3, 4])
def test_the_second_version_of_gptq_as_autoround_packs_it(tool, tiny, bits):
    from auto_round_extension.torch.qlinear_torch import QuantLinear

    def pack(linear):
        cols = linear.in_features
        layer = QuantLinear(bits, GROUP, cols, linear.out_features, False)
        grid = min_max_grid(linear.weight.data, bits, torch.arange(cols))
        layer.device = "cpu"
        layer.pack(linear, *grid, device="cpu")
        return layer, layer(torch.eye(cols))

    config = {"quant_method": "gptq", "bits": bits, "group_size": GROUP}
    config["checkpoint_format"] = "gptq_v2"
    check(tool, *repacked(tool, tiny("llama", torch.float16), config, pack), "f16")


def test_autoawq(tool, tiny, packer):
    library = packer("awq.modules.linear.gemm")

    def pack(linear):
        scales, zeros = min_max_grid(linear.weight.data, 4, torch.arange(linear.in_features))
        layer = library.WQLinear_GEMM.from_linear(linear, 4, GROUP, False, scales.T, zeros.T)
        return layer, library.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, GROUP)

    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    check(tool, *repacked(tool, tiny("llama", torch.float16), config, pack), "f16")


def scheme(target, strategy, bits, symmetric, form="pack-quantized", kind="int"):
    size = {"group": {"group_size": GROUP}, "block": {"block_structure": [16, GROUP]}}
    weights = QuantizationArgs(
        num_bits=bits, type=kind, symmetric=symmetric, strategy=strategy, **size.get(strategy, {})
    )
    return QuantizationScheme(targets=[f"re:.*{target}"], weights=weights, format=form)


def extremes(weight, arguments):
    rows, cols = arguments.block_structure or (1, arguments.group_size or weight.shape[1])
    blocks = weight.unflatten(1, (-1, cols)).unflatten(0, (-1, rows))
    if arguments.strategy == "tensor":
        return weight.amin().reshape(1), weight.amax().reshape(1)
    return blocks.amin((1, 3)), blocks.amax((1, 3))


SCHEMES = {
    "w4": [scheme("_proj", "group", 4, True)],
    "w4-zeros": [scheme("_proj", "group", 4, False)],
    "w3-zeros": [scheme("_proj", "group", 3, False)],
    "w4-block-zeros": [scheme("_proj", "block", 4, False)],
    "w8-packed": [scheme("_proj", "channel", 8, True)],
    "w8-packed-zeros": [scheme("_proj", "channel", 8, False)],
    "w8": [scheme("_proj", "channel", 8, True, "int-quantized")],
    "w8-tensor-zeros": [scheme("_proj", "tensor", 8, False, "int-quantized")],
    "mixed": [
        scheme("self_attn.*_proj", "channel", 8, True, "float-quantized", "float"),
        scheme("(gate|up)_proj", "group", 4, False),
        scheme("down_proj", "group", 8, True),
    ],
}


@pytest.mark.parametrize("name", SCHEMES)
def test_compressed_tensors(tool, tiny, name):
    model = AutoModelForCausalLM.from_pretrained(tiny("llama"), dtype=torch.bfloat16)
    groups = {f"group_{number}": each for number, each in enumerate(SCHEMES[name])}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    layers = {path: layer for path, layer in model.named_modules() if path.endswith("_proj")}
    for layer in layers.values():
        arguments = layer.quantization_scheme.weights
        scales, zeros = calculate_qparams(*extremes(layer.weight.data, arguments), arguments)
        layer.weight_scale.data = scales
        if not arguments.symmetric:
            layer.weight_zero_point.data = zeros
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    theirs = tool.cwd / "theirs"
    model.save_pretrained(theirs)
    compressor.update_config(theirs)
    assert json.loads((theirs / "config.json").read_text())["quantization_config"]

    values = read_weights(theirs)
    for path, layer in layers.items():
        own = [key for key in values if key.startswith(f"{path}.")]
        stored = {key.removeprefix(f"{path}."): values.pop(key) for key in own}
        used = layer.quantization_scheme
        decoder = BaseCompressor.get_value_from_registry(getattr(used.format, "value", used.format))
        values[f"{path}.weight"] = decoder.decompress(stored, used)["weight"]
    check(tool, theirs, values, "bf16")
