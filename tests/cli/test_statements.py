"""Whatever the configs say about quantization is true of the output, or draws a warning."""

import json
import time
from dataclasses import replace

import pytest

from tests.support import dialects
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, read_config, write_folder, write_json
from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor
from tests.support.tool import CHECK_FAILED, assert_mentions, read_report

BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
SECTION = json.dumps(BLOCKS)
ATTENTION = "layers.0.self_attn.o_proj"
EXPERT = "layers.0.ffn.experts.0.w2"
MISTRAL_FP8 = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}

# Before and after, with @ for a section.
NESTINGS = [
    ('{"llm_config": {"a": 1.0, "quantization_config": @}}', '{"llm_config": {"a": 1.0}}'),
    (
        '{"thinker_config":{"text_config":{"quantization_config":@,"a":1E3},"b":[]}}',
        '{"thinker_config":{"text_config":{"a":1E3},"b":[]}}',
    ),
    (
        '{"stages": [1, [{"compression_config": @}], {"quantization": @}, NaN]}',
        '{"stages": [1, [{}], {}, NaN]}',
    ),
    (
        '\ufeff{\r\n\t"x": {\r\n\t\t"quantization_config": @,\r\n\t\t"a": "}"\r\n\t}\r\n}\r\n',
        '{\r\n\t"x": {\r\n\t\t"a": "}"\r\n\t}\r\n}\r\n',
    ),
    (
        '{"x": {"quant_config": @}, "x": {"quantization_config": @, "\\u0071uantization": @}}',
        '{"x": {}, "x": {}}',
    ),
    ('{"a": 1, "quantization": {"group_size": 64, "bits": 4}}', '{"a": 1}'),
    ('{"a": 1 , "quantization": "fp8" }', '{"a": 1 }'),
]


def wide_model(tool, config, *modules):
    shapes = {f"{module}.weight": (128, 128) for module in modules or [ATTENTION]}
    return write_folder(tool.cwd / "model", [random_tensors(shapes)], config)


def fp8_layer(module):
    return dialects.fp8_layer("block:128x128", module=module, scale_name="weight_scale_inv")


def fp4_expert(scale_name="scale"):
    codes, scales = dialects.deepseek_fp4().tensors.values()
    return {f"{EXPERT}.weight": codes, f"{EXPERT}.{scale_name}": scales}


def published(tool, config, tensors=None):
    """FP8 attention and the given tensors, as another tool would write them."""
    shard = fp8_layer(ATTENTION).tensors | (tensors or {})
    return write_folder(tool.cwd / "model", [shard], {"quantization_config": BLOCKS} | config)


def mistral_model(tool, **more):
    folder = tool.cwd / "model"
    folder.mkdir()
    parts = "attention.wq", "attention.wo", "feed_forward.w2"
    shapes = {f"layers.0.{part}.weight": (128, 128) for part in parts}
    write_file(folder / "consolidated.safetensors", random_tensors(shapes))
    write_json(folder / "params.json", {"dim": 128, "head_dim": 64, "rope_theta": 1e6} | more)
    return folder


def read_json(path):
    return json.loads(path.read_text())


def warnings_on(output):
    return "\n".join(read_report(output)["warnings"])


def faults_in(tool, model):
    result = tool.run("verify", model, status=CHECK_FAILED)
    return result.stdout + result.stderr


@pytest.mark.parametrize(("before", "after"), NESTINGS)
def test_sections_are_removed_at_any_depth_and_no_other_byte(tool, before, after):
    model = published(tool, {})
    (model / "config.json").write_bytes(before.replace("@", SECTION).encode())
    if "@" not in before:
        model = wide_model(tool, {})
        (model / "config.json").write_bytes(before.encode())
    assert (tool.dequantize(model) / "config.json").read_bytes() == after.encode()
    requantized = tool.quantize(model, "--format=nvfp4")
    config = json.loads((requantized / "config.json").read_bytes())
    assert config.pop("quantization_config")["format"] == "nvfp4-pack-quantized"
    assert json.dumps(config) == json.dumps(json.loads(after.encode()))
    copied = (tool.convert(model) / "config.json").read_bytes()
    assert copied == (model / "config.json").read_bytes().removeprefix("\ufeff".encode())


