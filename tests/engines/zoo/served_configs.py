"""The tiny configuration of each architecture that people serve."""

from typing import Any

import transformers

Settings = dict[str, Any]

# Each applies to every configuration that has the key.
TEXT_SIZES: Settings = {
    "vocab_size": 512,
    "vocab_size_per_layer_input": 512,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "hidden_size_per_layer_input": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "intermediate_size": 384,
    "intermediate_size_mlp": 384,
    "moe_intermediate_size": 128,
    "moe_shared_expert_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
    "shared_intermediate_size": 128,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "moe_num_experts": 4,
    "moe_k": 2,
    "num_experts_per_tok": 2,
    "num_experts_per_token": 2,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "num_dense_layers": 1,
    "num_kv_shared_layers": 0,
    "num_nextn_predict_layers": 0,
    "q_lora_rank": 128,
    "kv_lora_rank": 512,  # The only rank that the engines' MLA kernels take.
    "index_n_heads": 2,
    "linear_num_heads": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "mamba_n_heads": 8,
    "mamba_num_heads": 8,
    "mamba_n_groups": 1,
    "n_groups": 1,
}
TOWER_SIZES: Settings = {
    "num_hidden_layers": 1,
    "depth": 1,
    "hidden_size": 128,
    "embed_dim": 128,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_heads": 2,
    "num_key_value_heads": 2,
    "out_hidden_size": 256,
    "deepstack_visual_indexes": [0],
    "fullatt_block_indexes": [0],
    "num_position_embeddings": 64,
    "position_embedding_size": 64,
}


def _mrope(section: list[int], **more: Any) -> Settings:
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": section}
    return {"rope_parameters": rope | more}


_SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
_CONV = {"layer_types": ["conv", "full_attention"]}
_MAMBA = {"mamba_d_state": 128}
# With the usual 128, a stack of gate and up would be square and hide a wrong transposition.
_OBLONG = {"moe_intermediate_size": 384}
_QWEN3_VL = _mrope([24, 20, 20], mrope_interleaved=True)
_QWEN3_5 = _LINEAR | _mrope([6, 5, 5], mrope_interleaved=True, partial_rotary_factor=0.25)
_GLM4V = _mrope([8, 12, 12], partial_rotary_factor=0.5)
_GEMMA4 = _SLIDING | {"global_head_dim": 256, "num_experts": None, "moe_intermediate_size": None}
_GEMMA4_MOE = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
_RAGGED = {"hidden_size": 192, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 64}

