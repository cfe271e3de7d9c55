"""--search: lower error overall, and in no block a higher one."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.model_folder import read_folder
from tests.support.oracle import COMFYUI_RECIPES, INTEGER_RECIPES, PRESET_RECIPES, RECIPES, Recipe
from tests.support.safetensors_file import read_file
from tests.support.samples import awkward_weight, linear_layers
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import read_report

OTHER_RECIPES = [
    *(Recipe("native", "group:13", form) for form in ("e5m2fnuz", "e4m7", "e3m2", "e2m3", "e2m1")),
    Recipe("native", "group:32", scale_type="pow2"),
    Recipe("native", "block:4x4", "e2m1", scale_type="f16"),
]


def block_errors(quantized, weight):
    squares = (quantized.values() - weight.exact_values()) ** 2
    return oracle.reduce_blocks(np.add, squares, quantized.region)


@pytest.mark.parametrize(
    "recipe",
    RECIPES[:4] + PRESET_RECIPES + COMFYUI_RECIPES + INTEGER_RECIPES + OTHER_RECIPES,
    ids=str,
)
def test_no_block_gets_worse(tool, recipe):
    tensors = linear_layers([(160, 288)]) | {"odd.weight": awkward_weight("BF16")}
    stored = read_file(tool.quantize(tool.write(tensors), *recipe.options, "--search"))
    for name, weight in tensors.items():
        searched = oracle.load(stored, name, recipe, weight.shape[-1])
        plain = oracle.quantize_one(weight, recipe)
        assert (block_errors(searched, weight) <= block_errors(plain, weight)).all(), name
        assert (searched.factors() > 0).all()
        assert (searched.codes == recipe.form.encode(searched.quotients(weight))).all()
        assert (searched.scales.dtype, searched.scales.shape) == (
            plain.scales.dtype,
            plain.scales.shape,
        )


@pytest.mark.parametrize(
    ("recipe", "gain"),
    [(Recipe(), 0.03), (Recipe(scale="group:128"), 0.14), (Recipe(format="nvfp4"), 0.10)],
    ids=str,
)
def test_gain_on_weights_that_look_trained(tool, recipe, gain):
    source = tool.write(linear_layers([(512, 4096)]))
    plain, searched = (
        read_report(tool.quantize(source, "-f", *recipe.options, *options))["totals"]["rel_l2"]
        for options in ([], ["--search"])
    )
    assert searched <= (1 - gain) * plain


def test_fused_partners_search_together(tool):
    recipe, tensors = Recipe(scale="tensor"), read_folder(TINY_LLAMA)
    stored = read_folder(tool.quantize(TINY_LLAMA, *recipe.options, "--search"))
    names = [f"model.layers.0.mlp.{part}_proj.weight" for part in ("gate", "up")]
    searched = {name: oracle.load(stored, name, recipe, 128) for name in names}
    assert len({quantized.scales.values().item() for quantized in searched.values()}) == 1
    after, before = (
        sum(block_errors(each[name], tensors[name]).sum() for name in names)
        for each in (searched, oracle.quantize_each(tensors, names, recipe))
    )
    assert after <= before
