"""The GPU against the CPU, byte for byte. CUDA starts slowly, so each file holds many cases."""

import numpy as np
import pytest

from tests.support.adapters import write_peft
from tests.support.casts import TYPE_NAMES
from tests.support.dialects import all_dialects
from tests.support.llama import random_tensors, random_weights
from tests.support.model_folder import fingerprint, read_model, write_folder
from tests.support.report import assert_figures, figures_of
from tests.support.samples import (
    RAGGED_SHAPES,
    WHOLE_GROUP_SHAPES,
    awkward_weight,
    cast_inputs,
    every_pattern,
    linear_layers,
)
from tests.support.selection import quantized_names
from tests.support.statistics import MANY_SPANS, write_many_spans
from tests.support.tensor import WIDE_TYPES, Tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, by_name, read_report

LARGE_SHAPES = [(576, 7168), (4544, 130), (3, 300_001)]
# Those whose 8-bit conversion is an instruction on newer GPUs.
HARDWARE_RECIPES = [
    "--scale row",
    "--scale tensor",
    "--layout fp8",
    "--format e5m2 --scale group:128",
    "--format mxfp8",
    "--format nvfp4",
    "--scale row --search",
    "--format e5m2 --scale block:7x9 --round stochastic",
]
OTHER_RECIPES = [
    "--scale row --memory 256K --threads 3",
    "--scale group:1",
    "--scale group:512 --scale-type f16",
    "--scale block:600x5000 --scale-type pow2 --memory 1M",
    "--format e4m3fnuz --scale group:100",
    "--format e5m2fnuz --scale block",
    "--format e4m7 --scale group:512",
    "--format e3m2 --scale group:7",
    "--format e2m3 --scale row",
    "--format e2m1 --scale tensor",
    "--format mxfp6",
    "--format mxfp4",
    "--scale tensor --search",
    "--scale group:128 --search",
    "--layout fp8 --search",
    "--format e3m2 --scale group:13 --search",
    "--format mxfp4 --search",
    "--format nvfp4 --search",
    "--format e4m7 --round stochastic",
    "--format nvfp4 --round stochastic --seed 7",
    "--format int8",
    "--format int8 --layout comfyui --scale tensor",
    "--format int8 --scale block:7x9 --search",
    "--format int4",
    "--format int4 --scale group:32 --search",
    "--format int4 --scale group:13 --round stochastic",
]

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def on_both(tool, command, source, *options, software=False):
    """Returns the output, having required the same of the CPU and the GPU."""
    outputs = [tool.cwd / f"{command}-{device}" for device in ("cpu", "cuda")]
    tool.run(command, source, *options, "--device=cpu", "-o", outputs[0])
    gpu_tool = tool.using(FP8CONV_CUDA_FP8="software") if software else tool
    gpu_tool.run(command, source, *options, "--device=cuda", "-o", outputs[1])

    assert_same_tensors(read_model(outputs[1]), read_model(outputs[0]))
    cpu_bytes, gpu_bytes = (fingerprint(o) if o.is_dir() else o.read_bytes() for o in outputs)
    assert bool(cpu_bytes == gpu_bytes), "equal tensors in different files"
    expected, report = map(read_report, outputs)
    assert (report["device"]["kind"], report["device"]["gpu_share"]) == ("cuda", 1)
    entries = by_name(expected)
    for name, entry in by_name(report).items():
        assert_figures(entry, figures_of(entries[name]))
        estimate = entries[name].get("output_rel_l2", 0)
        assert entry.get("output_rel_l2", 0) == pytest.approx(estimate, rel=1e-5), name
    return outputs[1]


