"""One case for each way in which right bytes were seen to load wrongly in an engine."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.llama import random_tensors
from tests.support.model_folder import read_config, read_folder, write_folder
from tests.support.oracle import Recipe
from tests.support.selection import ignored_by, quantized_names
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, read_report

LAYER = "model.layers.0"
ATTENTION = f"{LAYER}.self_attn.o_proj"
EXPERTS = f"{LAYER}.mlp.experts"


def weights(modules, shape=(128, 128)):
    return random_tensors({f"{module}.weight": shape for module in modules.split()})


def folder_of(tool, model_type, tensors, **config):
    return write_folder(tool.cwd / "model", [tensors], config | {"model_type": model_type})


def warnings_of(output):
    return " ".join(read_report(output)["warnings"])


def stacks(gate_up, down, names=(f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj")):
    return random_tensors(dict(zip(names, (gate_up, down), strict=True)))


def split(prefix, gate_up, down):
    gate, up = np.split(gate_up, 2, axis=1)
    return {
        f"{prefix}.{expert}.{part}_proj.weight": Tensor("BF16", np.ascontiguousarray(matrix))
        for part, stack in (("gate", gate), ("up", up), ("down", down))
        for expert, matrix in enumerate(stack)
    }


def test_the_ignore_list_has_the_engines_name_for_a_wide_layer(tool):
    names = [f"{LAYER}.block_sparse_moe.{side}put_linear.weight" for side in ("in", "out")]
    tensors = weights(ATTENTION) | stacks((2, 256, 128), (2, 128, 128), names)
    output = tool.quantize(folder_of(tool, "granitemoe", tensors))
    assert ignored_by(output, f"{LAYER}.block_sparse_moe.experts.0.gate_proj")
    assert not ignored_by(output, ATTENTION)


def test_the_ignore_list_has_a_head_that_no_file_stores(tool):
    output = tool.quantize(
        folder_of(tool, "t5gemma", weights("model.decoder.layers.0.mlp.up_proj"))
    )
    assert ignored_by(output, "lm_head.out_proj")


def test_a_layer_that_an_engine_builds_wide_stays_so(tool):
    key = f"{LAYER}.self_attn.indexer.wk"
    model = folder_of(tool, "deepseek_v32", weights(f"{ATTENTION} {key}"))
    assert quantized_names(tool.quantize(model, "--format=nvfp4")) == {f"{ATTENTION}.weight"}
    assert len(quantized_names(tool.quantize(model, to="rows"))) == 1
    assert len(quantized_names(tool.quantize(model, "--scale=block", to="blocks"))) == 2
    forced = "--format=nvfp4", "--include=*.wk.weight"
    assert_mentions(warnings_of(tool.quantize(model, *forced, to="forced")), "vLLM", "indexer.wk")
    assert_mentions(tool.refuse("quantize", model, *forced, "--for=vllm", status=MISUSE), "wk")


def test_layers_that_an_engine_fuses_share_their_scale(tool):
    names = [f"model.language_model.layers.0.linear_attn.in_proj_{end}" for end in ("qkv", "z")]
    output = tool.quantize(folder_of(tool, "qwen3_5", weights(" ".join(names))), "--format=nvfp4")
    first, second = (read_folder(output)[f"{name}.weight_global_scale"] for name in names)
    assert first.values() == second.values()


def test_fused_rows_that_blocks_do_not_divide_are_called_wrong(tool):
    modules = " ".join(f"{LAYER}.self_attn.{letter}_proj" for letter in "qkv")
    output = tool.quantize(folder_of(tool, "qwen2", weights(modules, (192, 128))), "--layout=fp8")
    assert_mentions(warnings_of(output), "vLLM will misplace the scales")


def test_a_quantized_head_is_among_the_targets(tool):
    model = folder_of(tool, "llama", weights(f"{ATTENTION} lm_head"))
    output = tool.quantize(model, "--include=lm_head.weight", "--for=vllm")
    (group,) = read_config(output)["quantization_config"]["config_groups"].values()
    assert group["targets"] == ["Linear", "re:.*lm_head$"]
    blocks = tool.quantize(model, "--include=lm_head.weight", "--layout=fp8", to="blocks")
    assert_mentions(warnings_of(blocks), "vLLM", "head")


def test_experts_are_not_split_for_a_loader_that_cannot_join_them(tool):
    layer = "model.language_model.layers.0"
    names = f"{layer}.experts.gate_up_proj", f"{layer}.experts.down_proj"
    tensors = weights(f"{layer}.self_attn.o_proj") | stacks((2, 256, 128), (2, 128, 128), names)
    model = folder_of(tool, "gemma4", tensors, text_config={"model_type": "gemma4_text"})
    assert set(names) <= read_folder(tool.quantize(model, "--for=transformers")).keys()
    assert set(names) <= quantized_names(tool.quantize(model, "--for=vllm", to="served"))


def test_generate_finds_decompressed_weights(tool):
    model = folder_of(tool, "t5", weights("decoder.block.0.layer.1.EncDecAttention.o"))
    assert read_config(tool.quantize(model))["quantization_config"]["dequantize"] is True


@pytest.mark.parametrize("memory", ["256K", "64M"])
@pytest.mark.parametrize("recipe", [Recipe(), Recipe(format="nvfp4")], ids=str)
def test_transposed_experts_are_turned_and_split(tool, recipe, memory):
    prefix = "model.language_model.layers.0.mlp.experts"
    tensors = stacks(
        (3, 384, 512), (3, 256, 384), (f"{prefix}.gate_up_proj", f"{prefix}.down_proj")
    )
    model = folder_of(
        tool, "qwen3_vl_moe", tensors, text_config={"model_type": "qwen3_vl_moe_text"}
    )
    output = tool.quantize(model, "--for=vllm", "--memory", memory, *recipe.options)
    slices = split(prefix, *(stack.stored.swapaxes(1, 2) for stack in tensors.values()))
    assert_same_tensors(read_folder(output), oracle.quantize(slices, list(slices), recipe))
    tool.run("compare", model, output, "--max-error=0.15")


def test_granite_experts_are_split(tool):
    names = [f"{LAYER}.block_sparse_moe.{side}put_linear.weight" for side in ("in", "out")]
    tensors = stacks((2, 256, 384), (2, 384, 128), names)
    output = tool.quantize(folder_of(tool, "granitemoe", tensors), "--for=vllm")
    slices = split(f"{LAYER}.block_sparse_moe.experts", *(t.stored for t in tensors.values()))
    assert_same_tensors(read_folder(output), oracle.quantize(slices, list(slices), Recipe()))


@pytest.mark.parametrize("engine", ["vllm", "sglang", "transformers"])
def test_gpt_oss_gets_its_own_layout(tool, engine):
    tensors = stacks((2, 96, 128), (2, 64, 96))
    model = folder_of(tool, "gpt_oss", tensors | weights(ATTENTION))
    output = tool.quantize(model, "--for", engine, "--format=mxfp4")
    assert read_config(output)["quantization_config"]["quant_method"] == "mxfp4"
    stored, restored = read_folder(output), read_folder(tool.dequantize(output))
    assert stored[f"{ATTENTION}.weight"].dtype == "BF16"
    for name, stack in tensors.items():
        experts, inputs, outputs = stack.shape
        assert stored[f"{name}_blocks"].shape == (experts, outputs, inputs // 32, 16)
        turned = {"w": Tensor("BF16", np.ascontiguousarray(stack.stored.swapaxes(1, 2)))}
        expected = oracle.round_trip(turned, ["w"], Recipe(format="mxfp4"))["w"]
        assert np.array_equal(restored[name].stored, expected.stored.swapaxes(1, 2))


def gpt_oss(tool):
    tensors = weights(ATTENTION)
    for layer in "model.layers.0", "model.layers.1":
        names = f"{layer}.mlp.experts.gate_up_proj", f"{layer}.mlp.experts.down_proj"
        tensors |= stacks((2, 96, 128), (2, 64, 96), names)
    return folder_of(tool, "gpt_oss", tensors)


def test_gpt_oss_cannot_have_some_experts_wide(tool):
    arguments = "quantize", gpt_oss(tool), "--layout=gpt-oss", "--format=mxfp4", "--for=sglang"
    message = tool.refuse(*arguments, f"--exclude={EXPERTS}.*", status=MISUSE)
    assert_mentions(message, "SGLang", "wide experts")


def test_a_limit_on_the_error_holds_in_the_recipe_that_is_chosen(tool):
    output = tool.quantize(gpt_oss(tool), "--for=vllm", "--keep-above=0.001")
    assert not quantized_names(output)


def test_the_last_of_a_fused_set_may_be_ragged(tool):
    down = weights(f"{LAYER}.self_attn.q_a_proj")
    down |= weights(f"{LAYER}.self_attn.kv_a_proj_with_mqa", (576, 128))
    model = folder_of(tool, "deepseek_v3", down)
    output = tool.quantize(model, "--layout=fp8", "--include=*")
    tool.run("verify", output, "--for=vllm,sglang")


def test_a_draft_is_quantized_for_an_engine_that_builds_it_so(tool):
    main, draft = f"{EXPERTS}.0.down_proj", "mtp.layers.0.mlp.experts.0.down_proj"
    model = folder_of(tool, "qwen3_next", weights(f"{main} {draft}"))
    assert len(quantized_names(tool.quantize(model, "--for=sglang", to="named"))) == 2
    output = tool.quantize(model)
    assert_mentions(warnings_of(output), "SGLang", "MTP")
    assert ignored_by(output, draft)
    assert not ignored_by(output, main)


@pytest.mark.parametrize("module", ["model.embed_tokens", f"{LAYER}.mlp.gate"])
def test_verify_finds_what_is_quantized_but_no_linear_layer(tool, module):
    model = folder_of(tool, "qwen3_moe", weights(f"{ATTENTION} {module}"))
    output = tool.quantize(model, "--include", f"{module}.weight")
    assert_mentions(tool.run("verify", output, "--for=vllm", status=CHECK_FAILED).stdout, module)


def test_int8_experts_are_refused_for_transformers_also_from_stacks(tool):
    tensors = weights(ATTENTION) | stacks((2, 256, 128), (2, 128, 128))
    source = folder_of(tool, "qwen3_moe", tensors)
    message = tool.refuse("quantize", source, "--format=int8", "--for=transformers", status=MISUSE)
    assert_mentions(message, "transformers", "INT8 experts")


def test_an_untried_mix_is_refused_where_mixing_itself_fails(tool):
    layer = "gpt_neox.layers.0"
    source = folder_of(
        tool, "gpt_neox", weights(f"{layer}.attention.dense {layer}.mlp.dense_h_to_4h")
    )
    options = "--for=vllm", "--recipe=*.mlp.*=mxfp4"
    assert_mentions(tool.refuse("quantize", source, *options, status=MISUSE), "mix of recipes")
