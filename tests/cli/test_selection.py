"""Which tensors are quantized in real architectures, and what the user is warned of."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.llama import random_tensors
from tests.support.model_folder import (
    fingerprint,
    read_config,
    read_folder,
    write_folder,
    write_json,
)
from tests.support.oracle import Recipe
from tests.support.safetensors_file import read_file, write_file
from tests.support.selection import ignored_by, quantized_names
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import assert_mentions, by_name, read_report

LAYER = "model.layers.0"
EXPERTS = f"{LAYER}.mlp.experts"
# For each family, the modules to quantize and those to leave.
ARCHITECTURES = {
    "qwen_moe": (
        f"{EXPERTS}.0.gate_proj {EXPERTS}.0.up_proj {EXPERTS}.0.down_proj "
        f"{LAYER}.mlp.shared_expert.gate_proj {LAYER}.mlp.shared_expert.up_proj",
        f"model.embed_tokens lm_head {LAYER}.mlp.gate {LAYER}.mlp.shared_expert_gate "
        f"mtp.layers.0.self_attn.o_proj mtp.fc {LAYER}.linear_attn.in_proj_a",
    ),
    "mixtral": (
        " ".join(f"{LAYER}.block_sparse_moe.experts.0.w{number}" for number in (1, 2, 3)),
        f"{LAYER}.block_sparse_moe.gate {LAYER}.mlp.router",
    ),
    "gemma3": (
        f"language_model.{LAYER}.self_attn.o_proj",
        "language_model.model.embed_tokens language_model.lm_head multi_modal_projector.linear_1 "
        "vision_tower.vision_model.encoder.layers.0.mlp.fc1 visual.blocks.0.attn.qkv "
        "audio_tower.layers.0.fc1",
    ),
    "t5": (
        "encoder.block.0.layer.0.SelfAttention.q decoder.block.0.layer.1.EncDecAttention.o "
        "encoder.block.0.layer.1.DenseReluDense.wi_0",
        "shared encoder.embed_tokens lm_head "
        "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
    ),
    "bert": (
        "bert.encoder.layer.0.attention.self.query bert.encoder.layer.0.attention.output.dense "
        "bert.encoder.layer.0.intermediate.dense bert.encoder.layer.0.output.dense",
        "bert.embeddings.word_embeddings bert.embeddings.position_embeddings bert.pooler.dense "
        "cls.predictions.decoder classifier",
    ),
    "gpt_neox": ("gpt_neox.layers.0.attention.query_key_value", "gpt_neox.embed_in embed_out"),
    "mistral": ("layers.0.attention.wo layers.0.feed_forward.w2", "tok_embeddings output"),
    "flux": (
        "transformer_blocks.0.attn.to_q transformer_blocks.0.ff.net.0.proj "
        "single_transformer_blocks.0.proj_out double_blocks.0.img_attn.qkv",
        "x_embedder context_embedder time_text_embed.timestep_embedder.linear_1 norm_out.linear "
        "proj_out img_in txt_in time_in.in_layer final_layer.linear",
    ),
}


def weights(modules, shape=(32, 32)):
    return random_tensors({f"{module}.weight": shape for module in modules.split()})


def folder_of(tool, tensors, **config):
    return write_folder(tool.cwd / "model", [tensors], config)


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_architectures(tool, family):
    taken, left = map(weights, ARCHITECTURES[family])
    output = tool.quantize(folder_of(tool, left | taken, model_type=family))
    assert quantized_names(output) == taken.keys()
    assert not any(ignored_by(output, name) for name in taken)
    entries = by_name(read_report(output))
    for name in left:
        assert ignored_by(output, name) or "embedding" in entries[name]["reason"], name


def test_what_is_no_matrix_stays(tool):
    shapes = {
        "a": (4, 8),
        "b.weight": (8,),
        "conv.weight": (4, 4, 3, 3),
        "c.conv1d.weight": (4, 1, 4),
    }
    assert quantized_names(tool.quantize(tool.write(random_tensors(shapes)))) == {"a"}


@pytest.mark.parametrize(
    ("options", "added", "removed"),
    [
        ("--include lm_head.weight", "lm_head", "!"),
        ("--exclude *.down_proj.*", "!", "down_proj"),
        ("--exclude *layers.[1-9].*", "!", "layers.1"),
        ("--exclude *.?_proj.weight --include *.1.self_attn.*", "!", "0.self_attn"),
        ("--include *.1.self_attn.* --exclude *.?_proj.weight", "!", "self_attn"),
    ],
)
def test_patterns(tool, options, added, removed):
    tensors = read_folder(TINY_LLAMA)
    expected = {name for name in oracle.projections(tensors) if removed not in name}
    expected |= {name for name in tensors if added in name}
    assert quantized_names(tool.quantize(TINY_LLAMA, *options.split())) == expected


@pytest.mark.parametrize(
    "partners",
    [
        "a.q_proj a.k_proj a.v_proj",
        "a.gate_proj a.up_proj",
        "a.w1 a.w3",
        "a.q_a_proj a.kv_a_proj_with_mqa",
        f"{EXPERTS}.0.down_proj {EXPERTS}.1.down_proj {EXPERTS}.1.up_proj {EXPERTS}.1.gate_proj",
    ],
)
def test_fused_partners_are_left_together(tool, partners):
    first, *others = weights(partners)
    model = folder_of(tool, weights(f"{partners} b.o_proj"))
    output = tool.quantize(model, "--exclude", first)
    assert quantized_names(output) == {"b.o_proj.weight"}
    assert all(by_name(read_report(output))[name]["reason"] for name in others)


def test_scales_are_shared_within_an_expert_and_not_across(tool):
    tensors = weights(" ".join(f"{EXPERTS}.{e}.{p}_proj" for e in (0, 1) for p in ("gate", "up")))
    expected = oracle.quantize(tensors, list(tensors), Recipe(format="nvfp4"))
    output = tool.quantize(folder_of(tool, tensors), "--format=nvfp4")
    assert_same_tensors(read_folder(output), expected)


@pytest.mark.parametrize(
    "recipe",
    [Recipe(), Recipe(scale="tensor"), Recipe(format="nvfp4"), Recipe("fp8", "block")],
    ids=str,
)
def test_stacked_experts_are_split(tool, recipe):
    stacks = random_tensors(
        {f"{EXPERTS}.gate_up_proj": (3, 64, 48), f"{EXPERTS}.down_proj": (3, 48, 32)}
    )
    gate_up, down = (stack.stored for stack in stacks.values())
    split = {
        f"{EXPERTS}.{expert}.{part}_proj.weight": Tensor("BF16", stack[expert])
        for expert in range(3)
        for part, stack in (("gate", gate_up[:, :32]), ("up", gate_up[:, 32:]), ("down", down))
    }
    output = tool.quantize(folder_of(tool, stacks, model_type="qwen3_moe"), *recipe.options)
    assert_same_tensors(read_folder(output), oracle.quantize(split, list(split), recipe))


def test_transposed_experts_stay_wide(tool):
    shapes = {f"{EXPERTS}.gate_up_proj": (2, 32, 64), f"{EXPERTS}.gate_up_proj_bias": (2, 64)}
    tensors = random_tensors(shapes) | weights(f"{LAYER}.self_attn.o_proj")
    output = tool.quantize(folder_of(tool, tensors, model_type="gpt_oss"))
    assert quantized_names(output) == {f"{LAYER}.self_attn.o_proj.weight"}


def test_gpt2_has_no_portable_form(tool):
    model = folder_of(tool, weights("wte wpe h.0.attn.c_attn h.0.mlp.c_fc"), model_type="gpt2")
    assert_mentions(tool.refuse("quantize", model), "Conv1D", "native")
    assert len(quantized_names(tool.quantize(model, "--layout=native", "--include=*.c_*"))) == 2


@pytest.mark.parametrize("option", ["--format=mxfp4", "--scale=group:32"])
def test_a_partial_group_stays_wide_in_a_folder(tool, option):
    output = tool.quantize(folder_of(tool, weights("even") | weights("odd", (32, 40))), option)
    assert quantized_names(output) == {"even.weight"}
    assert ignored_by(output, "odd.weight")
    assert_mentions(by_name(read_report(output))["odd.weight"]["reason"], "group")


def test_a_diffusers_folder(tool):
    root, name = tool.cwd / "pipeline", "diffusion_pytorch_model.safetensors"
    block = weights("transformer_blocks.0.attn.to_q")
    encoder = weights("encoder.block.0.layer.0.SelfAttention.q")
    write_folder(root / "text_encoder", [encoder], {"model_type": "t5"})
    write_json(root / "model_index.json", {"_class_name": "FluxPipeline"})
    for component in "transformer", "vae", "scheduler":
        (root / component).mkdir()
        write_json(root / component / "config.json", {"_class_name": component})
    write_file(root / "transformer" / name, block)
    write_file(root / "transformer" / name.replace(".", ".fp16."), block)
    write_file(root / "vae" / name, weights("decoder.mid_block.attentions.0.to_q"))

    output = tool.quantize(root)
    before, after = fingerprint(root), fingerprint(output)
    assert before.keys() - after.keys() == {"transformer/diffusion_pytorch_model.fp16.safetensors"}
    changed = {path.partition("/")[0] for path in after if after[path] != before[path]}
    assert changed == {"transformer", "text_encoder"}
    assert all("quantization_config" in read_config(output / component) for component in changed)
    assert_mentions(" ".join(read_report(output)["warnings"]), "diffusers")
    restored = tool.dequantize(output)
    expected = oracle.round_trip(block, list(block), Recipe())
    assert_same_tensors(read_file(restored / "transformer" / name), expected)
    assert read_config(restored / "transformer") == read_config(root / "transformer")


@pytest.mark.parametrize(
    ("module", "shape", "option", "facts"),
    [
        ("a.o_proj", (192, 320), "--layout=fp8", "transformers row"),
        ("a.o_proj", (32, 128), "--scale=group:32", "vLLM row"),
        ("a.o_proj", (32, 32), "--layout=native", "transformers row"),
        (f"{EXPERTS}.0.down_proj", (128, 128), "--scale=block", "transformers fp8"),
        (f"{EXPERTS}.0.down_proj", (32, 32), "--format=mxfp8", "transformers"),
        (f"{EXPERTS}.0.down_proj", (32, 32), "--format=nvfp4", "transformers --for"),
    ],
)
def test_a_recipe_that_a_loader_misreads_draws_a_warning(tool, module, shape, option, facts):
    result = tool.run(
        "quantize", folder_of(tool, weights(module, shape)), option, "-q", "-o", "out"
    )
    assert_mentions(result.stderr, "warning", *facts.split())
    assert_mentions(" ".join(read_report(tool.cwd / "out")["warnings"]), *facts.split())


@pytest.mark.parametrize(
    "option", ["--scale=row", "--scale=tensor", "--scale=block", "--format=nvfp4"]
)
def test_a_recipe_that_loads_draws_none(tool, option):
    assert read_report(tool.quantize(TINY_LLAMA, option))["warnings"] == []


def test_a_nonfinite_value_in_a_copied_tensor_is_no_error(tool):
    mask = {"h.0.attn.bias": Tensor.of("F32", np.full((1, 1, 2, 2), -np.inf))}
    assert quantized_names(tool.quantize(tool.write(mask | weights("fc")))) == {"fc.weight"}
