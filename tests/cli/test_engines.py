"""--for, and what is said of each engine. tests/engines holds the same against the real loaders."""

import json

import pytest

from tests.engines import catalog, tables
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_config, write_folder, write_json
from tests.support.selection import quantized_names
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, read_report

LAYER = "model.layers.0"
ENGINES = "transformers", "vllm", "sglang"


def model_of(tool, modules, shape=(128, 128), **config):
    tensors = random_tensors({f"{LAYER}.{module}.weight": shape for module in modules.split()})
    return write_folder(tool.cwd / "model", [tensors], {"model_type": "llama"} | config)


def statuses(report):
    return {row["engine"]: row["status"] for row in report["inputs"][0]["engines"]}


def test_summary_report_and_page_say_where_it_loads(tool):
    result = tool.run("quantize", TINY_LLAMA, "-o", "out", "--scale=group:32", "--html=page.html")
    for text in result.stderr, (tool.cwd / "page.html").read_text():
        assert_mentions(text, "loads in transformers; does not load rightly in vLLM and SGLang")
    assert statuses(read_report(tool.cwd / "out")) == {
        "transformers": "loads",
        "vllm": "fails",
        "sglang": "fails",
    }


@pytest.mark.parametrize("engines", [*ENGINES, "vllm,sglang,transformers", "vLLM, SGLang"])
def test_the_default_suits_every_engine(tool, engines):
    report = read_report(tool.quantize(TINY_LLAMA, "--for", engines))
    assert statuses(report) == dict.fromkeys(engines.lower().replace(" ", "").split(","), "loads")
    assert report["warnings"] == []


@pytest.mark.parametrize("value", ["", "tgi", "vllm,tgi"])
def test_an_unknown_engine_is_misuse(tool, value):
    assert_mentions(tool.refuse("verify", TINY_LLAMA, "--for", value, status=MISUSE), "sglang")


@pytest.mark.parametrize(
    "options",
    [
        "--for vllm --scale group:32",
        "--for sglang --layout fp8",
        "--for sglang --format mxfp8",
        "--for transformers --format e5m2",
        "--for vllm,transformers --layout native",
    ],
)
def test_a_refusal_names_a_recipe_that_loads(tool, options):
    model = model_of(tool, "self_attn.o_proj mlp.down_proj")
    message = tool.refuse("quantize", model, "-o", "out", *options.split(), status=MISUSE)
    assert not (tool.cwd / "out").exists()
    advice = message.partition("; use ")[2].split()
    assert set(statuses(read_report(tool.quantize(model, *advice))).values()) == {"loads"}


def test_engines_need_a_folder(tool):
    arguments = "quantize", TINY_LLAMA, "-o", "one.safetensors", "--for=vllm"
    assert_mentions(tool.refuse(*arguments, status=MISUSE), "vLLM", "folder")


def test_an_unknown_architecture_is_not_called_fine(tool):
    model = model_of(tool, "self_attn.o_proj", model_type="<b>new")
    result = tool.run("quantize", model, "-o", "out", "--html=page.html")
    assert_mentions(result.stderr, "untested in", "<b>new is unknown")
    assert "<b>new" not in (tool.cwd / "page.html").read_text()
    assert statuses(read_report(tool.cwd / "out")) == dict.fromkeys(ENGINES, "untested")
    assert_mentions(read_report(tool.quantize(model, "--for=vllm"))["warnings"][0], "untested")


def test_an_unknown_layer_of_a_known_architecture_is_untested(tool):
    report = read_report(tool.quantize(model_of(tool, "self_attn.o_proj mlp.new_proj")))
    assert statuses(report) == dict.fromkeys(ENGINES, "untested")
    assert_mentions(report["inputs"][0]["engines"][0]["reason"], "new_proj")


