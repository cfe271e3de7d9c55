"""--recipe."""

import json

import pytest

from tests.support.activations import statistics_for, write_statistics
from tests.support.llama import random_tensors
from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_folder,
    read_model,
    write_folder,
)
from tests.support.safetensors_file import read_metadata
from tests.support.tensor import assert_same_tensor, assert_same_tensors
from tests.support.tiny_llama import SIZES, TINY_LLAMA
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, by_name, read_report

LAYER = "model.layers.0"
Q, K, UP = (f"{LAYER}.{m}_proj.weight" for m in ("self_attn.q", "self_attn.k", "mlp.up"))
NO_MLP = {name: shape for name, shape in SIZES.shapes().items() if ".mlp." not in name}
EXPERTS = {
    f"model.layers.{layer}.mlp.experts.{n}.{part}_proj.weight": (128, 128)
    for layer in range(2)
    for n in range(3)
    for part in ("gate", "up", "down")
} | {f"model.layers.{layer}.mlp.gate.weight": (3, 128) for layer in range(2)}


def mixture_of_experts(tool, model_type="qwen3_moe"):
    config = SIZES.config() | {"model_type": model_type}
    return write_folder(tool.cwd / "model", [random_tensors(NO_MLP | EXPERTS)], config)


def formats(output):
    return {name: row.get("format_out") for name, row in by_name(read_report(output)).items()}


def part(model, word):
    return {name: tensor for name, tensor in read_model(model).items() if word in name}


@pytest.mark.parametrize(
    ("recipe", "alone", "common"),
    [
        ("nvfp4", "--format=nvfp4", ""),
        ("NVFP4", "--format=nvfp4", "--search"),
        ("mxfp4", "--format=mxfp4", "--round=stochastic"),
        ("e4m3,block", "--scale=block", "--scale-type=f32"),
        ("nvfp4", "--format=nvfp4", "--layout=comfyui"),
        ("int8", "--format=int8", "--layout=native"),
        ("int4", "--format=int4", "--for=vllm"),
        ("e5m2", "--format=e5m2", "--layout=comfyui"),
        ("e3m2,group:24", "--format=e3m2 --scale=group:24", "--layout=native"),
        ("nvfp4", "--format=nvfp4", "--calibration=statistics"),
        ("nvfp4", "--format=nvfp4", "--calibration=statistics --activations=static --kv-cache=fp8"),
    ],
)
def test_each_weight_has_the_bytes_of_its_recipe_alone(tool, recipe, alone, common):
    write_statistics(tool.cwd / "statistics", statistics_for(SIZES.shapes()))
    mixed = tool.quantize(TINY_LLAMA, f"--recipe=*.mlp.*={recipe}", *common.split(), to="mixed")
    usual = tool.quantize(TINY_LLAMA, *common.split(), to="usual")
    other = tool.quantize(TINY_LLAMA, *alone.split(), *common.split(), to="other")
    rest = {name: tensor for name, tensor in read_model(usual).items() if ".mlp." not in name}
    assert_same_tensors(read_model(mixed), rest | part(other, ".mlp."))
    tool.run("verify", mixed)
    restored = [tool.dequantize(model, to=f"{model.name}-wide") for model in (mixed, other)]
    assert_same_tensors(*(part(model, ".mlp.") for model in restored))


def test_the_last_match_wins_and_format_covers_the_rest(tool):
    recipes = "*.0.*=keep", "*.mlp.*=mxfp4", "*.1.mlp.down*=e4m3,tensor"
    output = tool.quantize(TINY_LLAMA, "--format=nvfp4", *(f"--recipe={r}" for r in recipes))
    rows = by_name(read_report(output))
    assert (rows[Q]["action"], rows[Q]["reason"]) == ("copied", "--recipe keeps it")
    assert rows[UP]["format_out"] == "mxfp4"
    assert rows[Q.replace(".0.", ".1.")]["format_out"] == "nvfp4"
    assert rows["model.layers.1.mlp.down_proj.weight"]["scale_out"] == "tensor"
    assert read_report(output)["warnings"] == []


