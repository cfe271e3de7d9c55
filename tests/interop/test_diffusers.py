"""A tiny Flux pipeline that diffusers saves: a folder of components, each with its own config."""

import diffusers
import pytest
import torch
import transformers

from tests.interop.architectures import T5
from tests.interop.checkpoints import read_weights, relative_error
from tests.interop.loading import changed_weights, warnings_about
from tests.interop.recipes import FP8_ERROR
from tests.support.model_folder import fingerprint

ABSENT = dict.fromkeys(("text_encoder", "tokenizer", "tokenizer_2"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=32,
        num_attention_heads=4,
        joint_attention_dim=128,
        pooled_projection_dim=64,
        axes_dims_rope=(8, 12, 12),
    )
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(32,), shift_factor=0.0),
        text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(**T5, vocab_size=256)),
        transformer=transformer,
        **ABSENT,
    )
    folder = tmp_path_factory.mktemp("flux")
    pipeline.save_pretrained(folder, max_shard_size="2MB")
    return folder


@pytest.fixture(scope="module")
def quantized(module_tool, source):
    return module_tool.quantize(source)


def encode_prompt(folder):
    encoder, found = transformers.T5EncoderModel.from_pretrained(
        folder / "text_encoder_2", output_loading_info=True
    )
    assert not any(found.values())
    with torch.no_grad():
        return encoder(torch.arange(8)[None]).last_hidden_state


def draw(folder):
    return diffusers.FluxPipeline.from_pretrained(folder, **ABSENT)(
        prompt_embeds=encode_prompt(folder),
        pooled_prompt_embeds=torch.ones(1, 64),
        height=8,
        width=8,
        num_inference_steps=2,
        generator=torch.Generator().manual_seed(0),
        output_type="pt",
    ).images


def test_dequantized_pipeline_draws_nearly_the_same_picture(tool, source, quantized):
    restored = tool.dequantize(quantized)
    assert 0 < relative_error(draw(restored), draw(source)) < 0.02
    weights = (read_weights(folder / "transformer") for folder in (restored, source))
    changed = changed_weights(*weights, FP8_ERROR)
    assert "transformer_blocks.0.attn.to_q.weight" in changed
    assert "single_transformer_blocks.0.proj_out.weight" in changed
    assert all("transformer_blocks." in name for name in changed)


def test_other_components_are_copied(source, quantized):
    for component in "vae", "scheduler":
        assert fingerprint(quantized / component) == fingerprint(source / component)
    assert (quantized / "model_index.json").read_text() == (source / "model_index.json").read_text()


def test_quantized_text_encoder_loads(source, quantized):
    assert 0 < relative_error(encode_prompt(quantized), encode_prompt(source)) < 0.1


@pytest.mark.parametrize("layout", ["compressed-tensors", "fp8", "comfyui", "native"])
def test_diffusers_refuses_what_it_would_misread(tool, source, layout):
    """With no quantization_config it would cast the codes and leave the scales unused."""
    output = tool.quantize(source, "--layout", layout)
    assert warnings_about("diffusers", output)
    with pytest.raises(ValueError, match=r"Unknown quantization type|no `quant_method`"):
        diffusers.FluxTransformer2DModel.from_pretrained(output / "transformer")


def test_plain_cast_loads(tool, source):
    tool.run("convert", source / "transformer", "--to", "e4m3", "-o", "cast")
    model = diffusers.FluxTransformer2DModel.from_pretrained(tool.cwd / "cast")
    for name, wide in read_weights(source / "transformer").items():
        assert torch.equal(model.state_dict()[name].float(), wide.to(torch.float8_e4m3fn).float())
