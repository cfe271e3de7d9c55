"""config.json: what loaders read in quantization_config, and that no other byte changes."""

import json

import pytest

from tests.support.llama import Llama, random_tensors
from tests.support.model_folder import read_config, read_folder, write_folder
from tests.support.selection import ignored_by
from tests.support.tiny_llama import TINY_LLAMA

FLOAT = {"type": "float", "symmetric": True}
FP8_WEIGHTS = FLOAT | {"num_bits": 8, "dynamic": False}
FP4_WEIGHTS = FLOAT | {"num_bits": 4, "dynamic": False}
ACTIVATIONS = FLOAT | {"num_bits": 8, "dynamic": True}
MX = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
NV = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
SCHEMES = {
    "--scale=row": (
        "float-quantized",
        FP8_WEIGHTS | {"strategy": "channel"},
        ACTIVATIONS | {"strategy": "token"},
    ),
    "--scale=tensor": (
        "float-quantized",
        FP8_WEIGHTS | {"strategy": "tensor"},
        ACTIVATIONS | {"strategy": "tensor"},
    ),
    "--scale=block": (
        "float-quantized",
        FP8_WEIGHTS | {"strategy": "block", "block_structure": [128, 128]},
        ACTIVATIONS | {"strategy": "group", "group_size": 128},
    ),
    "--scale=group:64": (
        "float-quantized",
        FP8_WEIGHTS | {"strategy": "group", "group_size": 64},
        None,
    ),
    "--format=mxfp8": ("mxfp8-quantized", FP8_WEIGHTS | MX, None),
    "--format=mxfp4": ("mxfp4-pack-quantized", FP4_WEIGHTS | MX, None),
    "--format=nvfp4": ("nvfp4-pack-quantized", FP4_WEIGHTS | NV, None),
}
# What a parser and a printer would change: number spellings, escapes, spacing and line ends.
FRAGILE_CONFIGS = [
    b'{"rope_theta":10000.0,"eps":1E-05,"big":9223372036854775807,"zero":-0.0}',
    b'{\r\n\t"limit": [0.0, Infinity],\r\n\t"x": NaN, "y": -Infinity\r\n}\r\n',
    b'  {"name": "\\u00e9\\/ \xc3\xa9 }\\"", "text": {"a": [{}, "}"]} }  \n\n',
    b'{"note": "\\"quantization_config\\": {", "Quantization_Config": 1}',
    b"{}",
]


def small_model(tool, config_text=b"{}"):
    model = write_folder(tool.cwd / "model", [random_tensors({"fc.weight": (4, 32)})], {})
    (model / "config.json").write_bytes(config_text)
    return model


@pytest.mark.parametrize("option", SCHEMES)
def test_compressed_tensors(tool, option):
    name, weights, activations = SCHEMES[option]
    config = read_config(tool.quantize(TINY_LLAMA, option))["quantization_config"]
    assert config["quant_method"] == "compressed-tensors"
    assert config["quantization_status"] == "compressed"
    assert config["format"] == name
    assert "lm_head" in config["ignore"]
    (group,) = config["config_groups"].values()
    assert group.pop("input_activations", None) == activations
    assert group == {"targets": ["Linear"], "format": name, "weights": weights}


@pytest.mark.parametrize("scale_type", ["f32", "pow2"])
def test_fp8(tool, scale_type):
    output = tool.quantize(
        TINY_LLAMA, "--layout=fp8", "--scale-type", scale_type, "--exclude", "*.1.mlp.down*"
    )
    config = read_config(output)["quantization_config"]
    assert config["quant_method"] == "fp8"
    assert config["activation_scheme"] == "dynamic"
    assert config["weight_block_size"] == [128, 128]
    assert config.get("scale_fmt") == ("ue8m0" if scale_type == "pow2" else None)
    assert config["modules_to_not_convert"] == config["ignored_layers"]
    wide = set(config["ignored_layers"]) - {"model.embed_tokens"}
    assert wide == {"lm_head", "model.layers.1.mlp.down_proj"}


@pytest.mark.parametrize(
    "options",
    [[], ["--exclude", "*.0.mlp.down_proj.*"], ["--exclude", "*attn*"], ["--include", "lm_head.*"]],
    ids=str,
)
def test_the_ignore_list_matches_exactly_what_stayed_wide(tool, options):
    output = tool.quantize(TINY_LLAMA, *options)
    for name, tensor in read_folder(output).items():
        if name.endswith(("_proj.weight", "lm_head.weight")):
            assert ignored_by(output, name) == (tensor.dtype == "BF16"), name


@pytest.mark.parametrize("layout", ["compressed-tensors", "fp8"])
def test_a_tied_head_is_ignored_though_absent(tool, layout):
    sizes = Llama(hidden=128, intermediate=128, layers=1, heads=1, kv_heads=1, vocab=8)
    tensors = random_tensors(sizes.shapes())
    del tensors["lm_head.weight"]
    model = write_folder(tool.cwd / "m", [tensors], sizes.config() | {"tie_word_embeddings": True})
    assert ignored_by(tool.quantize(model, "--layout", layout), "lm_head.weight")


@pytest.mark.parametrize("text", FRAGILE_CONFIGS)
def test_every_other_byte_is_kept(tool, text):
    quantized = tool.quantize(small_model(tool, text))
    edited = (quantized / "config.json").read_bytes()
    cuts = range(len(text))
    assert any(edited.startswith(text[:cut]) and edited.endswith(text[cut:]) for cut in cuts)
    assert json.loads(edited).keys() - json.loads(text).keys() == {"quantization_config"}
    assert (tool.dequantize(quantized) / "config.json").read_bytes() == text


@pytest.mark.parametrize(
    "template", ['{%s, "a": 1.0, "b": 2}', '{"a": 1.0, %s, "b": 2}', '{"a": 1.0, "b": 2, %s}']
)
def test_the_member_is_removed_wherever_it_stands(tool, template):
    quantized = tool.quantize(small_model(tool))
    member = '"quantization_config": ' + json.dumps(read_config(quantized)["quantization_config"])
    (quantized / "config.json").write_text(template % member)
    restored = (tool.dequantize(quantized) / "config.json").read_text()
    assert restored.replace(" ", "") == '{"a":1.0,"b":2}'


def test_a_null_member_is_replaced(tool):
    output = tool.quantize(small_model(tool, b'{"quantization_config": null, "a": 1.0}'))
    assert (output / "config.json").read_text().count('"quantization_config"') == 1
    assert read_config(output)["quantization_config"]["quant_method"] == "compressed-tensors"


@pytest.mark.parametrize(
    ("layout", "key", "expected"),
    [
        ("compressed-tensors", "ignore", {"a.block_sparse_moe.experts", "b.mlp.router"}),
        ("fp8", "ignored_layers", {"a.block_sparse_moe.experts"}),
    ],
)
def test_modules_that_transformers_moves_are_ignored_where_they_land(tool, layout, key, expected):
    shapes = {
        "a.fc.weight": (128, 128),
        "a.block_sparse_moe.input_linear.weight": (2, 8, 32),
        "b.block_sparse_moe.gate.weight": (2, 32),
    }
    model = write_folder(tool.cwd / "model", [random_tensors(shapes)], {"model_type": "moe"})
    config = read_config(tool.quantize(model, "--layout", layout))["quantization_config"]
    assert expected <= set(config[key])
