"""Tiny models of diffusers, each with the inputs of one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Case:
    model_class: str
    config: Mapping[str, Any]
    inputs: Mapping[str, Any]


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).bfloat16()


HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2}
TEXT = {"encoder_hidden_states": noise(1, 3, 32), "timestep": torch.tensor([1])}
IMAGE = TEXT | {"hidden_states": noise(1, 4, 8, 8)}
SAMPLE = TEXT | {"sample": noise(1, 4, 8, 8)}
VIDEO = TEXT | {"hidden_states": noise(1, 4, 1, 8, 8)}
TOKENS = TEXT | {"hidden_states": noise(1, 4, 16)}
POSITIONS = {"img_ids": torch.arange(12.0).view(4, 3), "txt_ids": torch.zeros(3, 3)}
POOLED = {"pooled_projections": noise(1, 32)}
MASK = {"encoder_attention_mask": torch.ones(1, 3, dtype=torch.bool)}
JOINT = HEADS | {"in_channels": 16, "joint_attention_dim": 32, "axes_dims_rope": (4, 6, 6)}
LATENTS = HEADS | {"in_channels": 4, "out_channels": 4}
UNET = {
    "block_out_channels": (32, 64),
    "layers_per_block": 1,
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
    "cross_attention_dim": 32,
}

CASES = {
    "flux": Case(
        "FluxTransformer2DModel",
        JOINT | {"num_single_layers": 2, "pooled_projection_dim": 32, "guidance_embeds": True},
        TOKENS | POSITIONS | POOLED | {"guidance": torch.ones(1)},
    ),
    "flux2": Case(
        "Flux2Transformer2DModel",
        JOINT | {"num_single_layers": 2, "axes_dims_rope": (4, 4, 4, 4)},
        TOKENS
        | {"img_ids": torch.zeros(4, 4), "txt_ids": torch.zeros(3, 4), "guidance": torch.ones(1)},
    ),
    "chroma": Case(
        "ChromaTransformer2DModel",
        JOINT | {"num_single_layers": 2, "approximator_hidden_dim": 32, "approximator_layers": 1},
        TOKENS | POSITIONS,
    ),
    "qwen_image": Case(
        "QwenImageTransformer2DModel",
        JOINT | {"out_channels": 4},
        TOKENS | {"img_shapes": [(1, 2, 2)], "encoder_hidden_states_mask": torch.ones(1, 3)},
    ),
    "sd3": Case(
        "SD3Transformer2DModel",
        LATENTS
        | {"sample_size": 8, "joint_attention_dim": 32, "caption_projection_dim": 32}
        | {"pooled_projection_dim": 32, "pos_embed_max_size": 8}
        | {"dual_attention_layers": (0,), "qk_norm": "rms_norm"},
        IMAGE | POOLED,
    ),
    "sd15": Case("UNet2DConditionModel", UNET, SAMPLE),
    "sdxl": Case(
        "UNet2DConditionModel",
        UNET
        | {"use_linear_projection": True, "transformer_layers_per_block": (1, 2)}
        | {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
        | {"projection_class_embeddings_input_dim": 80},
        SAMPLE | {"added_cond_kwargs": {"text_embeds": noise(1, 32), "time_ids": noise(1, 6)}},
    ),
    "wan": Case("WanTransformer3DModel", LATENTS | {"text_dim": 32, "ffn_dim": 64}, VIDEO),
    "hunyuan_video": Case(
        "HunyuanVideoTransformer3DModel",
        LATENTS
        | {"num_single_layers": 1, "num_refiner_layers": 1, "text_embed_dim": 32}
        | {"pooled_projection_dim": 32, "rope_axes_dim": (4, 6, 6)},
        VIDEO | POOLED | MASK | {"guidance": noise(1)},
    ),
    "ltx_video": Case(
        "LTXVideoTransformer3DModel",
        HEADS
        | {"in_channels": 16, "out_channels": 16, "cross_attention_dim": 32}
        | {"caption_channels": 32},
        TOKENS | MASK | {"num_frames": 1, "height": 2, "width": 2},
    ),
    "cogvideox": Case(
        "CogVideoXTransformer3DModel",
        LATENTS
        | {"time_embed_dim": 32, "text_embed_dim": 32, "max_text_seq_length": 3}
        | {"sample_width": 8, "sample_height": 8, "sample_frames": 1},
        TEXT | {"hidden_states": noise(1, 1, 4, 8, 8)},
    ),
    "mochi": Case(
        "MochiTransformer3DModel",
        LATENTS | {"pooled_projection_dim": 32, "text_embed_dim": 32, "time_embed_dim": 32},
        VIDEO | MASK,
    ),
    "pixart": Case(
        "PixArtTransformer2DModel",
        LATENTS | {"sample_size": 8, "cross_attention_dim": 32, "caption_channels": 32},
        IMAGE,
    ),
    "sana": Case(
        "SanaTransformer2DModel",
        LATENTS
        | {"num_cross_attention_heads": 2, "cross_attention_head_dim": 16}
        | {"cross_attention_dim": 32, "caption_channels": 32, "sample_size": 8},
        IMAGE,
    ),
    "auraflow": Case(
        "AuraFlowTransformer2DModel",
        {"num_attention_heads": 2, "attention_head_dim": 16, "sample_size": 8}
        | {"num_mmdit_layers": 1, "num_single_dit_layers": 1, "pos_embed_max_size": 16}
        | {"joint_attention_dim": 32, "caption_projection_dim": 32},
        IMAGE,
    ),
    "lumina2": Case(
        "Lumina2Transformer2DModel",
        {"in_channels": 4, "hidden_size": 32, "num_layers": 2, "num_refiner_layers": 1}
        | {"num_attention_heads": 2, "num_kv_heads": 1, "multiple_of": 16}
        | {"axes_dim_rope": (4, 6, 6), "cap_feat_dim": 32},
        IMAGE | MASK,
    ),
    "z_image": Case(
        "ZImageTransformer2DModel",
        {"in_channels": 4, "dim": 48, "n_layers": 2, "n_refiner_layers": 1, "n_heads": 3}
        | {"n_kv_heads": 3, "cap_feat_dim": 32, "axes_dims": [4, 6, 6]},
        {"x": [noise(4, 1, 8, 8)], "t": torch.tensor([0.5]), "cap_feats": [noise(3, 32)]},
    ),
}