@pytest.fixture(scope="module")
def weights(module_tool):
    tensors = linear_layers(LARGE_SHAPES)
    for dtype in WIDE_TYPES:
        tensors |= {f"{dtype}.{n}": t for n, t in linear_layers(RAGGED_SHAPES, dtype).items()}
        tensors[f"{dtype}.odd.weight"] = awkward_weight(dtype)
    for dtype in "F16", "BF16":
        tensors[f"{dtype}.all.weight"] = Tensor(
            dtype, every_pattern(dtype).stored.reshape(128, 512)
        )
    for rows, columns in (0, 0), (0, 32), (32, 0):
        tensors[f"empty_{rows}x{columns}.weight"] = Tensor.of("BF16", np.zeros((rows, columns)))
    return module_tool.write(tensors, to="weights")


@pytest.mark.parametrize(
    ("options", "software"),
    [
        *((options, False) for options in HARDWARE_RECIPES + OTHER_RECIPES),
        *((options, True) for options in HARDWARE_RECIPES),
    ],
)
def test_quantize_and_dequantize(tool, weights, options, software):
    words = [*options.split(), "--nonfinite=saturate"]
    quantized = on_both(tool, "quantize", weights, *words, software=software)
    if "--search" not in words and "stochastic" not in words:
        on_both(tool, "dequantize", quantized, software=software)


@pytest.fixture(scope="module")
def calibrated(module_tool):
    more = {f"{dtype}.odd.weight": awkward_weight(dtype) for dtype in WIDE_TYPES}
    more["all.weight"] = Tensor("F16", every_pattern("F16").stored.reshape(128, 512))
    cases = [*MANY_SPANS, (3, 33, 32), (257, 15, 32), (600, 4112, 1024), (300, 1500, 256)]
    return write_many_spans(module_tool.cwd, more, cases)


@pytest.mark.parametrize(
    "options",
    [
        each
        for each in HARDWARE_RECIPES + OTHER_RECIPES
        if "stochastic" not in each and "--search" not in each
    ],
)
def test_calibration(tool, calibrated, options):
    source, stats = calibrated
    words = [*options.split(), "--nonfinite=saturate", "--calibration", stats]
    on_both(tool, "quantize", source, *words)


@pytest.mark.parametrize(
    "options",
    [
        "--scale row",
        "--scale tensor --search",
        "--layout fp8",
        "--format nvfp4",
        "--format int4 --round stochastic",
    ],
)
def test_lora(tool, options):
    tensors = linear_layers([(576, 7168), (4544, 128), (3, 300_032), (33, 4096)])
    factors = {
        name.removesuffix(".weight"): (
            random_weights((t.shape[0], 19)),
            random_weights((19, t.shape[1])),
        )
        for name, t in tensors.items()
    }
    lora = "--lora", write_peft(tool.cwd / "adapter", factors, r=19)
    source = tool.write(tensors)
    quantized = on_both(tool, "quantize", source, *options.split(), *lora)
    on_both(tool, "dequantize", quantized, *lora)
    on_both(tool, "convert", source, *lora)


def test_calibration_of_quantized_input_and_in_compare(tool):
    source, stats = write_many_spans(tool.cwd, {})
    blocks = tool.quantize(source, "--layout=fp8", "--device=cpu")
    output = on_both(tool, "quantize", blocks, "--format=nvfp4", "--calibration", stats)
    cpu, cuda = (
        by_name(tool.json("compare", source, output, "--calibration", stats, "--device", device))
        for device in ("cpu", "cuda")
    )
    for name, entry in cpu.items():
        assert cuda[name]["output_rel_l2"] == pytest.approx(entry["output_rel_l2"], rel=1e-5)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_comfyui(tool, name):
    source = tool.write(linear_layers(WHOLE_GROUP_SHAPES))
    quantized = on_both(tool, "quantize", source, "--layout=comfyui", "--format", name)
    on_both(tool, "dequantize", quantized, "--select=31,0,0,7-20", "--to=f32")


@pytest.mark.parametrize(
    "options", ["--scale tensor --search", "--format nvfp4", "--keep-above 0.026"]
)
def test_folders(tool, options):
    on_both(tool, "quantize", TINY_LLAMA, *options.split())