# What the text model of a case needs beyond TEXT_SIZES. A variant adds to its type's entry.
TEXT: dict[str, Settings] = {
    "afmoe": _SLIDING | {"global_attn_every_n_layers": 2},
    "apertus": {"max_position_embeddings": 65536},
    "arcee": {},
    "aya_vision": _SLIDING,
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "cohere": {},
    "cohere2": _SLIDING,
    "cohere2_moe": _SLIDING | {"num_shared_experts": 1},
    "deepseek_v2": {"q_lora_rank": None},
    "deepseek_v3": {},
    "deepseek_v3+mtp": {},
    "deepseek_v32": {},
    "deepseek_v32+mtp": {},
    "deepseek_v4": {
        "head_dim": 512,
        "o_groups": 2,
        "o_lora_rank": 128,
        "layer_types": ["heavily_compressed_attention", "compressed_sparse_attention"],
        "mlp_layer_types": ["hash_moe", "moe"],
    },
    "dots1": {"n_shared_experts": 1},
    "ernie4_5": {},
    "ernie4_5_moe": {"moe_layer_end_index": 1},
    "exaone4": _SLIDING | {"sliding_window_pattern": 2},
    "exaone_moe": _SLIDING | {"sliding_window_pattern": 2},
    "falcon": {"new_decoder_architecture": True, "num_kv_heads": 2},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 512, "mamba_d_head": 64},
    "falcon_mamba": {"intermediate_size": 512},
    "gemma": {},
    "gemma2": {},
    "gemma3": _SLIDING,
    "gemma3_text": _SLIDING,
    "gemma3n_text": _SLIDING | {"laurel_rank": 128, "activation_sparsity_pattern": [0.95, 0.0]},
    "gemma4": _GEMMA4,
    "gemma4+audio": {},
    "gemma4+moe": _GEMMA4_MOE | _OBLONG,
    "glm": {},
    "glm4": {},
    "glm4_moe": {"head_dim": 128},
    "glm4_moe+mtp": {},
    "glm4_moe_lite": {},
    "glm4v": _GLM4V,
    "glm4v_moe": _GLM4V | {"head_dim": 128},
    "glm5_next": {
        "layer_types": ["linear_attention", "indexed_attention"],
        "mlp_layer_types": ["dense", "sparse"],
    },
    "glm_moe_dsa": {},
    "glm_moe_dsa+mtp": {},
    "gpt2": {"n_embd": 256, "n_head": 2, "n_layer": 2},
    "gpt_bigcode": {"n_embd": 256, "n_head": 2, "n_layer": 2},
    "gpt_neox": {},
    "gpt_oss": {"head_dim": 64, "max_position_embeddings": 131072},
    "granite": {},
    "granitemoe": {},
    "granitemoehybrid": _MAMBA | _LINEAR,
    "granitemoehybrid+dense": {"num_local_experts": 0, "num_experts_per_tok": 0},
    "granitemoeshared": {},
    "hunyuan_v1_dense": {},
    "hunyuan_v1_moe": {"moe_topk": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_k25": {},
    "kimi_linear": _LINEAR | {"q_lora_rank": None, "mlp_layer_types": ["dense", "sparse"]},
    "lfm2": _CONV | {"block_auto_adjust_ff_dim": False},
    "lfm2_moe": _CONV,
    "llama": {},
    "llama+f16": {},
    "llama+ragged": _RAGGED | {"intermediate_size": 336},
    "llama+tied": {"tie_word_embeddings": True, "num_key_value_heads": 1},
    "llama4": {"num_experts_per_tok": 1, "interleave_moe_layer_step": 2},
    "llava": {},
    "llava_next": {},
    "mamba": {"intermediate_size": 512},
    "mamba2": {"num_heads": 8, "head_dim": 64},
    "minimax_m2": {},
    "ministral3": {"max_position_embeddings": 262144},
    "mistral": {},
    "mistral3": {},
    "mistral3+moe": _OBLONG | {"model_type": "mistral4", "max_position_embeddings": 1 << 20},
    "mixtral": {},
    "nemotron": {},
    "nemotron_h": {},
    "olmo": {},
    "olmo2": {},
    "olmo3": _SLIDING,
    "olmo_hybrid": _LINEAR | {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
    "olmoe": {},
    "opt": {"ffn_dim": 384, "word_embed_proj_dim": 256},
    "paligemma": {},
    "phi": {},
    "phi3": {"original_max_position_embeddings": 256},
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    "qwen2": {},
    "qwen2_5_vl": _mrope([16, 24, 24]),
    "qwen2_moe": {},
    "qwen2_vl": _mrope([16, 24, 24]),
    "qwen3": {},
    "qwen3_5": _QWEN3_5,
    "qwen3_5+mtp": {},
    "qwen3_5_moe": _QWEN3_5 | _OBLONG,
    "qwen3_5_moe+mtp": {},
    "qwen3_moe": {"head_dim": 128},
    "qwen3_moe+ragged": {"moe_intermediate_size": 192},
    "qwen3_next": _LINEAR,
    "qwen3_next+mtp": {},
    "qwen3_vl": _QWEN3_VL,
    "qwen3_vl_moe": _QWEN3_VL | _OBLONG,
    "seed_oss": {},
    "smollm3": {},
    "stablelm": {},
    "starcoder2": {},
}

_SIGLIP = {"image_size": 28, "patch_size": 14, "vision_use_head": False}
_CLIP = {"image_size": 28, "patch_size": 14, "num_hidden_layers": 2}
_GLM_TOWER = {"image_size": 56}

# The types with a vision tower, and what it needs beyond TOWER_SIZES.
TOWER: dict[str, Settings] = {
    "aya_vision": _SIGLIP,
    "gemma3": _SIGLIP,
    "gemma4": {"model_type": "gemma4_vision"},
    "glm4v": _GLM_TOWER,
    "glm4v_moe": _GLM_TOWER,
    "glm5_next": _GLM_TOWER | {"projection_intermediate_size": 256},
    "kimi_k25": {"pos_emb_height": 8, "pos_emb_width": 8},
    "llama4": {
        "image_size": 56,
        "intermediate_size": 512,
        "vision_output_dim": 256,
        "projector_input_dim": 256,
        "projector_output_dim": 256,
    },
    "llava": _CLIP,
    "llava_next": _CLIP,
    "mistral3": {"image_size": 56},
    "paligemma": _SIGLIP,
    "qwen2_5_vl": {},
    "qwen2_vl": {"hidden_size": 256},
    "qwen3_5": {},
    "qwen3_5_moe": {},
    "qwen3_vl": {},
    "qwen3_vl_moe": {},
}
_OUTER: dict[str, Settings] = {
    "aya_vision": {"alignment_intermediate_size": 512},
    "gemma3": {"mm_tokens_per_image": 4},
    "gemma4+audio": {
        "audio_config": {
            "num_hidden_layers": 1,
            "hidden_size": 128,
            "num_attention_heads": 2,
            "output_proj_dims": 256,
        }
    },
    "kimi_k25": {"projection_hidden_size": 128, "tie_word_embeddings": False},
    "mistral3": {"tie_word_embeddings": False},
    "paligemma": {"projection_dim": 256, "hidden_size": 256, "vocab_size": 512},
}


def _shrunk(defaults: Settings, sizes: Settings) -> Settings:
    """Only sizes are passed on, so that the class derives its per-layer lists anew."""
    settings = {key: size for key, size in sizes.items() if key in defaults}
    if "kv_lora_rank" in defaults:
        settings.pop("head_dim", None)  # There it is the rotary part's width.
    return settings


def tiny_config(case: str) -> Any:
    model_type = case.partition("+")[0]
    config_class = transformers.CONFIG_MAPPING[model_type]
    defaults = config_class().to_dict()
    text = TEXT[model_type] | TEXT[case]
    if model_type not in TOWER:
        return config_class(**_shrunk(defaults, TEXT_SIZES) | text)

    def part(defaults: Settings, sizes: Settings, settings: Settings) -> Settings:
        if "model_type" in settings:
            defaults = transformers.CONFIG_MAPPING[settings["model_type"]]().to_dict()
        return {"model_type": defaults["model_type"]} | _shrunk(defaults, sizes) | settings

    return config_class(
        text_config=part(defaults["text_config"], TEXT_SIZES, text),
        vision_config=part(defaults["vision_config"], TOWER_SIZES, TOWER[model_type]),
        **_OUTER.get(model_type, {}) | _OUTER.get(case, {}),
    )