def test_it_says_how_and_other_options_say_whether(tool):
    output = tool.quantize(TINY_LLAMA, "--exclude=*.0.mlp.*", "--recipe=*=nvfp4")
    quantized = {name for name, form in formats(output).items() if form}
    assert quantized == {n for n in SIZES.shapes() if "_proj" in n and ".0.mlp." not in n}
    head = "--recipe=lm_head.weight=nvfp4"
    (warning,) = read_report(tool.quantize(TINY_LLAMA, head, to="wide"))["warnings"]
    assert_mentions(warning, "quantizes nothing", "--include")
    forced = tool.quantize(TINY_LLAMA, head, "--include=lm_head.weight", to="forced")
    assert formats(forced)["lm_head.weight"] == "nvfp4"


@pytest.mark.parametrize("recipe", ["nvfp4", "keep"])
@pytest.mark.parametrize(
    ("pattern", "together", "others"),
    [
        (K, (".0.self_attn.q", ".0.self_attn.k", ".0.self_attn.v"), 2),
        ("*.0.mlp.experts.1.down*", (".0.mlp.experts.",), 8),
    ],
)
def test_a_pattern_cannot_split_what_engines_join(tool, pattern, together, others, recipe):
    output = tool.quantize(mixture_of_experts(tool), f"--recipe={pattern}={recipe}")
    for name, form in formats(output).items():
        if "_proj" in name:
            own = None if recipe == "keep" else recipe
            assert form == (own if any(word in name for word in together) else "e4m3"), name
    (warning,) = [text for text in read_report(output)["warnings"] if "one recipe" in text]
    assert_mentions(warning, pattern, f"{others} such")


@pytest.mark.parametrize(
    "options",
    [
        "--recipe=*.experts.*=nvfp4",
        "--recipe=*=keep --recipe=*.experts.*=nvfp4 --search",
        "--format=nvfp4 --recipe=*.self_attn.*=keep",
    ],
)
def test_block_fp8_gets_nvfp4_experts_beside_untouched_attention(tool, options):
    source = tool.quantize(mixture_of_experts(tool), "--layout=fp8", to="source")
    mixed = tool.quantize(source, *options.split())
    stored = read_folder(mixed)
    for name, tensor in part(source, "self_attn").items():
        assert_same_tensor(stored[name.removesuffix("_inv")], tensor, name)
    search = ["--search"] * ("--search" in options)
    whole = tool.quantize(source, "--format=nvfp4", *search, to="whole")
    assert_same_tensors(part(mixed, ".experts."), part(whole, ".experts."))
    groups = read_config(mixed)["quantization_config"]["config_groups"].values()
    assert {group["weights"]["strategy"] for group in groups} == {"block", "tensor_group"}
    tool.run("verify", mixed)


def test_keep_leaves_all_of_deepseeks_attention_untouched(tool):
    parts = {"q_a_proj": 128, "kv_a_proj_with_mqa": 192, "q_b_proj": 256, "o_proj": 128}
    shapes = {f"{LAYER}.self_attn.{name}.weight": (rows, 128) for name, rows in parts.items()}
    tensors = random_tensors(shapes | EXPERTS)
    model = write_folder(tool.cwd / "model", [tensors], {"model_type": "deepseek_v3"})
    source = tool.quantize(model, "--layout=fp8", "--include=*_a_proj*", to="source")
    mixed = tool.quantize(source, "--recipe=*=keep", "--recipe=*.experts.*=nvfp4", "--for=vllm")
    expected = {name.removesuffix("_inv"): t for name, t in part(source, "self_attn").items()}
    assert len(expected) == 2 * len(parts)
    assert_same_tensors(part(mixed, "self_attn"), expected)


