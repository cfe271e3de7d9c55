"""Where published checkpoints differ from what `save_pretrained` writes."""

import re
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Settings = dict[str, Any]

_DEEPSEEK = {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "moe_layer_freq": 1}
_INTERVAL = {"full_attention_interval": 2}

# Keys of the text model's published config that the engines read and transformers does not write.
_KEYS: dict[str, Settings] = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "deepseek_v2": {"scoring_func": "softmax", "moe_layer_freq": 1},
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK,
    "deepseek_v4": {"topk_method": "noaux_tc", "compress_ratios": [128, 4], "num_hash_layers": 1},
    "dots1": _DEEPSEEK,
    "exaone4": {"sliding_window_pattern": "LG"},
    "exaone_moe": {"is_moe_layer": [False, True]},
    "gemma2": {"hidden_act": "gelu_pytorch_tanh"},
    "gemma4": {"global_head_dim": 256},
    "glm4_moe_lite": {"topk_method": "noaux_tc", "first_k_dense_replace": 1},
    "glm4v_moe": {"use_qk_norm": False},
    "glm5_next": _DEEPSEEK
    | {
        "mhc": True,
        "index_kpool_compress": True,
        "mla_use_nope": True,
        "first_k_dense_replace": 1,
        "indexer_rope_interleave": True,
    },
    "glm_moe_dsa": _DEEPSEEK | {"indexer_rope_interleave": True, "rope_interleave": True},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope"},
    "hunyuan_v1_dense": {"use_qk_norm": True},
    "hunyuan_v1_moe": {
        "use_qk_norm": True,
        "moe_intermediate_size": 384,
        "use_mixed_mlp_moe": True,
        "num_shared_expert": 1,
    },
    "kimi_k25": _DEEPSEEK,
    "kimi_linear": {
        "mla_use_nope": True,
        "first_k_dense_replace": 1,
        "moe_layer_freq": 1,
        "moe_router_activation_func": "sigmoid",
        "use_grouped_topk": True,
        "linear_attn_config": {
            "kda_layers": [1],
            "full_attn_layers": [2],
            "head_dim": 128,
            "num_heads": 2,
            "short_conv_kernel_size": 4,
        },
    },
    "lfm2": {"conv_dim": 256, "block_dim": 256, "block_ff_dim": 384},
    "mamba2": {"intermediate_size": 512, "rms_norm": True},
    "minimax_m2": {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "nemotron_h": {"hybrid_override_pattern": "ME*-", "num_hidden_layers": 4, "mamba_n_groups": 1},
    "qwen3_5": _INTERVAL,
    "qwen3_5_moe": _INTERVAL,
    "qwen3_moe": {"num_experts": 4},
    "qwen3_next": _INTERVAL,
    "qwen3_vl_moe": {"norm_topk_prob": True, "num_experts": 4},
}
_ARCHITECTURES = {"phimoe": "PhiMoEForCausalLM", "kimi_k25": "KimiK25ForConditionalGeneration"}

_WRAPPED_TOWER = {r"^vision_tower\.(?!vision_model)": "vision_tower.vision_model."}
_RENAMES: dict[str, dict[str, str]] = {
    "aya_vision": _WRAPPED_TOWER,
    "deepseek_v4": {
        r"^model\.": "",
        "embed_tokens": "embed",
        r"hc_head\.hc_": "hc_head_",
        r"attn\.norm": "attn.kv_norm",
    },
    "gemma3": _WRAPPED_TOWER,
    "kimi_k25": {
        r"model\.blocks": "model.layers",
        r"encoder\.patch_embed": "patch_embed",
        r"^model\.mm_": "mm_",
    },
    "kimi_linear": {r"layers\.0\.block_sparse_moe": "layers.0.mlp"},
    "llava": _WRAPPED_TOWER,
    "llava_next": _WRAPPED_TOWER,
    "olmo_hybrid": {
        "attention_layer_norm": "input_layernorm",
        "feedforward_layer_norm": "post_attention_layernorm",
    },
    "paligemma": _WRAPPED_TOWER,
}
# Published under transformers' in-memory names, with the experts in stacks.
STACKED = ("gemma4", "qwen3_5_moe", "qwen3_vl_moe")


def publish_config(model_type: str, config: Settings) -> None:
    text = config.get("text_config", config)
    text.update(_KEYS.get(model_type, {}))
    if model_type == "gemma4":
        full_attention = text.pop("per_layer_config")["1"]
        text["num_global_key_value_heads"] = full_attention.get("num_key_value_heads")
    if model_type == "qwen2_vl":
        config["vision_config"]["in_chans"] = 3
    if model_type in _ARCHITECTURES:
        config["architectures"] = [_ARCHITECTURES[model_type]]


def publish_tensors(model_type: str, tensors: Tensors) -> Tensors:
    for old, new in _RENAMES.get(model_type, {}).items():
        tensors = {re.sub(old, new, name): t for name, t in tensors.items()}
    if model_type == "qwen3_vl_moe":
        tensors = {name: t.mT if ".experts." in name else t for name, t in tensors.items()}
    return tensors


def _split_stacks(layer: Tensors) -> Tensors:
    """Qwen3.5 stacks the experts of its main layers, but not those of its draft."""
    layer = dict(layer)
    if "mlp.experts.gate_up_proj" in layer:
        gate, up = layer.pop("mlp.experts.gate_up_proj").chunk(2, dim=1)
        stacks = {"gate": gate, "up": up, "down": layer.pop("mlp.experts.down_proj")}
        for part, stack in stacks.items():
            layer |= {f"mlp.experts.{i}.{part}_proj.weight": t for i, t in enumerate(stack)}
    return layer


def add_mtp(config: Settings, tensors: Tensors) -> None:
    """Adds the multi-token-prediction layer, which transformers does not build.

    Only names and shapes matter here: the values are drawn afterwards.
    """
    text = config.get("text_config", config)
    layers, hidden = text["num_hidden_layers"], text["hidden_size"]
    last = re.compile(rf"model\.(?:language_model\.)?layers\.{layers - 1}\.(.*)")
    layer = {found[1]: t for name, t in tensors.items() if (found := last.fullmatch(name))}
    norm = torch.ones(hidden, dtype=torch.bfloat16)
    join = norm.new_zeros(hidden, 2 * hidden)
    if config["model_type"].startswith("qwen"):
        if "text_config" in config:
            text.update(mtp_num_hidden_layers=1, mtp_use_dedicated_embeddings=False)
        tensors |= {f"mtp.layers.0.{name}": t for name, t in _split_stacks(layer).items()}
        tensors["mtp.fc.weight"] = join
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            tensors[f"mtp.{name}.weight"] = norm
        return
    text["num_nextn_predict_layers"] = 1
    layer["eh_proj.weight"] = join
    layer |= {f"{name}.weight": norm for name in ("enorm", "hnorm", "shared_head.norm")}
    if config["model_type"] != "glm_moe_dsa":  # GLM-5 shares the main model's.
        layer["embed_tokens.weight"] = layer["shared_head.head.weight"] = tensors["lm_head.weight"]
    tensors |= {f"model.layers.{layers}.{name}": t for name, t in layer.items()}
