"""The smallest models that ComfyUI still recognizes, each with the inputs of one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tests.engines.diffusion.diffusers_zoo import noise


@dataclass(frozen=True)
class Case:
    model_class: str  # below comfy.ldm
    config: Mapping[str, Any]
    inputs: Mapping[str, Any]
    wrapper: str = ""
    diffusers_class: str = ""  # if that has the same names


IMAGE = {"x": noise(1, 16, 8, 8), "c_crossattn": noise(1, 4, 4096)}
VIDEO = IMAGE | {"x": noise(1, 16, 1, 8, 8)}
GUIDED = {"y": noise(1, 768), "guidance": torch.ones(1)}
STREAMS = {
    **{"in_channels": 16, "out_channels": 16, "vec_in_dim": 768, "context_in_dim": 4096},
    **{"hidden_size": 128, "num_heads": 1, "mlp_ratio": 4.0, "axes_dim": [16, 56, 56]},
    **{"depth": 2, "depth_single_blocks": 2, "theta": 10000},
    **{"qkv_bias": True, "guidance_embed": True},
}
FLUX = STREAMS | {"patch_size": 2, "txt_ids_dims": []}
UNET = {
    **{"image_size": 32, "in_channels": 4, "out_channels": 4, "model_channels": 320},
    **{"num_res_blocks": [1], "channel_mult": [1], "use_spatial_transformer": True},
    **{"transformer_depth": [2], "transformer_depth_middle": 1, "transformer_depth_output": [1, 1]},
    **{"legacy": False, "use_temporal_attention": False, "use_temporal_resblock": False},
}

CASES = {
    "flux": Case("flux.model.Flux", FLUX, IMAGE | GUIDED),
    "flux2": Case(
        "flux.model.Flux",
        FLUX
        | {"in_channels": 128, "out_channels": 128, "vec_in_dim": None, "patch_size": 1}
        | {"axes_dim": [32] * 4, "mlp_ratio": 3.0, "global_modulation": True}
        | {"mlp_silu_act": True, "qkv_bias": False, "ops_bias": False},
        IMAGE | {"x": noise(1, 128, 4, 4), "guidance": torch.ones(1)},
    ),
    "hunyuan_video": Case(
        "hunyuan_video.model.HunyuanVideo",
        STREAMS
        | {"patch_size": [1, 2, 2], "byt5": False, "meanflow": False, "meanflow_sum": False}
        | {"use_cond_type_embedding": False, "vision_in_dim": None},
        VIDEO | GUIDED,
        wrapper="model.model.",
    ),
    "wan": Case(
        "wan.model.WanModel", {"dim": 128, "ffn_dim": 256, "num_heads": 1, "num_layers": 2}, VIDEO
    ),
    "ltx_video": Case(
        "lightricks.model.LTXVModel",
        {"attention_head_dim": 8, "cross_attention_dim": 256, "num_layers": 2},
        IMAGE | {"x": noise(1, 128, 1, 2, 2), "attention_mask": None},
        wrapper="model.diffusion_model.",
    ),
    "sd3": Case(
        "modules.diffusionmodules.mmdit.OpenAISignatureMMDITWrapper",
        {"in_channels": 16, "depth": 2, "adm_in_channels": 64, "input_size": None}
        | {"num_patches": 256, "pos_embed_max_size": 16}
        | {
            "context_embedder_config": {
                "target": "torch.nn.Linear",
                "params": {"in_features": 4096, "out_features": 128},
            }
        },
        IMAGE | {"y": noise(1, 64)},
        wrapper="model.diffusion_model.",
    ),
    "sd15": Case(
        "modules.diffusionmodules.openaimodel.UNetModel",
        UNET | {"context_dim": 768, "num_heads": 8},
        {"x": noise(1, 4, 8, 8), "c_crossattn": noise(1, 4, 768)},
        wrapper="model.diffusion_model.",
    ),
    "sd2": Case(
        "modules.diffusionmodules.openaimodel.UNetModel",
        UNET | {"context_dim": 1024, "num_head_channels": 64, "use_linear_in_transformer": True},
        {"x": noise(1, 4, 8, 8), "c_crossattn": noise(1, 4, 1024)},
    ),
    # ComfyUI fixes the width of this one, so it takes minutes.
    "qwen_image": Case(
        "qwen_image.model.QwenImageTransformer2DModel",
        {"num_layers": 2},
        {"x": noise(1, 16, 1, 4, 4), "c_crossattn": noise(1, 4, 3584)},
        diffusers_class="QwenImageTransformer2DModel",
    ),
}
