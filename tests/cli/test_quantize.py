"""quantize and dequantize on single files, byte for byte against the oracle."""

import json
import math

import numpy as np
import pytest

from tests.support import oracle
from tests.support.llama import random_tensors, random_weights
from tests.support.oracle import COMFYUI_RECIPES, INTEGER_RECIPES, PRESET_RECIPES, RECIPES, Recipe
from tests.support.safetensors_file import read_file, read_header, read_metadata
from tests.support.samples import RAGGED_SHAPES, WHOLE_GROUP_SHAPES, awkward_weight, linear_layers
from tests.support.tensor import WIDE_TYPES, Tensor, assert_same_tensor, assert_same_tensors
from tests.support.tool import by_name, read_report

PACKED_RECIPES = [
    Recipe("native", scale, form)
    for form in ("e4m3fnuz", "e5m2fnuz", "e4m7", "e3m2", "e2m3", "e2m1")
    for scale in ("row", "tensor", "group:5", "block:3x50")
]
GROUP_RECIPES = [
    *(Recipe("native", f"group:{size}") for size in (1, 3, 8, 16, 100, 128, 512, 5000)),
    *(Recipe("native", f"block:{size}") for size in ("1x1", "2x8", "64x64", "7x1", "1000x1000")),
]
SCALE_TYPE_RECIPES = [
    *(Recipe("native", "group:32", scale_type=name) for name in ("f32", "bf16", "f16", "pow2")),
    Recipe("compressed-tensors", "row", scale_type="f32"),
    Recipe("fp8", "block", scale_type="pow2"),
    Recipe("fp8", "block", scale_type="bf16"),
]


def without_markers(tensors):
    return {name: t for name, t in tensors.items() if not name.endswith(".comfy_quant")}


def check_both_ways(tool, tensors, recipe):
    names = list(tensors)
    quantized = tool.quantize(tool.write(tensors), *recipe.options)
    expected = oracle.quantize(tensors, names, recipe)
    assert_same_tensors(without_markers(read_file(quantized)), expected)
    restored = read_file(tool.dequantize(quantized))
    assert_same_tensors(restored, oracle.round_trip(tensors, names, recipe))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_fp8_of_ragged_shapes(tool, recipe, dtype):
    check_both_ways(tool, linear_layers(RAGGED_SHAPES, dtype), recipe)


@pytest.mark.parametrize("recipe", PACKED_RECIPES + GROUP_RECIPES + SCALE_TYPE_RECIPES, ids=str)
def test_other_formats_and_scales(tool, recipe):
    check_both_ways(tool, linear_layers(RAGGED_SHAPES), recipe)


@pytest.mark.parametrize("dtype", ["BF16", "F32"])
@pytest.mark.parametrize("recipe", PRESET_RECIPES + COMFYUI_RECIPES, ids=str)
def test_formats_that_fix_their_scales(tool, recipe, dtype):
    shapes = RAGGED_SHAPES if recipe.layout == "native" else WHOLE_GROUP_SHAPES
    check_both_ways(tool, linear_layers(shapes, dtype), recipe)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("recipe", INTEGER_RECIPES, ids=str)
def test_integers(tool, recipe, dtype):
    shapes = WHOLE_GROUP_SHAPES if recipe.packs_words else RAGGED_SHAPES
    check_both_ways(tool, linear_layers(shapes, dtype), recipe)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
@pytest.mark.parametrize(
    "recipe", INTEGER_RECIPES + RECIPES[:4] + PRESET_RECIPES[:3] + PACKED_RECIPES[8::5], ids=str
)
def test_zero_subnormal_and_huge_blocks(tool, recipe, dtype):
    zeros = Tensor.of(dtype, np.zeros((32, 32)))
    check_both_ways(tool, {"odd.weight": awkward_weight(dtype), "zero.weight": zeros}, recipe)


@pytest.mark.parametrize(
    "options", ["--search", "--scale-type=pow2", "--format=mxfp4", "--format=int8", "--format=int4"]
)
@pytest.mark.parametrize(("dtype", "largest"), [("F16", 65504), ("BF16", 3.39e38), ("F32", 3.4e38)])
def test_the_largest_value_comes_back_finite(tool, options, dtype, largest):
    source = tool.write({"w.weight": Tensor.of(dtype, [[largest, -largest] + [1] * 30])})
    restored = read_file(tool.dequantize(tool.quantize(source, options)))["w.weight"]
    assert restored.exact_values()[0, :2] == pytest.approx([largest, -largest], rel=0.25)


