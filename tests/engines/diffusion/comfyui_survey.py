"""What holds in ComfyUI for any model, and which of diffusers' classes it knows by their names."""

import fnmatch
import importlib
from typing import Any

import torch

from tests.engines.catalog import ANY_MODEL, Profile
from tests.engines.diffusion.comfyui_start import CHECKOUT
from tests.engines.diffusion.comfyui_widths import widths_read_in
from tests.engines.diffusion.diffusers_survey import empty_models
from tests.engines.diffusion.engine import pattern_of
from tests.support.tool import Tool

FORMATS = "e4m3", "e5m2", "mxfp8", "nvfp4", "int8"

# ComfyUI builds these without the layers that take scales. The proof "clip" shows what follows.
NEVER_SCALED = {
    # CLIP, in transformers' names and OpenCLIP's, alone or in a checkpoint
    *("*.text_model.encoder.layers.*", "*.transformer.resblocks.*", "*.text_projection"),
    "*.visual_projection",
    # Jina CLIP 2, and the BERT of Hunyuan-DiT
    *("*.encoder.layers.#.mixer.*", "*.model.encoder.layers.#.mlp.fc*", "*.encoder.layer.#.*"),
    # ControlNets, and autoencoders in diffusers' names
    *(".control_model.*", ".encoder.mid_block.*", ".decoder.mid_block.*"),
}

# Layers that betray diffusers' names in a file without a config, and a class that has each.
SIGNS = {
    "*.single_transformer_blocks.#.attn.to_q": "FluxTransformer2DModel",
    "*.single_transformer_blocks.#.attn.to_qkv_mlp_proj": "Flux2Transformer2DModel",
    "*.single_transformer_blocks.#.proj_mlp": "HunyuanVideoTransformer3DModel",
    "*.transformer_blocks.#.norm1.linear": "CogVideoXTransformer3DModel",
    "*.pos_embed.proj": "PixArtTransformer2DModel",
    "*.noise_refiner.#.attention.to_k": "ZImageTransformer2DModel",
    "*.down_blocks.#.attentions.#.transformer_blocks.*": "UNet2DConditionModel",
    "*.blocks.#.ffn.net.#.proj": "WanTransformer3DModel",
    "*.time_embed.emb.timestep_embedder.linear_1": "LTXVideoTransformer3DModel",
}


def knows_names(state: dict[str, Any]) -> bool | None:
    """As they are, since its renaming leaves scales behind. None if empty weights cannot tell."""
    detection = importlib.import_module("comfy.model_detection")
    try:
        if not detection.detect_unet_config(state, ""):
            return False
        config = detection.model_config_from_unet(state, "")
        with torch.device("meta"):
            own = config.get_model(state, "", device="meta").diffusion_model.named_parameters()
    except Exception:
        return None
    # It goes by a few names, and so takes some models for others.
    renamed = config.process_unet_state_dict(dict(state))
    layers, stored = ({pattern_of(name) for name in names} for names in (dict(own), renamed))
    return len(stored & layers) > len(stored - layers)


def survey(tool: Tool) -> list[Profile]:
    general = Profile(ANY_MODEL, "comfyui")
    general.loads = {f"comfyui-{name}": NEVER_SCALED for name in FORMATS}
    general.loads["@diffusers-names"] = set(SIGNS)
    general.loads["@widths"] = widths_read_in((CHECKOUT / "comfy/model_detection.py").read_text())
    profiles = [general]
    for name, model in empty_models():
        state = model.state_dict()
        layers = {pattern_of(key)[1:] for key in state}
        signs = [sign for sign in SIGNS if fnmatch.filter(layers, sign)]
        is_known = knows_names(state)
        assert not (is_known and signs), f"ComfyUI knows {name}, which has {signs}"
        assert all(sign in signs for sign in SIGNS if SIGNS[sign] == name), f"{name} has changed"
        if is_known is False and "Autoencoder" not in name:
            profiles.append(Profile(name, "comfyui", fails={"@names": "wrong"}))
    return profiles
