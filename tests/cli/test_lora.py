"""--lora, against sums that NumPy makes."""

import json
import shutil

import numpy as np
import pytest

from tests.support.adapters import (
    exact_factors,
    factors_for,
    kohya_tensors,
    merged_in_f32,
    write_peft,
)
from tests.support.llama import random_tensors
from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_folder,
    write_folder,
    write_json,
)
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import SIZES, TINY_LLAMA
from tests.support.tool import MISUSE, assert_mentions, by_name, read_report

BASE = read_folder(TINY_LLAMA)
QUERY = "model.layers.0.self_attn.q_proj"
FACTORS = factors_for(BASE, "_proj")
ONE = {QUERY: FACTORS[QUERY]}


def in_type(tensors, dtype):
    return {name: Tensor.of(dtype, tensor.exact_values()) for name, tensor in tensors.items()}


def merged_folder(tool, base, factors, scale=2):
    """A model that holds the sums unrounded."""
    tensors = base | merged_in_f32(base, factors, scale)
    return write_folder(tool.cwd / "sums", [tensors], SIZES.config())


@pytest.fixture
def adapter(tool):
    return write_peft(tool.cwd / "adapter", FACTORS)


def test_convert_rounds_the_sum_once_and_copies_the_rest(tool, adapter):
    output = tool.convert(TINY_LLAMA, "--lora", adapter)
    expected = BASE | in_type(merged_in_f32(BASE, FACTORS, 2), "BF16")
    assert_same_tensors(read_folder(output), expected)
    report = read_report(output)
    assert report["adapters"] == [{"path": str(adapter), "strength": 1}]
    row = by_name(report)[f"{QUERY}.weight"]
    assert (row["action"], row["adapted"]) == ("merged", True)
    assert 0 < row["rel_l2"] < 2**-8
    assert "adapted" not in by_name(report)["lm_head.weight"]


@pytest.mark.parametrize(
    "recipe",
    [
        "--scale-type f32",
        "--scale-type f32 --scale tensor --search",
        "--scale-type f32 --scale block --round stochastic",
        "--scale-type f32 --format int4",
        "--format nvfp4",
        "--format mxfp4",
        "--format nvfp4 --keep-above 0.5",
    ],
)
def test_quantizing_sees_the_unrounded_sum(tool, adapter, recipe):
    output = tool.quantize(TINY_LLAMA, "--lora", adapter, *recipe.split())
    expected = tool.quantize(merged_folder(tool, BASE, FACTORS), *recipe.split(), to="expected")
    assert_same_tensors(read_folder(output), read_folder(expected))


@pytest.mark.parametrize("options", ["--threads=3 --memory=768K", "--device=cpu"])
@pytest.mark.parametrize("shape", [(3, 100_003), (2051, 77), (70, 1061)])
def test_the_way_a_weight_is_cut_does_not_show(tool, shape, options):
    base = random_tensors({"w.weight": shape})
    factors = {"w": exact_factors(*shape, 5)}
    adapter = write_peft(tool.cwd / "adapter", factors, dtype="BF16", r=5, lora_alpha=10)
    output = tool.convert(tool.write(base), "--lora", adapter, "--to=f32", *options.split())
    assert_same_tensors(read_file(output), merged_in_f32(base, factors, 2))


@pytest.mark.parametrize("stored", ["--layout fp8", "--format nvfp4", "--format int4"])
def test_a_quantized_base_is_decoded_merged_and_rounded_once(tool, stored):
    adapter = write_peft(tool.cwd / "adapter", ONE)
    base = tool.quantize(TINY_LLAMA, *stored.split(), to="base")
    values = read_folder(tool.dequantize(base, "--to=f32", to="values"))
    restored = tool.dequantize(base, "--to=f32", "--lora", adapter)
    assert_same_tensors(read_folder(restored), values | merged_in_f32(values, ONE, 2))

    output = tool.quantize(base, *stored.split(), "--lora", adapter)
    tool.run("verify", output, "--for=vllm")
    rows = by_name(read_report(output))
    assert rows[f"{QUERY}.weight"]["action"] == "requantized"
    assert rows["model.layers.1.self_attn.q_proj.weight"]["action"] == "repacked"
    errors = by_name(tool.json("compare", restored, output))
    assert errors[f"{QUERY}.weight"]["rel_l2"] == pytest.approx(
        rows[f"{QUERY}.weight"]["rel_l2"], 1e-4
    )
    message = tool.refuse("convert", base, "--lora", adapter, status=MISUSE)
    assert_mentions(message, QUERY, "cannot keep its codes")