@pytest.mark.parametrize("layout", ["compressed-tensors", "comfyui"])
def test_nvfp4_of_a_tensor_so_small_that_its_outer_scale_would_overflow(tool, layout):
    recipe = Recipe(layout, format="nvfp4")
    source = tool.write({"w.weight": Tensor.of("F32", np.full((16, 16), 1e-44))})
    stored = read_file(tool.quantize(source, *recipe.options))
    assert 0 < oracle.load(stored, "w.weight", recipe, 16).factors().min() < 1e-30


def test_scale_too_large_for_its_type_stays_finite(tool):
    source = tool.write({"w.weight": Tensor.of("F32", [[1e30, 1]])})
    output = tool.quantize(source, "--layout", "native", "--scale-type", "f16")
    assert read_file(output)["w.weight_scale"].values() == 65504
    assert by_name(read_report(output))["w.weight"]["saturated"] == 1


@pytest.mark.parametrize("scale", ["row", "tensor", "group:7", "block:4x16"])
def test_leading_dimensions_are_batches(tool, scale):
    tensors = random_tensors({"stack": (3, 10, 40), "deep": (2, 3, 5, 9), "vector": (45,)})
    recipe = Recipe("native", scale, "e3m2")
    output = tool.quantize(tool.write(tensors), *recipe.options, "--include", "*")
    expected = oracle.round_trip(tensors, list(tensors), recipe)
    assert_same_tensors(read_file(tool.dequantize(output)), expected)


@pytest.mark.parametrize("recipe", [*RECIPES[:4], Recipe("native", format="nvfp4")], ids=str)
def test_empty_tensors_keep_their_shape(tool, recipe):
    shapes = [(0, 0), (0, 32), (32, 0)]
    tensors = {f"e{i}.weight": Tensor.of("BF16", np.zeros(s)) for i, s in enumerate(shapes)}
    source = tool.write(tensors | linear_layers([(4, 32)]))
    restored = read_file(tool.dequantize(tool.quantize(source, *recipe.options)))
    for name, tensor in tensors.items():
        assert_same_tensor(restored[name], tensor, name)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_dequantize_to_another_type(tool, dtype):
    tensors = linear_layers(RAGGED_SHAPES, "F16")
    quantized = tool.quantize(tool.write(tensors))
    restored = read_file(tool.dequantize(quantized, "--to", dtype.lower()))
    assert_same_tensors(restored, oracle.round_trip(tensors, list(tensors), Recipe(), dtype))


def test_each_tensor_returns_to_its_own_type(tool):
    tensors = {f"{d}.weight": Tensor.of(d, np.arange(64).reshape(2, 32)) for d in WIDE_TYPES}
    restored = read_file(tool.dequantize(tool.quantize(tool.write(tensors), "--layout", "native")))
    assert [tensor.dtype for tensor in restored.values()] == list(WIDE_TYPES)


@pytest.mark.parametrize(
    ("options", "recipe"),
    [
        ([], Recipe()),
        (["--scale", "block"], Recipe(scale="block")),
        (["--layout", "fp8"], Recipe("fp8", "block")),
        (["--layout", "comfyui"], Recipe("comfyui", "tensor")),
        (["--format", "e5m2"], Recipe("native", "row", "e5m2")),
        (["--format", "e2m1"], Recipe("native", "row", "e2m1")),
        (["--format", "mxfp6"], Recipe("native", format="mxfp6")),
        (["--format", "nvfp4"], Recipe(format="nvfp4")),
        (["--scale", "group:32"], Recipe(scale="group:32")),
        (["--scale", "group:7"], Recipe("native", "group:7")),
        (["--format=Float8_E4M3FN", "--scale=ROW", "--scale-type=bfloat16"], Recipe()),
    ],
    ids=str,
)
def test_defaults(tool, options, recipe):
    tensors = linear_layers(WHOLE_GROUP_SHAPES)
    output = tool.quantize(tool.write(tensors), *options)
    expected = oracle.quantize(tensors, list(tensors), recipe)
    assert_same_tensors(without_markers(read_file(output)), expected)
    assert read_report(output)["recipe"]["layout"] == recipe.layout


