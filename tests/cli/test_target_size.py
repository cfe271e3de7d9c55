"""--target-size."""

import re

import pytest

from tests.cli.test_recipe import UP, K, Q, formats, mixture_of_experts
from tests.support.activations import statistics_for, write_statistics
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_folder, weight_file_bytes, write_folder
from tests.support.tiny_llama import SIZES, TINY_LLAMA
from tests.support.tool import MISUSE, assert_mentions, by_name, read_report

BETWEEN = "--target-size=400K"  # NVFP4's size and FP8's


def smallest(tool, model, *options):
    message = tool.refuse(
        "quantize", model, "--dry-run", "--target-size=1", *options, status=MISUSE
    )
    return int(re.search(r"--target-size (\d+)", message)[1])


def calibration(tool, sensitive):
    statistics = statistics_for(SIZES.shapes())
    for name, layer in statistics["layers"].items():
        layer |= {"noise_mean_square": 1, "sensitivity": 12 if name == sensitive else 1}
    return f"--calibration={write_statistics(tool.cwd / 'statistics', statistics)}"


@pytest.mark.parametrize(
    ("options", "to"),
    [
        ("", "out"),
        ("--layout=native", "out"),
        ("--layout=comfyui", "out.safetensors"),
        ("--for=vllm,sglang --calibration=statistics --activations=static", "out"),
    ],
)
def test_the_files_fit_and_leave_little_room(tool, options, to):
    calibration(tool, Q)
    options = [*options.split(), "--force", "--no-report"]
    least = smallest(tool, TINY_LLAMA, "-o", to, *options)
    tool.run(
        "quantize", TINY_LLAMA, "-o", to, f"--target-size={least - 1}", *options, status=MISUSE
    )
    largest_step = 2 * 256 * 128  # of a gate and an up, from 8 bits to 16
    for limit in range(least, weight_file_bytes(TINY_LLAMA), 61_003):
        output = tool.quantize(TINY_LLAMA, f"--target-size={limit}", *options, to=to)
        assert limit - largest_step < weight_file_bytes(output) <= limit
    tool.run("verify", output)


def test_a_size_that_was_reached_is_not_exceeded_by_a_byte(tool):
    limit = 500_000
    for _ in range(4):
        output = tool.quantize(TINY_LLAMA, f"--target-size={limit}", "--force")
        size = weight_file_bytes(output)
        assert read_report(output)["inputs"][0]["weight_file_bytes"] == size <= limit
        limit = size - 1


def test_a_model_that_fits_stays_as_it_is(tool):
    whole = weight_file_bytes(tool.convert(TINY_LLAMA))
    output = tool.quantize(TINY_LLAMA, f"--target-size={whole}")
    assert not any(formats(output).values())
    assert_mentions(*read_report(output)["warnings"], "fits --target-size")


@pytest.mark.parametrize("sensitive", [K, UP, UP.replace(".0.", ".1.")])
def test_the_room_goes_to_the_sensitive_layer_and_its_partners(tool, sensitive):
    options = "--format=nvfp4", calibration(tool, sensitive)
    limit = smallest(tool, TINY_LLAMA, *options) + 30_000
    found = formats(tool.quantize(TINY_LLAMA, f"--target-size={limit}", *options))
    partner = sensitive.replace("k_proj", "q_proj").replace("up_proj", "gate_proj")
    assert found[sensitive] == found[partner] == "e4m3"
    assert {found[name] for name in found if "down_proj" in name} == {"nvfp4"}


def test_patterns_hold_and_count_towards_the_size(tool):
    patterns = "--recipe=*.0.mlp.*=mxfp8", "--exclude=*.0.self_attn.*"
    output = tool.quantize(TINY_LLAMA, "--target-size=500000", *patterns)
    assert (formats(output)[UP], formats(output)[Q]) == ("mxfp8", None)
    assert weight_file_bytes(output) <= 500_000