def test_a_weight_that_stays_wide_is_merged_too(tool, adapter):
    output = tool.quantize(TINY_LLAMA, "--lora", adapter, "--exclude=*.mlp.*")
    merged = in_type(merged_in_f32(BASE, factors_for(BASE, ".mlp."), 2), "BF16")
    assert_same_tensors({name: read_folder(output)[name] for name in merged}, merged)


def test_select_narrows_what_it_would_without_an_adapter(tool, adapter):
    options = "--lora", adapter, "--to=f32", f"--include={QUERY}.*"
    expected = read_folder(tool.dequantize(TINY_LLAMA, *options, to="whole"))
    expected[f"{QUERY}.weight"] = Tensor("F32", expected[f"{QUERY}.weight"].stored[[3, 0, 8, 9]])
    output = tool.dequantize(TINY_LLAMA, *options, "--select=3,0,8-9")
    assert_same_tensors(read_folder(output), expected)


def test_adapters_add_up_with_their_strengths(tool, adapter):
    other = {QUERY: exact_factors(128, 128, 2, seed=9)}
    second = write_peft(tool.cwd / "a:b", other, r=2, lora_alpha=2)
    output = tool.convert(TINY_LLAMA, "--to=f32", f"--lora={adapter}:0.5", f"--lora={second}:-2")
    assert "--lora" not in " ".join(read_report(output)["warnings"])
    first, last = (up @ down for up, down in (FACTORS[QUERY], other[QUERY]))
    expected = Tensor.of("F32", BASE[f"{QUERY}.weight"].exact_values() + first - 2 * last)
    assert np.array_equal(read_folder(output)[f"{QUERY}.weight"].stored, expected.stored)


@pytest.mark.parametrize("named", ["", "adapter_model.safetensors", "adapter_config.json"])
def test_any_name_for_the_adapter_serves_and_its_config_may_have_a_bom(tool, adapter, named):
    expected = tool.convert(TINY_LLAMA, "--lora", adapter, to="expected")
    config = adapter / "adapter_config.json"
    config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert fingerprint(tool.convert(TINY_LLAMA, "--lora", adapter / named)) == fingerprint(expected)


def test_kohya_finds_each_network_and_merges_convolutions(tool):
    linear, conv = "blocks.0.attn_1.to_q", "blocks.0.in_layers.2"
    encoder = "text_model.encoder.layers.0.mlp.fc1"
    modules = {
        f"model.diffusion_model.{linear}": (f"lora_unet_{linear}", (8, 6)),
        f"model.diffusion_model.{conv}": (f"lora_unet_{conv}", (8, 4, 3, 3)),
        f"cond_stage_model.transformer.{encoder}": (f"lora_te_{encoder}", (8, 6)),
    }
    base = random_tensors({f"{name}.weight": shape for name, (_, shape) in modules.items()}, "F32")
    factors, stored = {}, {}
    for seed, (name, (stem, shape)) in enumerate(modules.items()):
        up, down = factors[name] = exact_factors(8, int(np.prod(shape[1:])), 2, seed)
        shaped = up.reshape(8, 2, *[1] * (len(shape) - 2)), down.reshape(2, *shape[1:])
        stored |= kohya_tensors(stem.replace(".", "_"), shaped, alpha=1)
    source, adapter = tool.write(base), tool.write(stored, to="style")
    assert_same_tensors(
        read_file(tool.convert(source, "--lora", adapter)), merged_in_f32(base, factors, 0.5)
    )
    options = "--lora", adapter, "--include=*.in_layers.*"
    assert_mentions(tool.refuse("quantize", source, *options, status=MISUSE), "convolution")