def test_one_recipe_for_all_is_written_as_by_format(tool):
    by_recipe = tool.quantize(TINY_LLAMA, "--recipe=*=nvfp4", to="by_recipe")
    assert fingerprint(by_recipe) == fingerprint(tool.quantize(TINY_LLAMA, "--format=nvfp4"))
    assert read_report(by_recipe)["recipe"]["format"] == "nvfp4"
    for file in by_recipe.glob("*.safetensors"):
        assert json.loads(read_metadata(file)["fp8conv"])["version"] == 1


def test_the_layout_is_one_that_holds_all_recipes(tool):
    output = tool.quantize(TINY_LLAMA, "--recipe=*.mlp.*=e3m2")
    assert read_report(output)["recipe"]["layout"] == "native"


def test_keep_above_judges_each_weight_in_its_own_recipe(tool):
    found = formats(tool.quantize(TINY_LLAMA, "--recipe=*.mlp.*=nvfp4", "--keep-above=0.05"))
    assert (found[Q], found[UP]) == ("e4m3", None)


def test_parts_come_to_the_same_bytes_and_another_mix_is_not_resumed(tool):
    mix = "--recipe=*.mlp.*=nvfp4"
    for number in 1, 2:
        tool.quantize(TINY_LLAMA, mix, f"--part={number}/2", to="same")
        tool.quantize(TINY_LLAMA, "--recipe=*.mlp.*=mxfp4", f"--part={number}/2", to="other")
    whole = fingerprint(tool.quantize(TINY_LLAMA, mix))
    for name, kept in ("same", 3), ("other", 0):
        output = tool.quantize(TINY_LLAMA, mix, "--resume", to=name)
        assert fingerprint(output) == whole
        assert read_report(output)["inputs"][0]["shards_resumed"] == kept


def test_dry_run_and_summary_show_the_mix(tool):
    mix = "--recipe=*.mlp.*=nvfp4"
    plan = tool.run("quantize", TINY_LLAMA, mix, "--dry-run").stdout
    assert_mentions(plan, "quantized (nvfp4)", "quantized (e4m3 per row)", "tiny-llama-mixed")
    summary = tool.run("quantize", TINY_LLAMA, mix, "-o", "out", "--html=page.html").stderr
    for text in plan, summary, (tool.cwd / "page.html").read_text():
        assert_mentions(text, "60% nvfp4", "40% e4m3 per row")


@pytest.mark.parametrize("pattern", ["*.mlp.*", "*.self_attn.*"])
def test_an_engine_has_to_load_each_recipe(tool, pattern):
    mix = f"--recipe={pattern}=e4m3,group:32"
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", mix, "--for=vllm", status=MISUSE)
    assert_mentions(message, "vLLM", "group:32", "--recipe")
    output = tool.quantize(TINY_LLAMA, mix, "--for=transformers")
    tool.run("verify", output, "--for=vllm", status=CHECK_FAILED)


@pytest.mark.parametrize(
    ("options", "facts"),
    [
        ("--recipe=nvfp4", ["a pattern and a format"]),
        ("--recipe==nvfp4", ["a pattern and a format"]),
        ("--recipe=*=nvfp5", ["no known format", "keep", "nvfp4"]),
        ("--recipe=*=keep,row", ["keep alone"]),
        ("--recipe=*=e4m3,rows", ["no known scale", "group:N"]),
        ("--recipe=*=nvfp4,row", ["fixes its own scales"]),
        ("--recipe=mlp=nvfp4", ["--recipe 'mlp' matches no tensor"]),
        ("--recipe=*mlp*=e4m3,tensor --layout=fp8", ["one recipe", "compressed-tensors"]),
        ("--recipe=*mlp*=mxfp4 --layout=comfyui", ["cannot hold this mxfp4"]),
        ("--recipe=*mlp*=mxfp4 --activations=static --calibration=x", ["no static", "mxfp4"]),
        (" ".join(f"--recipe=*=e4m3,group:{n}" for n in range(1, 18)), ["limit of 16"]),
    ],
)
def test_misuse(tool, options, facts):
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", *options.split(), status=MISUSE)
    assert_mentions(message, *facts)
    assert not list(tool.cwd.glob("out"))