def test_only_what_the_engines_load_is_chosen(tool):
    """transformers runs 4-bit floats only in a bfloat16 model."""
    tensors = random_tensors(SIZES.shapes(), "F16")
    model = write_folder(tool.cwd / "model", [tensors], SIZES.config())
    least = smallest(tool, model, "--for=transformers")
    output = tool.quantize(model, f"--target-size={least}", "--for=transformers")
    assert not {"nvfp4", "mxfp4"} & set(formats(output).values())
    tool.run("verify", output, "--for=transformers")


@pytest.mark.parametrize("engines", ["transformers", "vllm,sglang"])
@pytest.mark.parametrize("size", ["450K", "700K", "900K"])
def test_a_layers_experts_get_one_recipe_that_loads(tool, engines, size):
    output = tool.quantize(mixture_of_experts(tool), f"--target-size={size}", f"--for={engines}")
    for layer in ".0.mlp.experts.", ".1.mlp.experts.":
        assert len({form for name, form in formats(output).items() if layer in name}) == 1
    tool.run("verify", output, f"--for={engines}")


def test_one_format_is_the_last_resort_where_no_mix_loads(tool):
    """SGLang takes INT4 experts beside no other format."""
    engines = "--for=transformers,vllm,sglang"
    model, options = mixture_of_experts(tool), (engines, "--force")
    least = smallest(tool, model, *options)
    for spare, expected in (9_000, {"int4"}), (26_000, {"int4", None}):
        output = tool.quantize(model, f"--target-size={least + spare}", *options)
        found = [form for name, form in formats(output).items() if "_proj" in name]
        assert set(found) == expected
        tool.run("verify", output, engines)


def test_an_integer_format_is_mixed_only_with_integers(tool):
    output = tool.quantize(TINY_LLAMA, BETWEEN, "--format=int4", "--for=vllm")
    assert set(formats(output).values()) == {"int4", "int8", None}
    assert weight_file_bytes(output) <= 400 * 1024


def test_quantized_input_keeps_its_codes_where_there_is_room(tool):
    source = tool.quantize(TINY_LLAMA, "--layout=fp8", to="source")
    output = tool.quantize(source, BETWEEN, "--search")
    kept = [name for name, form in formats(output).items() if form == "e4m3"]
    assert kept
    for name in kept:
        assert by_name(read_report(output))[name]["action"] == "repacked"
        assert (read_folder(output)[name].stored == read_folder(source)[name].stored).all()


def test_every_part_makes_the_same_choice(tool):
    options = BETWEEN, calibration(tool, UP)
    for number in 1, 2, 3:
        tool.quantize(TINY_LLAMA, *options, f"--part={number}/3", f"--threads={number}", to="parts")
    output = tool.quantize(TINY_LLAMA, *options, "--resume", to="parts")
    assert read_report(output)["inputs"][0]["shards_resumed"] == 3
    assert fingerprint(output) == fingerprint(tool.quantize(TINY_LLAMA, *options))


def test_the_dry_run_shows_the_choice_by_kind_and_what_it_rests_on(tool):
    plan = tool.run("quantize", TINY_LLAMA, "--dry-run", BETWEEN).stdout
    assert_mentions(plan, "of 409600 bytes", "kind", "fp8conv-calibrate")
    assert plan.count("layers.*.") == 7
    options = "--format=nvfp4", calibration(tool, UP)
    limit = smallest(tool, TINY_LLAMA, *options) + 30_000
    plan = tool.run("quantize", TINY_LLAMA, "--dry-run", f"--target-size={limit}", *options).stdout
    assert re.search(r"layers\.\*\.mlp\.up_proj .* e4m3 per row in layer 0; nvfp4 in layer 1", plan)
    assert_mentions(plan, "measured sensitivity")


@pytest.mark.parametrize(
    ("option", "fact"),
    [
        ("--target-size=0", "a size"),
        ("--target-size=0.5", "a size"),
        ("--target-size=big", "a size"),
        ("--layout=fp8", "one recipe"),
        ("--keep-above=0.1", "use one of them"),
        ("--gzip", "compressed size"),
    ],
)
def test_misuse(tool, option, fact):
    message = tool.refuse("quantize", TINY_LLAMA, "-o", "out", BETWEEN, option, status=MISUSE)
    assert_mentions(message, fact)
