"""Whatever is written passes verify, from wide weights and from every other layout."""

import itertools
import random

import pytest

from tests.support.llama import random_weights
from tests.support.model_folder import read_config, read_model, write_folder
from tests.support.tensor import Tensor
from tests.support.tool import CHECK_FAILED, FAILED, MISUSE, assert_mentions, read_report

LAYOUTS = "compressed-tensors", "fp8", "gpt-oss", "comfyui", "sdnq", "bfl", "native"
SCALED = "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m7", "e3m2", "e2m3", "e2m1", "int8", "int4"
SCALES = "row", "tensor", "group:32", "block", "block:32x32"
RECIPES = [f"--format={name} --scale={scale}" for name in SCALED for scale in SCALES] + [
    f"--format={name}" for name in ("mxfp8", "mxfp6", "mxfp4", "nvfp4")
]
EXTRAS = [
    *[""] * 4,
    "--search",
    "--scale-type=pow2",
    "--scale-type=f16",
    "--round=stochastic",
    "--keep-above=0.0262",
    "--exclude=*k_proj*",
    "--exclude=*down_proj*",
    "--include=lm_head*",
    "--include=*embed_tokens*",
    "--include=*mlp*",
]
LAYER = "model.layers.0"
DENSE = {f"{LAYER}.self_attn.{part}_proj.weight": (64, 64) for part in "qkvo"} | {
    "model.embed_tokens.weight": (96, 64),
    "lm_head.weight": (96, 64),
    "model.norm.weight": (64,),
}
MODELS = {
    "llama": {f"{LAYER}.mlp.{part}_proj.weight": (64, 64) for part in ("gate", "up", "down")},
    "qwen3_moe": {
        f"{LAYER}.mlp.gate.weight": (2, 64),
        f"{LAYER}.mlp.experts.gate_up_proj": (2, 64, 64),
        f"{LAYER}.mlp.experts.down_proj": (2, 64, 32),
    },
    "gpt_oss": {
        f"{LAYER}.mlp.router.weight": (2, 64),
        f"{LAYER}.mlp.experts.gate_up_proj": (2, 64, 64),
        f"{LAYER}.mlp.experts.down_proj": (2, 32, 64),
    },
}


def write_model(tool, model_type, is_folder):
    """No two members of a fused set have the same maximum."""
    tensors = {
        name: Tensor.of("BF16", random_weights(shape, seed) * (1 + seed))
        for seed, (name, shape) in enumerate((DENSE | MODELS[model_type]).items())
    }
    config = {"model_type": model_type, "torch_dtype": "bfloat16"}
    return write_folder(tool.cwd / "model", [tensors], config) if is_folder else tool.write(tensors)


def written(tool, source, name, options):
    """The verified output, or None if these options are refused."""
    output = tool.cwd / (name + source.suffix)
    result = tool.attempt("quantize", source, "-o", output, "-f", "--no-report", *options.split())
    if result.returncode:
        assert result.returncode in (FAILED, MISUSE), result.stderr
        return None
    verdict = tool.attempt("verify", output)
    assert verdict.returncode == 0, f"{source.name} {options}\n{verdict.stdout}{verdict.stderr}"
    return output


@pytest.mark.parametrize("pairs", [2, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_folder", [True, False], ids=["folder", "file"])
@pytest.mark.parametrize("model_type", MODELS)
def test_every_layout_into_every_other(tool, model_type, is_folder, pairs):
    draw = random.Random(f"{model_type} {is_folder}")
    model = write_model(tool, model_type, is_folder)
    outputs = {}
    for layout in LAYOUTS:
        # Of our own layout, which holds them all, a sample: e4m3 and the presets.
        quick = layout == "native" and pairs < 10
        for number, recipe in enumerate(RECIPES[:5] + RECIPES[-4:] if quick else RECIPES):
            output = written(tool, model, f"{layout}-{number}", f"--layout={layout} {recipe}")
            if output:
                outputs.setdefault(layout, {})[recipe] = output
    assert len(outputs) >= 5
    count = 0
    for first, second in itertools.product(outputs, repeat=2):
        # The same recipe on both sides keeps the codes, which is a way of its own.
        runs = [(recipe, recipe, "") for recipe in outputs[first] if recipe in outputs[second]]
        runs += [
            tuple(draw.choice(list(each)) for each in (outputs[first], outputs[second], EXTRAS))
            for _ in range(pairs)
        ]
        for old, new, extra in runs:
            options = f"--layout={second} {new} {extra}"
            count += bool(written(tool, outputs[first][old], "again", options))
    assert count >= len(outputs) ** 2


@pytest.mark.parametrize("layout", ["compressed-tensors", "fp8", "sdnq"])
def test_a_model_that_is_dequantized_in_part(tool, layout):
    quantized = tool.quantize(write_model(tool, "llama", True), f"--layout={layout}")
    output = tool.dequantize(quantized, "--exclude=*.mlp.*")
    tool.run("verify", output)
    before, after = (read_config(each)["quantization_config"] for each in (quantized, output))
    changed = [key for key in after if after[key] != before[key]]
    assert changed
    for key in changed:
        added = {name.removesuffix(".weight") for name in after[key][len(before[key]) :]}
        assert after[key][: len(before[key])] == before[key]
        assert added == {f"{LAYER}.self_attn.{part}_proj" for part in "qkvo"}


@pytest.mark.parametrize("layout", ["compressed-tensors", "native", "bfl", "comfyui"])
def test_parting_fused_layers_passes_or_draws_a_warning(tool, layout):
    model = write_model(tool, "llama", False)
    quantized = tool.quantize(model, f"--layout={layout}")
    is_fused = layout == "compressed-tensors"
    for words in (
        ["quantize", model, f"--layout={layout}", "--include=*q_proj*"],
        ["dequantize", quantized, "--include=*q_proj*"],
    ):
        result = tool.run(*words, "--exclude=*k_proj*", "-f", "-o", "out.safetensors")
        assert ("refuses such a mixture" in result.stderr) == is_fused
        tool.run("verify", "out.safetensors", status=CHECK_FAILED if is_fused else 0)


@pytest.mark.parametrize("is_folder", [True, False], ids=["folder", "file"])
@pytest.mark.parametrize(
    ("model_type", "excluded", "kept"),
    [("llama", "*k_proj*", 3), ("llama", "*up_proj*", 2), ("qwen3_moe", "*.1.down_proj*", 6)],
)
def test_dequantize_spares_fused_partners(tool, is_folder, model_type, excluded, kept):
    quantized = tool.quantize(write_model(tool, model_type, is_folder), "--format=nvfp4")
    output = tool.dequantize(quantized, f"--exclude={excluded}")
    tool.run("verify", output)
    assert sum(name.endswith("_packed") for name in read_model(output)) == kept
    assert sum("fused partner" in text for text in read_report(output)["warnings"]) == 1


def test_plain_casts(tool):
    model = write_model(tool, "llama", True)
    tool.run("verify", tool.convert(model, "--to=e4m3", "--exclude=*k_proj*"))
    message = tool.refuse("convert", tool.quantize(model), "--to=e4m3", "-o", "out")
    assert_mentions(message, "plain cast", "--include")
    comfy = tool.quantize(model, "--layout=comfyui", to="comfy")
    tool.run("verify", tool.convert(comfy, "--to=e4m3", to="cast"))