def test_a_whole_tensor_replaces_the_bases_before_the_factors_are_added(tool):
    wholes = random_tensors(
        {"model.norm.weight": (128,), f"{QUERY}.base_layer.weight": (128, 128)}, "F32"
    )
    output = tool.convert(TINY_LLAMA, "--lora", write_peft(tool.cwd / "adapter", ONE, wholes))
    replaced = {name.replace(".base_layer", ""): tensor for name, tensor in wholes.items()}
    expected = BASE | in_type(replaced | merged_in_f32(replaced, ONE, 2), "BF16")
    assert_same_tensors(read_folder(output), expected)


def tied_llama(tool, **config):
    tensors = {name: tensor for name, tensor in BASE.items() if name != "lm_head.weight"}
    return write_folder(
        tool.cwd / "tied", [tensors], SIZES.config() | {"tie_word_embeddings": True} | config
    )


def test_a_tied_head_gets_its_own_tensor(tool):
    factors = {"lm_head": exact_factors(256, 128, 4)}
    output = tool.convert(tied_llama(tool), "--lora", write_peft(tool.cwd / "adapter", factors))
    tied = BASE | {"lm_head.weight": BASE["model.embed_tokens.weight"]}
    assert_same_tensors(
        read_folder(output), tied | in_type(merged_in_f32(tied, factors, 2), "BF16")
    )
    assert read_config(output)["tie_word_embeddings"] is False


def test_a_tie_that_cannot_be_undone_is_refused(tool):
    source = tied_llama(tool, architectures=["T5ForConditionalGeneration"])
    adapter = write_peft(tool.cwd / "adapter", {"lm_head": exact_factors(256, 128, 4)})
    assert_mentions(tool.refuse("convert", source, "--lora", adapter), "untie")


EMBEDDING = {"model.embed_tokens.weight": BASE["lm_head.weight"]}


def test_a_tied_models_file_alone_is_not_changed_in_silence(tool):
    source = tied_llama(tool) / "model.safetensors"
    adapter = write_peft(tool.cwd / "adapter", {}, EMBEDDING)
    command = "convert", source, "--lora", adapter, "-o", "out.safetensors"
    assert_mentions(tool.refuse(*command), "tied", "folder")
    source.with_name("config.json").unlink()
    assert_mentions(tool.run(*command).stderr, "warning", "tied", "changes 1 tensor\n")


def test_a_base_that_holds_an_adapter_is_refused(tool, adapter):
    """transformers would find it in the output, and apply it a second time."""
    base = shutil.copytree(adapter, tied_llama(tool), dirs_exist_ok=True)
    message = tool.refuse("convert", base, "--lora", base, "-o", "out")
    assert_mentions(message, "adapter_config.json", "on top")


def test_a_missing_task_head_says_how_to_get_one(tool):
    adapter = write_peft(tool.cwd / "adapter", ONE, random_tensors({"score.weight": (2, 128)}))
    message = tool.refuse("convert", TINY_LLAMA, "--lora", adapter, "-o", "out")
    assert_mentions(message, "score", "task's class")


LAYER = "encoder.layers.0.self_attn.q_proj"
SQUARE = exact_factors(8, 8, 4)


@pytest.mark.parametrize(
    ("trained", "stored"),
    [
        ("model.vision_tower.", "vision_tower.vision_model."),
        ("vision_tower.vision_model.", "vision_tower."),
        ("", "vision_model."),
        ("", "text_model."),
    ],
)
def test_a_tower_is_found_as_either_version_of_transformers_names_it(tool, trained, stored):
    base = random_tensors({f"{stored}{LAYER}.weight": (8, 8)}, "F32")
    adapter = write_peft(tool.cwd / "adapter", {trained + LAYER: SQUARE})
    output = tool.convert(tool.write(base), "--lora", adapter)
    assert_same_tensors(read_file(output), merged_in_f32(base, {stored + LAYER: SQUARE}, 2))


def test_an_adapter_that_fits_both_towers_is_refused(tool):
    towers = "text_model", "vision_model"
    base = tool.write(random_tensors({f"{tower}.{LAYER}.weight": (8, 8) for tower in towers}))
    adapter = write_peft(tool.cwd / "adapter", {LAYER: SQUARE})
    assert_mentions(tool.refuse("convert", base, "--lora", adapter, "-o", "out"), *towers)


