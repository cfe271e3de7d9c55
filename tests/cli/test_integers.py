"""What is particular to INT8 and INT4: defaults, configs, markers and the engines' limits."""

import json

import numpy as np
import pytest

from tests.support.model_folder import write_folder
from tests.support.safetensors_file import read_file, read_metadata, write_file
from tests.support.samples import linear_layers
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, read_report


def llama(tool, hidden, inner):
    shapes = {
        **{f"self_attn.{part}_proj": (hidden, hidden) for part in "qkvo"},
        **{f"mlp.{part}_proj": (inner, hidden) for part in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
    }
    tensors = {
        f"model.layers.0.{k}.weight": Tensor.of("BF16", np.ones(v)) for k, v in shapes.items()
    }
    return write_folder(tool.cwd / "model", [tensors], {"model_type": "llama"})


def statuses(tool, source, *options):
    report = tool.json("quantize", source, "--dry-run", *options)
    return {row["engine"]: row["status"] for row in report["inputs"][0]["engines"]}


@pytest.mark.parametrize(
    ("widths", "scale", "layout"),
    [
        ((256, 128), "group:128", "compressed-tensors"),
        ((256, 192), "group:64", "compressed-tensors"),
        ((96, 128), "group:32", "compressed-tensors"),
        ((100, 128), "group:128", "native"),
    ],
)
def test_int4_takes_the_largest_group_that_divides_every_row(tool, widths, scale, layout):
    tensors = linear_layers([(4, width) for width in widths])
    tensors["model.embed_tokens.weight"] = Tensor.of("BF16", np.ones((4, 32)))
    recipe = read_report(tool.quantize(tool.write(tensors), "--format", "int4"))["recipe"]
    assert (recipe["scale"], recipe["layout"]) == (scale, layout)


@pytest.mark.parametrize("options", ["int8 group:32", "int4 tensor", "int4 block", "int4 row"])
def test_what_compressed_tensors_cannot_hold_is_native(tool, options):
    form, scale = options.split()
    source = tool.write(linear_layers([(4, 36)]))
    output = tool.quantize(source, "--format", form, "--scale", scale)
    assert read_report(output)["recipe"]["layout"] == "native"


@pytest.mark.parametrize("form", ["int8", "int4"])
def test_integers_are_version_2_and_keep_their_codes_between_layouts(tool, form):
    first = tool.quantize(tool.write(linear_layers([(8, 128), (3, 64)])), "--format", form)
    assert json.loads(read_metadata(first)["fp8conv"])["version"] == 2
    native = tool.quantize(first, "--format", form, "--layout", "native", to="native")
    tool.run("compare", first, native, "--max-error", 0)
    back = read_file(tool.quantize(native, "--format", form, to="back"))
    codes = {name: t for name, t in read_file(first).items() if t.dtype.startswith("I")}
    assert_same_tensors({name: back[name] for name in codes}, codes)


def test_a_partial_dequantize_keeps_only_the_shapes_that_are_needed(tool):
    packed = tool.quantize(TINY_LLAMA, "--format", "int4")
    partial = tool.dequantize(packed, "--exclude", "*.0.mlp.down_proj.*")
    tool.run("verify", partial)
    names = json.loads((partial / "model.safetensors.index.json").read_text())["weight_map"]
    assert [n for n in names if n.endswith("_shape")] == [
        "model.layers.0.mlp.down_proj.weight_shape"
    ]


def test_int4s_shape_belongs_to_its_weight(tool):
    name = "model.layers.0.mlp.down_proj.weight"
    packed = tool.quantize(TINY_LLAMA, "--format", "int4", to="packed.safetensors")
    picked = tool.convert(packed, "--only", name, to="picked.safetensors")
    tensors = read_file(picked)
    assert set(tensors) == {name + end for end in ("_packed", "_scale", "_shape")}
    del tensors[f"{name}_shape"]
    lacking = write_file(tool.cwd / "lacking.safetensors", tensors, read_metadata(picked))
    report = tool.json("verify", lacking, status=CHECK_FAILED)
    assert_mentions(str(report["errors"]), "weight_shape is missing")


@pytest.mark.parametrize("form", ["int8", "int4", "i8"])
def test_no_plain_cast_gives_integers(tool, form):
    tool.run("convert", TINY_LLAMA, "--to", form, "-o", "out", status=MISUSE)


@pytest.mark.parametrize(
    ("marker", "scale_shape", "word"),
    [
        ({"convrot": True}, (4, 1), "rotated"),
        ({"convrot": 1}, (4, 1), "rotated"),
        ({"params": {"convrot": True}}, (4, 1), "rotated"),
        ({"format": "int8"}, (4, 1), "int8"),
        ({}, (4,), "do not fit"),
        ({}, (1, 4), "do not fit"),
    ],
)
def test_comfyui_int8_that_means_something_else_is_refused(tool, marker, scale_shape, word):
    text = json.dumps({"format": "int8_tensorwise"} | marker).encode()
    tensors = {
        "a.weight": Tensor.of("I8", np.ones((4, 4))),
        "a.weight_scale": Tensor.of("F32", np.ones(scale_shape)),
        "a.comfy_quant": Tensor.of("U8", list(text)),
    }
    source = write_file(tool.cwd / "in.safetensors", tensors)
    assert_mentions(tool.refuse("dequantize", source, "-o", "out.safetensors"), word)


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ((128, 256), "--format int8", "loads loads loads"),
        ((128, 256), "--format int4", "loads loads loads"),
        ((128, 192), "--format int4", "loads loads loads"),
        ((192, 256), "--format int4", "loads loads fails"),
        ((128, 160), "--format int4", "loads untested fails"),
        ((128, 256), "--format int4 --scale group:16", "untested untested fails"),
        ((128, 256), "--format int8 --scale tensor", "untested untested untested"),
        ((128, 256), "--format int8 --recipe *.mlp.*=int4", "loads loads loads"),
        ((128, 256), "--format nvfp4 --recipe *.mlp.*=e4m3", "loads loads loads"),
        ((128, 256), "--format int8 --recipe *.mlp.*=nvfp4", "untested untested untested"),
        (
            (128, 256),
            "--recipe *.mlp.*=int4 --recipe *.down_proj.*=nvfp4",
            "untested untested untested",
        ),
    ],
)
def test_verdicts(tool, sizes, options, expected):
    found = statuses(tool, llama(tool, *sizes), *options.split())
    assert [found[name] for name in ("transformers", "vllm", "sglang")] == expected.split()