def test_a_new_architecture_is_a_line_of_data(tool):
    profile = {
        "model_type": "new",
        "engine": "vllm",
        "linear": "*.mlp.a *.mlp.b *.mlp.c *.mlp.d",
        "fused": "a,b",
        "names": "mlp.c>ffn.c",
        "loads": {"row": "*.mlp.c", "8-bit+partly": ""},
    }
    (tool.cwd / "catalog").write_text(json.dumps(profile, separators=(",", ":")) + "\n")
    model = model_of(tool, "mlp.a mlp.b mlp.c mlp.d", model_type="new")
    taught = tool.using(FP8CONV_ARCHITECTURES="catalog")
    output = taught.quantize(model, "--for=vllm", "--exclude=*.a.weight")
    assert quantized_names(output) == {f"{LAYER}.mlp.d.weight"}
    assert f"{LAYER}.ffn.c" in read_config(output)["quantization_config"]["ignore"]
    assert statuses(read_report(output)) == {"vllm": "loads"}


def test_a_dry_run_foresees_the_limit_on_gpus(tool):
    model = model_of(tool, "mlp.down_proj", (128, 256))
    before = fingerprint(tool.cwd)
    result = tool.run("quantize", model, "--dry-run", "--scale=block")
    assert_mentions(result.stdout + result.stderr, "tensor parallelism", "2 GPUs", "down_proj")
    assert not tool.json("quantize", model, "--dry-run")["inputs"][0].get("advice")
    assert fingerprint(tool.cwd) == before


def test_verify_judges_by_the_engine(tool):
    output = tool.quantize(model_of(tool, "mlp.down_proj"), "--layout=fp8")
    tool.run("verify", output)
    tool.run("verify", output, "--for=vllm,transformers")
    result = tool.run("verify", output, "--for=sglang", status=CHECK_FAILED)
    assert_mentions(result.stdout + result.stderr, "SGLang")


def test_verify_finds_a_name_that_the_ignore_list_lacks(tool):
    shapes = {"self_attn.o_proj": (128, 128), "block_sparse_moe.input_linear": (2, 256, 128)}
    shapes["block_sparse_moe.output_linear"] = (2, 128, 128)
    tensors = random_tensors({f"{LAYER}.{name}.weight": shape for name, shape in shapes.items()})
    output = tool.quantize(write_folder(tool.cwd / "m", [tensors], {"model_type": "granitemoe"}))
    tool.run("verify", output, "--for=vllm")
    config = read_config(output)
    ignored = config["quantization_config"]["ignore"]
    ignored[:] = [entry for entry in ignored if "experts" not in entry]
    write_json(output / "config.json", config)
    result = tool.run("verify", output, "--for=vllm", status=CHECK_FAILED)
    assert_mentions(result.stdout + result.stderr, "block_sparse_moe.experts")


@pytest.mark.parametrize(("engine", "least"), zip(ENGINES, (250, 40, 40), strict=True))
def test_the_catalog_is_wide_enough(engine, least):
    assert len({profile.model_type for profile in catalog.read(engine) if profile.loads}) >= least


def test_the_manual_follows_the_catalog():
    assert tables.generated() in tables.PAGE.read_text()


def test_verify_asks_no_other_name_for_what_engines_build_wide(tool):
    draft = "model.layers.1"
    wide = f"{draft}.mlp.gate", f"{draft}.self_attn.indexer.weights_proj"
    shapes = {f"{name}.weight": (128, 128) for name in (*wide, f"{draft}.self_attn.o_proj")}
    config = {"model_type": "deepseek_v32", "num_hidden_layers": 1}
    model = write_folder(tool.cwd / "m", [random_tensors(shapes)], config)
    output = tool.quantize(model, "--layout=fp8")
    config = read_config(output)
    for key in "ignored_layers", "modules_to_not_convert":
        assert "model.decoder.mlp.gate" in config["quantization_config"][key]
        config["quantization_config"][key] = wide
    write_json(output / "config.json", config)
    tool.run("verify", output, "--for=sglang")
