"""Shrinks the default config of a model type, by the names of its settings."""

import copy
import inspect
import re
from typing import Any

import transformers

from tests.engines.zoo.tiny_overrides import OVERRIDES, Settings

VOCABULARY = 512
LAYER_COUNTS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
# The first pattern that matches an integer setting gives its value.
SIZES = {
    r"n_group|topk_group|n_groups|mamba_n_groups|o_groups|num_expert_group": 1,
    r"first_k_dense_replace|num_dense_layers|num_sparse_\w+_layers": 1,
    r"num_kv_shared_layers": 0,
    r"num_feat_extract_layers|\w*_postnet_layers": None,
    r"(\w+_)?layers|n_layer|depth|resampler_depth|num_layers_per_stack|num_self_attends\w+": 2,
    r"(\w+_)?heads|n_head|num_query_groups": 2,
    r"num_experts_per_tok(en)?|moe_k|moe_top_?k|top_k_experts": 2,
    r"num_experts|num_local_experts|n_routed_experts|moe_num_experts|zero_expert_num": 4,
    r"qk_head_dim|index_head_dim": 128,
    r"(\w+_)?head_dim|d_kv|d_head|dim_head|kv_channels|mamba_d_head|mamba_d_state": 64,
    r"(\w*moe|\w*expert|shared)_(intermediate|ffn_hidden)_size|share_expert_dim": 128,
    r"(\w+_)?(intermediate_(size|dim)|ffn_dim|ffn_hidden_size|mlp_dim|linear_units)": 256,
    r"d_ff|dff|dim_ff|d_inner|n_inner|intermediate_size_mlp|mamba_d_ssm": 256,
    r"\w*dim_feedforward|\w*feed_?forward_(dim|size|hidden_size)": 256,
    r"(\w+_)?(hidden_size|hidden_dim|embed_dim|embedding_size|lora_rank|projection_dim)": 128,
    r"d_model|n_embd|dim|emb_dim|embedding_dim|word_embed_proj_dim|lru_width|laurel_rank": 128,
    r"projection_size|project_dim|projector_\w+put_dim|hidden_size_\w+|pooler_output_size": 128,
    r"vision_output_dim|output_proj_dims|conv_dim|conv_channels|d_latents|vit_dim": 128,
    r"codevector_dim|proj_codevector_dim|upsample_initial_channel|text_encoder_width": 128,
    r"upsample_groups|condition_dim|audio_prompt_dim|codebook_size|num_embeddings": 128,
    r"ext_pw_out_channel|depthwise_separable_out_channel|mm_embed_dim": 128,
    r"base_channels|nemo_conv_channels": 32,
    r"num_filters|num_queries|canvas_length": 4,
    r"(mamba_)?chunk_size|index_topk": 16,
}
WIDTHS = (
    "hidden_sizes",
    "neck_hidden_sizes",
    "conv_dim",
    "tdnn_dim",
    "encoder_in_channels",
    "decoder_in_channels",
    "stage_out_channels",
)
TOKEN = re.compile(r"(\w+_)?token(_ids?|_index)|im_\w+_id|image_patch_id|\w+_(bos|eos)_id")


def size_for(key: str, value: int) -> int:
    if "vocab_size" in key:
        return min(value, VOCABULARY)
    size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
    if size is None or value <= 0:
        return value
    return min(size, value) if size <= 4 and not key.endswith("heads") else size


def one_layer_of_each_kind(settings: Settings) -> Settings:
    """Cuts the lists that have an entry per layer, such as layer_types, down to what differs."""
    key = next((key for key in LAYER_COUNTS if type(settings.get(key)) is int), None)
    if key is None or settings[key] <= 4:
        return {}
    lists = {
        name: value
        for name, value in settings.items()
        if isinstance(value, (list, tuple)) and len(value) == settings[key]
    }
    if not lists:
        return {}
    kinds = [repr(kind) for kind in zip(*lists.values(), strict=True)]
    kept = sorted({kinds.index(kind) for kind in kinds})[:4]
    if len(kept) == 1:
        kept = [0, 1]
    return {key: len(kept)} | {name: [value[i] for i in kept] for name, value in lists.items()}


