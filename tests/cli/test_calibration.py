"""--calibration: the codes of textbook GPTQ, a lower error in the output, and its estimate."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_folder, read_model, write_folder
from tests.support.oracle import COMFYUI_RECIPES, INTEGER_RECIPES, PRESET_RECIPES, RECIPES, Recipe
from tests.support.report import assert_follows_schema
from tests.support.safetensors_file import read_file
from tests.support.samples import RAGGED_SHAPES, linear_layers
from tests.support.statistics import (
    Statistics,
    correlated_inputs,
    factor,
    inputs_for,
    output_error,
    write_statistics,
)
from tests.support.tensor import Tensor, assert_same_tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import MISUSE, ROOT, assert_mentions, by_name, read_report

ALL_RECIPES = [
    *RECIPES,
    *PRESET_RECIPES,
    *COMFYUI_RECIPES,
    *INTEGER_RECIPES,
    *(
        Recipe("native", "group:13", form)
        for form in ("e4m3fnuz", "e5m2fnuz", "e4m7", "e3m2", "e2m3", "e2m1")
    ),
    Recipe("native", "group:32", scale_type="pow2"),
    Recipe("native", "block:7x9", "e2m1", scale_type="f16"),
]
NVFP4 = Recipe(format="nvfp4")
EXPERTS = "model.layers.0.mlp.experts"


def textbook_gptq(weight, quantized, blocks):
    """Frantar and others, 2022, algorithm 1, on the scales that the tool chose."""
    scales, form = quantized.factors().astype(np.float64), quantized.form
    values = np.zeros(weight.shape)
    for block in blocks:
        moments = block.factors * block.pivots @ block.factors.T
        upper = np.linalg.cholesky(np.linalg.inv(moments)).T
        rest = weight.exact_values()[:, block.columns]
        for turn, column in enumerate(block.columns):
            values[:, column] = form.decode(form.encode(rest[:, turn] / scales[:, column]))
            error = rest[:, turn] - values[:, column] * scales[:, column]
            rest[:, turn:] -= np.outer(error / upper[turn, turn], upper[turn, turn:])
    return values


def assert_is_gptq(weight, quantized, inputs, span):
    # A near tie may fall the other way in f32, and that changes the rest of its row.
    agreeing = quantized.form.decode(quantized.codes) == textbook_gptq(
        weight, quantized, factor(inputs, span)
    )
    assert agreeing.mean() > 0.98


def restored(tool, source, *options):
    quantized = tool.quantize(source, "-f", *options)
    return read_model(tool.dequantize(quantized, "-f", "--to=f32"))


@pytest.mark.parametrize("recipe", ALL_RECIPES, ids=str)
def test_every_recipe(tool, recipe):
    tensors = linear_layers([(160, 288)])
    ((name, weight),) = tensors.items()
    source, inputs = tool.write(tensors), inputs_for(tensors)[name]

    def quantize(*options):
        stored = read_file(tool.quantize(source, "-f", *recipe.options, *options))
        return oracle.load(stored, name, recipe, weight.shape[1])

    feedback, weighted = (
        quantize("--calibration", write_statistics(tool.cwd / "stats", tensors, span))
        for span in (128, 0)
    )
    assert_is_gptq(weight, feedback, inputs, 128)
    assert (weighted.codes == recipe.form.encode(weighted.quotients(weight))).all()
    plain, searched = quantize(), quantize("--search")
    errors = [
        output_error(inputs, weight.values(), each.values()) for each in (feedback, plain, searched)
    ]
    assert errors[0] < 0.9 * min(errors[1:])
    squares = (inputs**2).mean(axis=0)
    costs = [((q.values() - weight.values()) ** 2 * squares).sum() for q in (weighted, plain)]
    assert costs[0] <= costs[1] * (1 + 1e-3)


@pytest.mark.parametrize("span", [32, 96, 1024])
@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32", "F64"])
def test_ragged_shapes(tool, span, dtype):
    tensors = linear_layers([*RAGGED_SHAPES[:5], (33, 1100)], dtype)
    recipe = Recipe("native", "group:7", "e2m1")
    stats = write_statistics(tool.cwd / "stats", tensors, span)
    stored = read_file(tool.quantize(tool.write(tensors), *recipe.options, "--calibration", stats))
    for name, inputs in inputs_for(tensors).items():
        quantized = oracle.load(stored, name, recipe, inputs.shape[1])
        assert_is_gptq(tensors[name], quantized, inputs, span)


@pytest.mark.parametrize("first", ["--layout=fp8", "--scale=row", "--format=mxfp8"])
def test_quantized_input(tool, first):
    source = tool.quantize(tool.write(linear_layers([(160, 288)])), first, to="first")
    tensors = read_file(tool.dequantize(source, "--to=f32", to="wide"))
    ((name, inputs),) = inputs_for(tensors).items()
    statistics = Statistics()
    statistics.add(name, tensors[name], inputs, sample=True)
    stats = statistics.write(tool.cwd / "stats")
    stored = read_file(tool.quantize(source, *NVFP4.options, "--calibration", stats))
    quantized = oracle.load(stored, name, NVFP4, 288)
    assert_is_gptq(tensors[name], quantized, inputs, 128)
    calibrated, searched = (
        output_error(inputs, tensors[name].values(), values)
        for values in (
            quantized.values(),
            restored(tool, source, *NVFP4.options, "--search")[name].values(),
        )
    )
    assert calibrated < 0.9 * searched


def write_experts(tool, model_type, transposed, width):
    shapes = {
        f"{EXPERTS}.gate_up_proj": (3, 2 * width, 128),
        f"{EXPERTS}.down_proj": (3, 128, width),
    }
    by_rows = random_tensors(shapes)
    tensors = {
        name: Tensor("BF16", tensor.stored.swapaxes(1, 2)) if transposed else tensor
        for name, tensor in by_rows.items()
    }
    inputs = {
        name: [correlated_inputs(shape[2], 3 * number + expert) for expert in range(3)]
        for number, (name, shape) in enumerate(shapes.items())
    }
    statistics = Statistics()
    for name, tensor in tensors.items():
        statistics.add_stack(name, tensor, inputs[name], transposed)
    model = write_folder(tool.cwd / "model", [tensors], {"model_type": model_type})
    return model, statistics.write(tool.cwd / "stats"), by_rows, inputs


# A square down_proj does not show by its shape which way it lies.
@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(
    ("model_type", "transposed"), [("qwen3_moe", False), ("qwen3_vl_moe", True)]
)
def test_split_experts_have_their_own_statistics(tool, model_type, transposed, width):
    model, stats, by_rows, inputs = write_experts(tool, model_type, transposed, width)
    output = tool.quantize(model, "--for=vllm", *NVFP4.options, "--calibration", stats)
    stored = read_folder(output)
    for stack, parts in ("gate_up_proj", ["gate", "up"]), ("down_proj", ["down"]):
        for expert, each in enumerate(inputs[f"{EXPERTS}.{stack}"]):
            slices = np.split(by_rows[f"{EXPERTS}.{stack}"].stored[expert], len(parts))
            for part, bits in zip(parts, slices, strict=True):
                name = f"{EXPERTS}.{expert}.{part}_proj.weight"
                quantized = oracle.load(stored, name, NVFP4, each.shape[1])
                assert_is_gptq(Tensor("BF16", bits), quantized, each, 128)
    compared = tool.json("compare", model, output, "--calibration", stats)
    assert compared["calibration"]["tensors"]["feedback"] == 9


@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(
    ("model_type", "transposed", "options"),
    [
        ("qwen3_moe", False, "--layout native --format e2m1 --scale group:16"),
        ("gpt_oss", True, "--layout gpt-oss"),
    ],
)
def test_stacked_experts_have_pooled_statistics(tool, model_type, transposed, options, width):
    model, stats, by_rows, inputs = write_experts(tool, model_type, transposed, width)
    words = [*options.split(), "--include=*experts*"]
    searched = restored(tool, model, *words, "--search")
    calibrated = restored(tool, model, *words, "--calibration", stats)
    for name, weight in by_rows.items():
        pooled, rows = np.concatenate(inputs[name]), (-1, weight.shape[2])
        after, before = (
            output_error(
                pooled,
                weight.values().reshape(rows),
                each[name].values().swapaxes(1, 2 if transposed else 1).reshape(rows),
            )
            for each in (calibrated, searched)
        )
        assert after < 0.9 * before, name


@pytest.mark.parametrize("width", [64, 128])
def test_a_stack_that_stays_transposed_gets_the_search(tool, width):
    model, stats, _, _ = write_experts(tool, "qwen3_vl_moe", True, width)
    options = "--layout=native", "--include=*experts*"
    output = tool.quantize(model, *options, "--calibration", stats)
    assert read_report(output)["calibration"]["tensors"]["none"] == 2
    assert fingerprint(output) == fingerprint(tool.quantize(model, *options, "--search", to="b"))


@pytest.mark.parametrize("recipe", [Recipe(), NVFP4], ids=str)
def test_nonfinite_weights_spoil_nothing_else(tool, recipe):
    ((name, weight),) = linear_layers([(64, 256)]).items()
    values, inputs = weight.values(), correlated_inputs(256)
    places = [0, 1, 2], np.argsort(-(inputs**2).mean(axis=0))[:3]
    values[places] = np.nan, np.inf, -np.inf
    tensors = {name: Tensor.of("BF16", values)}
    statistics = Statistics()
    statistics.add(name, tensors[name], inputs, sample=True)
    arguments = (
        tool.write(tensors),
        *recipe.options,
        "--calibration",
        statistics.write(tool.cwd / "s"),
    )
    assert_mentions(tool.refuse("quantize", *arguments), name, "--nonfinite")
    output = tool.quantize(*arguments, "--nonfinite=saturate")
    quantized = oracle.load(read_file(output), name, recipe, 256)
    largest = recipe.form.maximum
    assert list(recipe.form.decode(quantized.codes)[places]) == [0, largest, -largest]
    for row in range(3):
        finite = np.isfinite(values[row])
        error = oracle.error_between(values[row, finite], quantized.values()[row, finite])
        assert error["rel_l2"] < 0.35
    assert output_error(inputs, values[3:], quantized.values()[3:]) < 0.08
    entry = by_name(read_report(output))[name]
    assert entry["nonfinite"] == 3
    assert 0 < entry["output_rel_l2"] < 1


@pytest.fixture(scope="module")
def mixed(module_tool):
    """Of the tiny Llama: feedback for attention, mean squares for gate and up, nothing for down."""
    tensors, statistics = read_folder(TINY_LLAMA), Statistics()
    weights = {name: tensors[name] for name in oracle.projections(tensors) if "down" not in name}
    inputs = inputs_for(weights)
    for name, weight in weights.items():
        statistics.span = 128 if "attn" in name else 0
        statistics.add(name, weight, inputs[name], sample=True)
    return statistics.write(module_tool.cwd / "stats"), weights, inputs


def test_layers_without_statistics_get_the_search(tool, mixed):
    result = tool.run(
        "quantize", TINY_LLAMA, "-o", "out", *NVFP4.options, "--calibration", mixed[0]
    )
    assert_mentions(result.stderr, "8 with error feedback", "4 by mean squares", "2 without")
    stored = read_folder(tool.cwd / "out")
    searched = read_folder(tool.quantize(TINY_LLAMA, *NVFP4.options, "--search"))
    assert {n: t.shape for n, t in stored.items()} == {n: t.shape for n, t in searched.items()}
    for name, tensor in searched.items():
        if "down" in name or "_proj" not in name:
            assert_same_tensor(stored[name], tensor, name)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe("fp8", "block"), NVFP4], ids=str)
def test_the_report_and_compare_estimate_the_output_error(tool, mixed, recipe):
    stats, weights, inputs = mixed
    output = tool.quantize(TINY_LLAMA, *recipe.options, "--calibration", stats, "--html=page")
    report = read_report(output)
    compared = tool.json("compare", TINY_LLAMA, output, "--calibration", stats, "--html=other")
    for each in report, compared:
        assert_follows_schema(each)
    assert report["calibration"]["tensors"] == {"feedback": 8, "mean_squares": 4, "none": 2}
    assert report["calibration"]["file"] == str(stats)
    stored, entries = read_folder(output), by_name(report)
    estimates = {name: e["output_rel_l2"] for name, e in entries.items() if "output_rel_l2" in e}
    assert estimates.keys() == weights.keys()
    for name, weight in weights.items():
        values = oracle.load(stored, name, recipe, 128).values()
        has_feedback = "attn" in name
        assert entries[name]["calibration"] == ("feedback" if has_feedback else "mean_squares")
        # The estimate counts the damping, or else leaves out that inputs are correlated.
        true = output_error(inputs[name], weight.values(), values)
        assert estimates[name] == pytest.approx(true, rel=0.1 if has_feedback else 0.15), name
        assert by_name(compared)[name]["output_rel_l2"] == pytest.approx(estimates[name], rel=1e-4)
    overall = np.sqrt(np.mean(np.square(list(estimates.values()))))
    assert report["calibration"]["output_rel_l2"] == pytest.approx(overall)
    worst = max(estimates.values())
    for page in "page", "other":
        text = (tool.cwd / page).read_text()
        assert_mentions(text, "Estimated output error by layer", f"<td>{worst:.4g}</td>")


def test_compare_estimates_for_a_model_that_was_not_calibrated(tool, mixed):
    stats, weights, inputs = mixed
    output = tool.quantize(TINY_LLAMA, *NVFP4.options, "--html=page")
    assert "calibration" not in read_report(output)
    assert "output error" not in (tool.cwd / "page").read_text().lower()
    entries = by_name(tool.json("compare", TINY_LLAMA, output, "--calibration", stats))
    stored = read_folder(output)
    for name in (name for name in weights if "attn" in name):
        values = oracle.load(stored, name, NVFP4, 128).values()
        true = output_error(inputs[name], weights[name].values(), values)
        assert entries[name]["output_rel_l2"] == pytest.approx(true, rel=0.02)


def test_stochastic_rounding_conflicts(tool, mixed):
    arguments = "quantize", TINY_LLAMA, "-o", "out", "--calibration", mixed[0], "--round=stochastic"
    assert_mentions(tool.refuse(*arguments, status=MISUSE), "--calibration", "stochastic")


def test_the_kept_sample_of_version_1(tool):
    source, recipe = ROOT / "data/formats/calibration-1/model.safetensors", Recipe()
    stats, tensors = source.with_name("statistics.safetensors"), read_file(source)
    stored = read_file(tool.quantize(source, "--calibration", stats))
    for name, inputs in inputs_for(tensors).items():
        quantized = oracle.load(stored, name, recipe, inputs.shape[1])
        assert_is_gptq(tensors[name], quantized, inputs, 64)
