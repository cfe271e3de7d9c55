"""MXFP6, which is native by itself and in compressed-tensors where it is meant for an engine."""

import json

import pytest

from tests.cli.test_integers import statuses
from tests.cli.test_recipe import UP, formats, mixture_of_experts
from tests.support.llama import random_tensors
from tests.support.model_folder import read_config, read_folder, write_folder
from tests.support.safetensors_file import read_metadata
from tests.support.tensor import assert_same_tensors
from tests.support.tiny_llama import SIZES, TINY_LLAMA
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, by_name, read_report

PACKED = "--format=mxfp6", "--layout=compressed-tensors"


def llama_as(tool, model_type, dtype="BF16"):
    config = SIZES.config() | {"model_type": model_type}
    return write_folder(tool.cwd / "model", [random_tensors(SIZES.shapes(), dtype)], config)


@pytest.mark.parametrize(
    ("options", "layout", "version"),
    [
        ("--format=mxfp6", "native", 1),
        ("--format=mxfp6 --search --exclude=*.o_proj.*", "native", 1),
        ("--format=mxfp6 --layout=compressed-tensors", "compressed-tensors", 2),
        ("--format=mxfp6 --for=vllm", "compressed-tensors", 2),
        ("--format=mxfp6 --target-size=400K", "compressed-tensors", 2),
        ("--recipe=*=mxfp6", "compressed-tensors", 2),
    ],
)
def test_the_layout_and_the_stored_version(tool, options, layout, version):
    output = tool.quantize(TINY_LLAMA, *options.split())
    assert read_report(output)["recipe"]["layout"] == layout
    assert formats(output)[UP] == "mxfp6"
    assert (f"{UP}_packed" in read_folder(output)) == (layout != "native")
    (file,) = (
        p for p in output.glob("*.safetensors") if f'"{UP}_scale"'.encode() in p.read_bytes()
    )
    assert json.loads(read_metadata(file)["fp8conv"])["version"] == version
    tool.run("verify", output)


def test_the_codes_move_between_the_layouts_unchanged(tool):
    native = tool.quantize(TINY_LLAMA, "--format=mxfp6", to="native")
    packed = tool.quantize(TINY_LLAMA, *PACKED, to="packed")
    assert read_config(packed)["quantization_config"]["format"] == "mxfp6-pack-quantized"
    for source, options, like in (native, PACKED, packed), (packed, PACKED[:1], native):
        output = tool.quantize(source, *options, "--force")
        assert by_name(read_report(output))[UP]["action"] == "repacked"
        assert_same_tensors(read_folder(output), read_folder(like))


@pytest.mark.parametrize("model_type", ["llama", "never_seen"])
@pytest.mark.parametrize("option", ["--format=mxfp6", "--recipe=*.mlp.*=mxfp6"])
def test_sglang_is_refused(tool, model_type, option):
    model = llama_as(tool, model_type)
    message = tool.refuse("quantize", model, "-o", "out", option, "--for=sglang", status=MISUSE)
    assert_mentions(message, "SGLang will refuse")
    tool.run(
        "verify", tool.quantize(model, option, "--for=vllm"), "--for=sglang", status=CHECK_FAILED
    )


@pytest.mark.parametrize(
    ("model_type", "recipes", "status"),
    [
        ("llama", "*.o_proj.*=mxfp6", "loads"),
        ("llama", "*.q_proj.*=nvfp4 *.o_proj.*=mxfp6", "loads"),
        ("llama", "*.q_proj.*=mxfp6 *.mlp.*=nvfp4", "loads"),
        ("llama", "*.q_proj.*=mxfp6 *.mlp.*=mxfp4", "untested"),
        ("llama", "*.q_proj.*=mxfp6 *.o_proj.*=nvfp4 *.down_proj.*=mxfp4", "untested"),
        ("never_seen", "*=mxfp6", "untested"),
    ],
)
def test_only_what_was_tried_is_said_to_load(tool, model_type, recipes, status):
    options = (f"--recipe={recipe}" for recipe in recipes.split())
    found = statuses(tool, llama_as(tool, model_type), *options)
    assert found == {"transformers": status, "vllm": status, "sglang": "fails"}


@pytest.mark.parametrize(
    ("experts", "other", "status"), [("nvfp4", "mxfp6", "loads"), ("mxfp6", "nvfp4", "untested")]
)
def test_a_mix_of_three_goes_by_the_experts_recipe(tool, experts, other, status):
    recipes = f"--recipe=*.experts.*={experts}", f"--recipe=*.o_proj.*={other}"
    assert statuses(tool, mixture_of_experts(tool), *recipes, "--for=vllm") == {"vllm": status}


@pytest.mark.parametrize("size", ["330K", "400K"])
@pytest.mark.parametrize(
    ("engines", "is_used"),
    [
        ("", False),
        ("vllm", True),
        ("transformers", True),
        ("sglang", False),
        ("vllm,sglang", False),
    ],
)
def test_a_target_size_has_it_where_every_named_engine_loads_it(tool, engines, is_used, size):
    named = [f"--for={engines}"] if engines else []
    output = tool.quantize(TINY_LLAMA, f"--target-size={size}", *named)
    assert ("mxfp6" in formats(output).values()) == is_used
    assert {row["status"] for row in read_report(output)["inputs"][0]["engines"]} == {"loads"}


def test_transformers_needs_a_bfloat16_model(tool):
    model = llama_as(tool, "llama", "F16")
    assert statuses(tool, model, *PACKED)["transformers"] == "fails"
    output = tool.quantize(model, "--target-size=400K", "--for=transformers")
    assert "mxfp6" not in formats(output).values()