def shrunk_value(key: str, value: Any, tokens: dict[int, int]) -> Any:
    if TOKEN.fullmatch(key) and isinstance(value, list):
        return [shrunk_value(key, token, tokens) for token in value]
    if type(value) is int:
        if not TOKEN.fullmatch(key):
            return size_for(key, value)
        return tokens.setdefault(value, 400 + len(tokens)) if value >= VOCABULARY else value
    if isinstance(value, (list, tuple)) and all(type(entry) is int for entry in value):
        if key in ("depths", "stage_num_blocks", "blocks_per_stage", "num_block_repeats"):
            return [1] * len(value)
        if key in WIDTHS:
            return [128] * len(value)
        if key in ("num_heads", "num_attention_heads") or key.endswith("heads_per_layer"):
            return [2] * len(value)
        if key.endswith("_indexes"):
            return value[:1] and [1]
    return value


def class_defaults(config_class: Any) -> Settings:
    """Settings that equal these are left out, so that they are derived from the new sizes."""
    try:
        return dict(vars(config_class()))
    except Exception:
        return {}  # It cannot be made without its parts.


def related_sizes(defaults: Settings) -> Settings:
    """Sizes whose meaning depends on the other settings."""
    sizes: Settings = {}
    if "qk_rope_head_dim" in defaults:
        sizes["head_dim"] = ...
    elif defaults.get("head_dim", 0) is None:
        sizes["head_dim"] = 64
    if defaults.get("num_key_value_heads", 0) is None:
        sizes["num_key_value_heads"] = 2
    if "depths" in defaults:
        if defaults.get("window_size") == 7 and "embed_dim" in defaults:
            sizes |= {"window_size": 2, "image_size": 64}
        if type(defaults.get("embed_dim")) is int:
            sizes["embed_dim"] = 32  # It doubles at each stage.
    elif type(defaults.get("image_size")) is type(defaults.get("patch_size")) is int:
        sizes["image_size"] = min(4 * defaults["patch_size"], defaults["image_size"])
    return sizes


def backbone_stages(config: Any) -> Settings:
    """A backbone must give as many feature maps as before. It keeps which in a private field."""
    indices = list(getattr(config, "_out_indices", None) or ())
    if hasattr(config, "num_hidden_layers") and not hasattr(config, "depths"):
        count = len(indices)
        layers = {"num_hidden_layers": count, "out_indices": list(range(1, count + 1))}
        return layers if count > 1 else {}
    return {"out_indices": indices} if indices else {}


def shrink(config: Any, changes: dict[str, Settings], tokens: dict[int, int]) -> Any:
    """`changes` are by model type. `tokens` keeps the ids of a config and its parts in step."""
    accepted = set(inspect.signature(type(config).__init__).parameters)
    accepted |= {stored for key, stored in config.attribute_map.items() if key in accepted}
    defaults = {key: value for key, value in vars(config).items() if key in accepted}
    settings: Settings = {}
    for key, value in (defaults | one_layer_of_each_kind(defaults)).items():
        if isinstance(value, transformers.PreTrainedConfig):
            settings[key] = shrink(value, changes, tokens)
        elif key in LAYER_COUNTS and value != defaults[key]:
            settings[key] = value
        elif (small := shrunk_value(key, value, tokens)) != defaults[key]:
            settings[key] = small
    settings |= related_sizes(defaults)
    fresh = class_defaults(type(config))
    for key, value in defaults.items():
        if key not in settings and key[0] != "_" and fresh.get(key) != value:
            settings[key] = value
    settings |= backbone_stages(config)
    kind = config.model_type or type(config).__name__
    settings |= copy.deepcopy(OVERRIDES.get(kind, {}) | changes.get(kind, {}))
    return type(config)(**{key: value for key, value in settings.items() if value is not ...})