@pytest.mark.parametrize("options", ["--recipe=*.mlp.*=nvfp4", "--target-size=400K"])
def test_mixes(tool, options):
    on_both(tool, "quantize", TINY_LLAMA, options)


@pytest.mark.parametrize("options", ["--format nvfp4", "--format e4m3fnuz", "--scale row --search"])
def test_requantize(tool, options):
    blocks = tool.quantize(tool.write(linear_layers(RAGGED_SHAPES)), "--layout=fp8", "--device=cpu")
    on_both(tool, "quantize", blocks, *options.split())


@pytest.mark.parametrize("name", ["gpt-oss", "modelopt-nvfp4", "fp8-block-U8", "plain-e5m2"])
def test_other_dialects(tool, name):
    on_both(tool, "dequantize", all_dialects()[name].write(tool.cwd / "model"))


@pytest.fixture(scope="module")
def boundaries(module_tool):
    return module_tool.write(cast_inputs(), to="boundaries")


@pytest.mark.parametrize(
    "option", ["--overflow=saturate", "--overflow=nonfinite", "--round=stochastic"]
)
@pytest.mark.parametrize("target", TYPE_NAMES.values())
def test_convert(tool, boundaries, target, option):
    on_both(tool, "convert", boundaries, "--to", target, option)


@pytest.mark.parametrize("target", ["e4m3", "e5m2", "bf16"])
def test_convert_in_software(tool, boundaries, target):
    on_both(tool, "convert", boundaries, "--to", target, software=True)


@pytest.fixture(scope="module")
def activations(module_tool):
    tensors = {}
    for dtype in "F32", "F16", "BF16":
        shapes = {f"{dtype}.{n}": shape for n, shape in enumerate([(2, 2), (6, 34), (128, 11008)])}
        tensors |= {
            n: Tensor.of(dtype, 100 * t.values()) for n, t in random_tensors(shapes).items()
        }
    for dtype in "F16", "BF16":
        shuffled = np.random.RandomState(0).permutation(every_pattern(dtype).stored)
        tensors[f"{dtype}.all"] = Tensor(dtype, shuffled.reshape(64, 1024))
    return module_tool.write(tensors, to="activations")


@pytest.mark.parametrize(
    "options",
    [
        "--split first",
        "--split last --single-rounding",
        "--split interleaved --alpha 1.702 --limit 7 --up-bias 1",
        "--split last --nonfinite saturate --format e4m3",
        "--split first --nonfinite saturate --format e5m2 --scale tensor",
        "--split interleaved --nonfinite saturate --format nvfp4 --search",
    ],
)
def test_swiglu(tool, activations, options):
    on_both(tool, "swiglu", activations, *options.split())


def test_pipes(tool, weights):
    arguments = ["quantize", "--scale=tensor", "--nonfinite=saturate"]
    cpu, cuda = (
        tool.pipe(weights.read_bytes(), *arguments, "--device", d) for d in ("cpu", "cuda")
    )
    assert bool(cpu == cuda)


def test_a_nonfinite_weight_is_an_error(tool):
    source = tool.write({"bad.weight": Tensor.of("BF16", [[1, np.nan]])})
    assert_mentions(tool.refuse("quantize", source, "--device=cuda"), "bad.weight", "--nonfinite")


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("qwen3_vl_moe", "--scale row --memory 256K"),
        ("qwen3_vl_moe", "--format nvfp4"),
        ("gpt_oss", "--format mxfp4"),
    ],
)
def test_transposed_experts(tool, model_type, options):
    experts = "model.layers.0.mlp.experts"
    shapes = {f"{experts}.gate_up_proj": (3, 384, 1024), f"{experts}.down_proj": (3, 512, 384)}
    model = write_folder(tool.cwd / "model", [random_tensors(shapes)], {"model_type": model_type})
    output = on_both(tool, "quantize", model, "--for=vllm", *options.split())
    assert quantized_names(output) == shapes.keys()
