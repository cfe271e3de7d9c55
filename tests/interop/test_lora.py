"""--lora and --shard-size, against PEFT, diffusers and transformers."""

import diffusers
import peft
import pytest
import torch
import transformers
from diffusers.loaders import StableDiffusionLoraLoaderMixin
from diffusers.loaders.single_file_utils import convert_open_clip_checkpoint

from tests.interop.checkpoints import read_weights, write_weights

TOKENS = torch.arange(24).reshape(2, 12)
ALL_LINEAR = {"target_modules": "all-linear"}
ENDS = ["embed_tokens", "lm_head"]
SETTINGS = {
    "plain": ALL_LINEAR,
    "rslora": ALL_LINEAR | {"use_rslora": True},
    "patterns": ALL_LINEAR
    | {
        "rank_pattern": {r"layers\.1\..*_proj": 2, "q_proj": 7, "proj": 9},
        "alpha_pattern": {"^model.layers.0.mlp.up_proj": 1.5, "k_proj|v_proj": 40},
    },
    "saved modules": {"target_modules": ["v_proj"], "modules_to_save": ["norm", *ENDS]},
    "saved head": {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]},
    "biases": ALL_LINEAR | {"bias": "all"},
    "saved biases": {"target_modules": ["v_proj"], "bias": "all", "modules_to_save": ["o_proj"]},
    "both ends": {"target_modules": ENDS},
    "embedding": {"target_modules": ["embed_tokens"]},
    "head": {"target_modules": ["lm_head"]},
    "tied factors": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "tied modules": ALL_LINEAR | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def train(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def adapted(folder, config, **settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder / "base")
    model = train(peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings)))
    model.save_pretrained(folder / "adapter")
    return model


def llama(is_tied):
    return transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        attention_bias=True,
        tie_word_embeddings=is_tied,
    )


def merge_and_compare_logits(tool, model):
    output = tool.convert(tool.cwd / "base", "--lora", tool.cwd / "adapter", "--shard-size=40K")
    merged, info = transformers.AutoModelForCausalLM.from_pretrained(
        output, output_loading_info=True
    )
    assert not any(info.values())
    torch.testing.assert_close(merged(TOKENS).logits, model(TOKENS).logits, atol=2e-5, rtol=0)
    return read_weights(output)


def assert_same_sums(found, expected):
    torch.testing.assert_close(found, dict(expected), atol=3e-7, rtol=0)


@pytest.mark.parametrize("name", [name for name in SETTINGS if "tied" not in name])
def test_the_weights_are_those_of_pefts_merge(tool, name):
    model = adapted(tool.cwd, llama(is_tied=False), **SETTINGS[name])
    assert_same_sums(merge_and_compare_logits(tool, model), model.merge_and_unload().state_dict())


@pytest.mark.parametrize("name", SETTINGS)
def test_a_tied_model_computes_what_it_did_unmerged(tool, name):
    merge_and_compare_logits(tool, adapted(tool.cwd, llama(is_tied=True), **SETTINGS[name]))


@pytest.mark.parametrize("targets", [["c_attn", "c_proj", "c_fc"], ["c_proj", "lm_head"], ["wte"]])
def test_conv1d_layers_are_transposed(tool, targets):
    config = transformers.GPT2Config(vocab_size=96, n_embd=32, n_layer=2, n_head=4, n_positions=16)
    merge_and_compare_logits(tool, adapted(tool.cwd, config, target_modules=targets))


def test_dora_is_refused(tool):
    adapted(tool.cwd, llama(is_tied=False), use_dora=True, **ALL_LINEAR)
    assert "use_dora" in tool.refuse("convert", "base", "--lora", "adapter", "-o", "out")


@pytest.fixture
def unet(tool):
    torch.manual_seed(0)
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    model.save_pretrained(tool.cwd / "unet")
    return model


def assert_fused_alike(tool, unet, adapter):
    output = tool.convert(tool.cwd / "unet", f"--lora={adapter}:0.75", "--shard-size=100K")
    unet.fuse_lora(lora_scale=0.75)
    unet.unload_lora()
    assert_same_sums(dict(type(unet).from_pretrained(output).state_dict()), unet.state_dict())


def test_kohya_as_diffusers_fuses_it(tool, unet):
    tensors = {}
    for name, module in unet.named_modules():
        if name.endswith(("to_q", "to_out.0", "proj_in", "ff.net.2", "conv1")):
            stem, shape = "lora_unet_" + name.replace(".", "_"), module.weight.shape
            tensors[f"{stem}.lora_down.weight"] = 0.1 * torch.randn(3, *shape[1:])
            tensors[f"{stem}.lora_up.weight"] = 0.1 * torch.randn(
                shape[0], 3, *[1] * len(shape[2:])
            )
            tensors[f"{stem}.alpha"] = torch.tensor(2)
    adapter = write_weights(tool.cwd / "style.safetensors", tensors)
    state, alphas = StableDiffusionLoraLoaderMixin.lora_state_dict(tensors)
    StableDiffusionLoraLoaderMixin.load_lora_into_unet(state, alphas, unet)
    assert_fused_alike(tool, unet, adapter)


def test_sdxls_second_encoder_changes_where_diffusers_reads_each_layer(tool):
    torch.manual_seed(0)
    prefix, width = "conditioner.embedders.1.model.", 40
    rows = {
        "attn.in_proj_weight": 3 * width,
        "attn.out_proj.weight": width,
        "mlp.c_fc.weight": width,
        "mlp.c_proj.weight": width,
    }
    base = {f"{prefix}text_projection": torch.randn(width, width)} | {
        f"{prefix}transformer.resblocks.{block}.{name}": 0.1 * torch.randn(count, width)
        for block in (1, 11)
        for name, count in rows.items()
    }
    expected, tensors = convert_open_clip_checkpoint(None, base, prefix), {}
    for name in list(expected):
        if ".layers." in name and "11.self_attn.k_proj" not in name:
            stem = "lora_te2_" + name.removesuffix(".weight").replace(".", "_")
            up = tensors[f"{stem}.lora_up.weight"] = 0.1 * torch.randn(width, 3)
            down = tensors[f"{stem}.lora_down.weight"] = 0.1 * torch.randn(3, width)
            expected[name] = expected[name] + up @ down
    assert len(tensors) == 2 * 11
    adapter = write_weights(tool.cwd / "style.safetensors", tensors)
    output = tool.convert(write_weights(tool.cwd / "sdxl.safetensors", base), "--lora", adapter)
    assert_same_sums(convert_open_clip_checkpoint(None, read_weights(output), prefix), expected)


@pytest.mark.parametrize("by_pipeline", [False, True])
def test_diffusers_own_file_has_its_scale_in_the_metadata(tool, unet, by_pipeline):
    config = peft.LoraConfig(
        r=4, lora_alpha=10, target_modules=["to_q", "to_v", "conv2"], alpha_pattern={"to_v": 3}
    )
    unet.add_adapter(config)
    train(unet)
    if by_pipeline:
        layers = peft.get_peft_model_state_dict(unet)
        StableDiffusionLoraLoaderMixin.save_lora_weights(
            tool.cwd / "adapter", layers, unet_lora_adapter_metadata=config.to_dict()
        )
    else:
        unet.save_lora_adapter(tool.cwd / "adapter")
    assert_fused_alike(tool, unet, tool.cwd / "adapter")