def test_of_a_repeated_section_only_the_new_one_is_left(tool):
    model = published(tool, {})
    member = f'"quantization_config": {SECTION}'
    (model / "config.json").write_text(f'{{{member}, "a": 1, {member}}}')
    text = (tool.quantize(model) / "config.json").read_text()
    assert text.count("quant_method") == 1
    assert text.startswith('{ "a": 1, "quantization_config": {"quant_method": "compressed-tensors"')


def test_a_nested_section_gives_the_size_of_blocks(tool):
    checkpoint = dialects.fp8_block("F32", size=96)
    usual = checkpoint.write(tool.cwd / "usual")
    nested = replace(checkpoint, config={}).write(tool.cwd / "nested")
    sections = {
        "vision_config": {"quantization_config": BLOCKS},
        "llm_config": {"quantization_config": checkpoint.config},
    }
    write_json(nested / "config.json", sections)
    restored = [fingerprint(tool.dequantize(m, to=f"{m.name}-wide")) for m in (usual, nested)]
    assert restored[0]["model.safetensors"] == restored[1]["model.safetensors"]


def test_other_meanings_of_the_keys_are_kept(tool):
    config = {
        "label2id": {"quantization": 3},
        "codec": {"quantization": {"codebook_size": 1024}},
        "cache": {"dtype": "fp8"},
        "llm_config": {"quantization_config": None},
    }
    output = tool.dequantize(published(tool, config))
    assert read_config(output) == config
    (warning,) = read_report(output)["warnings"]
    assert_mentions(warning, "config.json", "codec.quantization")


def test_large_and_deep_configs_take_linear_time(tool):
    model = published(tool, {})
    sections = ",".join([f'"quantization_config":{SECTION}'] * 40_000)
    filler = ",".join(f'"k{number}":0' for number in range(200_000))
    deep = '{"x":' * 60 + "{%s}" + f",{filler}}}" + "}" * 59
    (model / "config.json").write_text(deep % sections)
    started = time.monotonic()
    assert (tool.dequantize(model) / "config.json").read_text() == deep % ""
    tool.attempt("verify", model)
    assert time.monotonic() - started < 30


@pytest.mark.parametrize("stated", [{"expert_dtype": "fp4"}, {}], ids=str)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--layout=fp8"], "fp8"),
        (["--scale=row"], "fp8"),
        (["--layout=fp8", "--exclude=*experts*"], "fp8"),
        (["--scale=row", "--exclude=*experts*"], "as it was"),
    ],
)
def test_expert_dtype_follows_the_experts(tool, stated, options, expected):
    model = published(tool, {"model_type": "deepseek_v4"} | stated, fp4_expert())
    tool.run("verify", model)
    output = tool.quantize(model, *options)
    kept = stated.get("expert_dtype")
    assert read_config(output).get("expert_dtype") == (
        kept if expected == "as it was" else expected
    )
    tool.run("verify", output)
    assert read_config(tool.dequantize(output)) == {"model_type": "deepseek_v4"}


def test_expert_dtype_changes_only_with_the_experts(tool):
    model = published(tool, {"text_config": {"expert_dtype": "fp4"}}, fp4_expert())
    outputs = {
        "fp4": tool.dequantize(model, "--exclude=*experts*", to="attention"),
        None: tool.dequantize(model, "--exclude=*attn*", to="experts"),
    }
    for expected, output in outputs.items():
        assert read_config(output)["text_config"].get("expert_dtype") == expected
    assert (
        read_config(tool.quantize(model, "--format=mxfp4"))["text_config"]["expert_dtype"] == "fp4"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"store_dtype": "mxfp4"}, {}),
        ({"routed_experts_quant_method": "MXFP4"}, {}),
        ({"mtp_quant_algo": "FP8"}, {}),
        ({"mtp_quant_algo": "BF16"}, {"mtp_quant_algo": "BF16"}),
        ({"ple_embedding_dtype": "nvfp4"}, {}),
        ({"disable_quant_module": ["self_attn", "mtp"]}, {"disable_quant_module": ["mtp"]}),
        ({"index_wk_unquantized": True}, {}),
    ],
    ids=str,
)
def test_members_that_engines_follow_stay_only_if_true(tool, before, after):
    model = wide_model(tool, before, ATTENTION, EXPERT, "layers.0.self_attn.indexer.wk", "mtp.fc")
    config = read_config(tool.quantize(model, "--include=*.wk.weight"))
    del config["quantization_config"]
    assert config == after