def test_resuming_notices_another_strength(tool, adapter):
    tool.run("quantize", TINY_LLAMA, "-o", "out", f"--lora={adapter}:2", "--part=1/2")
    tool.run("quantize", TINY_LLAMA, "-o", "out", f"--lora={adapter}", "--resume")
    assert fingerprint(tool.cwd / "out") == fingerprint(
        tool.quantize(TINY_LLAMA, "--lora", adapter)
    )


@pytest.mark.parametrize(
    "config",
    [
        {"use_dora": True},
        {"peft_type": "ADALORA"},
        {"init_lora_weights": "pissa_niter_4"},
        {"layer_replication": [[0, 2]]},
        {"target_parameters": ["experts.down_proj"]},
        {"future_config": {"on": True}},
        {"rank_pattern": {"(?!k)q_proj": 4}},
        {"lora_alpha": "8"},
    ],
    ids=lambda config: next(iter(config)),
)
def test_a_variant_is_refused_by_its_setting(tool, config):
    adapter = write_peft(tool.cwd / "adapter", ONE, **config)
    assert_mentions(
        tool.refuse("convert", TINY_LLAMA, "--lora", adapter, "-o", "out"),
        *config,
        "adapter_config.json",
    )


PAIR = kohya_tensors(QUERY, FACTORS[QUERY])
FAULTY = {
    "the model has no": PAIR | kohya_tensors("lora_unet_missing", FACTORS[QUERY]),
    "lacks the up": {name: tensor for name, tensor in PAIR.items() if "down" in name},
    "has the shape": kohya_tensors(QUERY, exact_factors(128, 64, 4)),
    "does not multiply": kohya_tensors(QUERY, (FACTORS[QUERY][0], np.ones((3, 128)))),
    "NaN or Inf": kohya_tensors(QUERY, (FACTORS[QUERY][0], np.full((4, 128), np.nan))),
    "not finite": kohya_tensors(QUERY, FACTORS[QUERY], np.inf),
    "DoRA": PAIR | {f"{QUERY}.dora_scale": Tensor.of("F32", np.ones(128))},
    "LoKr": {f"{QUERY}.lokr_w1": Tensor.of("F32", np.ones((2, 2)))},
    "no part of a LoRA": BASE,
    "adapter_config.json, which is missing": kohya_tensors(
        f"base_model.model.{QUERY}", FACTORS[QUERY]
    ),
    "one adapter to a file": PAIR | kohya_tensors(QUERY.replace(".", "_"), FACTORS[QUERY]),
    "over the limit": kohya_tensors(QUERY, exact_factors(128, 128, 4097)),
}


@pytest.mark.parametrize("cause", FAULTY)
def test_a_faulty_adapter_is_refused_and_nothing_is_written(tool, cause):
    adapter = tool.write(FAULTY[cause], to="adapter")
    message = tool.refuse("convert", TINY_LLAMA, "--lora", adapter, "-o", "out")
    assert_mentions(message, cause, adapter.name, "tensor")
    assert not (tool.cwd / "out").exists()


def test_a_config_of_another_rank_is_refused(tool, adapter):
    config = adapter / "adapter_config.json"
    write_json(config, json.loads(config.read_text()) | {"rank_pattern": {"v_proj": 8}})
    assert_mentions(
        tool.refuse("convert", TINY_LLAMA, "--lora", adapter, "-o", "out"), "v_proj", "rank 8"
    )


def test_no_output_replaces_the_adapter(tool):
    adapter = write_file(tool.cwd / "adapter.safetensors", PAIR)
    before = adapter.read_bytes()
    command = "convert", TINY_LLAMA, "--lora", adapter
    assert_mentions(tool.refuse(*command, "-f", "-o", adapter), "adapter", "never touched")
    assert_mentions(
        tool.refuse(*command, "-o", "out", "--report", adapter, status=MISUSE), "adapter"
    )
    assert adapter.read_bytes() == before