def test_other_tensors_are_copied(tool):
    tensors = {
        "z.position_ids": Tensor.of("I64", [[1, 2], [3, 4]]),
        **linear_layers([(3, 5)]),
        "mask": Tensor.of("BOOL", [[1, 0, 1]]),
        "a.bias": Tensor.of("F32", [np.nan, np.inf, 1]),
        "count": Tensor.of("I32", 7),
    }
    output = read_file(tool.quantize(tool.write(tensors)))
    assert_same_tensors(output, oracle.quantize(tensors, ["layer_3x5.weight"], Recipe()))


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(format="nvfp4")], ids=str)
def test_tensors_keep_their_order(tool, recipe):
    tensors = random_tensors({"z.weight": (8, 32), "norm": (8,), "a.weight": (8, 32), "b": (8,)})
    quantized = tool.quantize(tool.write(tensors), *recipe.options)
    stems = [name.partition("_")[0] for name in read_file(quantized)]
    assert list(dict.fromkeys(stems)) == list(tensors)
    assert list(read_file(tool.dequantize(quantized))) == list(tensors)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe("native", "row", "e3m2")], ids=str)
def test_every_tensor_is_aligned_to_its_type(tool, recipe):
    tensors = linear_layers(RAGGED_SHAPES, "F32") | {"ids": Tensor.of("I64", [1])}
    output = tool.quantize(tool.write(tensors), *recipe.options)
    with output.open("rb") as file:
        header, start = read_header(file), file.tell()
    for name, tensor in read_file(output).items():
        assert (start + header[name]["data_offsets"][0]) % tensor.stored.itemsize == 0, name


def test_metadata_is_kept_and_gains_one_entry(tool):
    metadata = {"format": "pt", "licence": 'Ünï "code"\n\\'}
    quantized = tool.quantize(tool.write(linear_layers([(2, 8)]), metadata))
    written = read_metadata(quantized)
    assert isinstance(json.loads(written.pop("fp8conv")), dict)
    assert written == metadata
    assert read_metadata(tool.dequantize(quantized)) == metadata


def test_added_metadata_names_a_format(tool):
    quantized = tool.quantize(tool.write(linear_layers([(2, 8)]), metadata={}))
    assert read_metadata(quantized)["format"] == "pt"


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(scale="tensor"), PACKED_RECIPES[-2]], ids=str)
def test_nonfinite_saturate(tool, recipe):
    tensors = {"w.weight": Tensor.of("BF16", [[np.inf, -np.inf, np.nan, 2, -1], [1, 2, 3, 4, 5]])}
    output = tool.quantize(tool.write(tensors), *recipe.options, "--nonfinite", "saturate")
    assert_same_tensors(read_file(output), oracle.quantize(tensors, list(tensors), recipe))
    entry = by_name(read_report(output))["w.weight"]
    assert entry["nonfinite"] == 3
    assert math.isfinite(entry["rel_l2"])


@pytest.mark.parametrize("dtypes", ["F32 BF16 BF16", "BF16 F32 F16", "F16 BF16 F32"])
def test_fused_partners_of_different_types_share_a_scale(tool, dtypes):
    tensors = {
        f"attn.{part}_proj.weight": Tensor.of(dtype, random_weights((8, 32), seed) * 3**seed)
        for seed, (part, dtype) in enumerate(zip("qkv", dtypes.split(), strict=True))
    }
    check_both_ways(tool, tensors, Recipe(scale="tensor"))


@pytest.mark.parametrize("options", ["", "--format nvfp4", "--scale tensor"])
def test_f64_beyond_f32_is_counted_as_saturated(tool, options):
    values = np.ones((2, 16))
    values[0, :3] = 1e300, -1e39, 4e38
    output = tool.quantize(tool.write({"w.weight": Tensor("F64", values)}), *options.split())
    assert read_report(output)["tensors"][0]["saturated"] == 3