def test_an_unknown_value_draws_a_warning(tool):
    output = tool.quantize(wide_model(tool, {"layers": [{"expert_dtype": "q3"}]}, EXPERT))
    assert_mentions(warnings_on(output), "config.json", "layers[0].expert_dtype")


def test_an_fp8_dtype_becomes_the_new_one(tool):
    tensors = {"fc.weight": Tensor.of("F8_E4M3", [[1, 2], [3, 4]])}
    model = write_folder(tool.cwd / "model", [tensors], {"torch_dtype": "float8_e4m3fn"})
    assert read_config(tool.convert(model, "--to=f16")) == {"torch_dtype": "float16"}
    assert read_config(tool.dequantize(model, "--to=bf16")) == {"torch_dtype": "bfloat16"}


def test_files_on_the_old_quantization_are_left_out_and_reported(tool):
    model = published(tool, {})
    stale = ["quantize_config.json", "quant_config.json", "hf_quant_config.json"]
    for name in stale:
        write_json(model / name, {"bits": 8})
    (model / "recipe.yaml").write_text("stage:\n  QuantizationModifier:\n    scheme: FP8_BLOCK\n")
    (model / "training_recipe.yaml").write_text("epochs: 3\n")
    assert fingerprint(tool.convert(model)).keys() == fingerprint(model).keys()
    for output in tool.dequantize(model), tool.quantize(model):
        kept = {"config.json", "model.safetensors", "training_recipe.yaml"}
        assert fingerprint(output).keys() == kept
        assert_mentions(json.dumps(read_report(output)["left_out"]), "recipe.yaml", *stale)


def test_convert_removes_the_statements_with_the_last_quantized_weight(tool):
    model = published(tool, {}, random_tensors({"lm_head.weight": (8, 8)}))
    write_json(model / "hf_quant_config.json", {})
    output = tool.convert(model, "--only=lm_head.*")
    assert read_config(output) == {}
    assert fingerprint(output).keys() == {"config.json", "model.safetensors"}


def test_the_config_of_inference_code_is_updated_or_draws_a_warning(tool):
    model = published(tool, {}, fp4_expert())
    (model / "inference").mkdir()
    name = "inference/config.json"
    stated = {"dtype": "fp8", "scale_fmt": "ue8m0", "scale_dtype": "fp8", "expert_dtype": "fp4"}
    write_json(model / name, {"dim": 8} | stated)
    assert read_json(tool.dequantize(model, "--to=bf16") / name) == {"dim": 8, "dtype": "bf16"}
    blocks = read_json(tool.quantize(model, "--layout=fp8", "--scale-type=pow2") / name)
    assert blocks == {"dim": 8, "dtype": "fp8", "scale_fmt": "ue8m0", "expert_dtype": "fp8"}
    assert_mentions(warnings_on(tool.quantize(model, "--format=nvfp4", to="fp4")), name, "dtype")


def test_a_subfolder_with_weights_keeps_its_config(tool):
    model = published(tool, {})
    dialects.fp8_block("F32").write(model / "speech")
    assert fingerprint(tool.dequantize(model) / "speech") == fingerprint(model / "speech")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "quantization_config:\n  bits: 8\n"),
        ("serving_config.json", '{"quantization_config": {"bits": 8}, // a comment\n}'),
        ("deep_config.json", '{"quantization_config":' + "[" * 100_000 + "]" * 100_000 + "}"),
    ],
    ids=["yaml", "comment", "deep"],
)
def test_a_config_that_cannot_be_edited_is_copied_with_a_warning(tool, name, text):
    model = published(tool, {})
    (model / name).write_text(text)
    output = tool.dequantize(model)
    assert (output / name).read_text() == text
    assert_mentions(warnings_on(output), name, "quantization_config")


@pytest.mark.parametrize("option", ["--layout=fp8", "--scale=tensor", "--for=vllm"])
def test_params_json_announces_what_vllm_loads(tool, option):
    model = mistral_model(tool)
    output = tool.quantize(model, option, "--exclude=*.wo.*")
    section = read_json(output / "params.json")["quantization_config"]
    ignored = section.get("ignore") or section["ignored_layers"]
    assert ignored == ["lm_head", "model.layers.0.self_attn.o_proj"]
    assert "params.json" not in warnings_on(output)
    tool.run("verify", output)
    assert fingerprint(tool.dequantize(output))["params.json"] == fingerprint(model)["params.json"]


@pytest.mark.parametrize(
    ("option", "more"),
    [
        ("--scale=row", {}),
        ("--format=nvfp4", {}),
        ("--layout=fp8", {"head_dim": 96}),
        ("--layout=fp8", {"moe": {"num_experts": 8}}),
    ],
    ids=str,
)
def test_params_json_does_not_announce_what_vllm_would_misread(tool, option, more):
    output = tool.quantize(mistral_model(tool, quantization=MISTRAL_FP8, **more), option)
    assert "quantization" not in (output / "params.json").read_text()
    assert_mentions(warnings_on(output), "params.json", "quantization_config")
    assert_mentions(faults_in(tool, output), "params.json", "no quantization_config")


def test_params_json_beside_other_weights_loses_its_section(tool):
    model = published(tool, {})
    write_json(model / "params.json", {"dim": 8, "quantization": MISTRAL_FP8})
    assert read_json(tool.quantize(model) / "params.json") == {"dim": 8}


def test_verify_finds_a_stale_params_json(tool):
    model = mistral_model(tool, quantization=MISTRAL_FP8)
    assert_mentions(faults_in(tool, model), "params.json", "quantization is stale")


@pytest.mark.parametrize("stated", [{"expert_dtype": "fp4"}, {}], ids=str)
def test_verify_finds_fp8_experts_that_vllm_takes_for_fp4(tool, stated):
    model = published(tool, {"model_type": "deepseek_v4"} | stated, fp8_layer(EXPERT).tensors)
    assert_mentions(faults_in(tool, model), "config.json", "expert_dtype")


def test_verify_holds_store_dtype_against_the_experts(tool):
    config = {"quantization_config": BLOCKS | {"store_dtype": "mxfp4"}}
    tool.run("verify", published(tool, config, fp4_expert("weight_scale")))
    model = published(tool, config, fp8_layer(EXPERT).tensors)
    assert_mentions(faults_in(tool, model), "quantization_config.store_dtype")


def test_verify_fails_only_for_stale_sections_that_engines_read(tool):
    stale = {"quantization_config": BLOCKS}
    model = wide_model(tool, {"thinker_config": {"text_config": stale}})
    assert_mentions(faults_in(tool, model), "thinker_config.text_config.quantization_config")
    result = tool.run("verify", wide_model(tool, {"teacher": stale}))
    assert_mentions(result.stdout + result.stderr, "teacher.quantization_config")
    (model / "config.json").write_text(f'{{"llm_config": {json.dumps(stale)}, "llm_config": 0}}')
    tool.run("verify", model)


def test_verify_finds_sections_that_disagree_or_are_misplaced(tool):
    tool.run("verify", published(tool, {"text_config": {"quantization_config": BLOCKS}}))
    model = published(tool, {"text_config": {"quantization_config": {"quant_method": "awq"}}})
    assert_mentions(faults_in(tool, model), "text_config.quantization_config", "another method")
    write_json(model / "config.json", {"other": {"quantization_config": BLOCKS}})
    assert_mentions(faults_in(tool, model), "other.quantization_config", "no loader")
