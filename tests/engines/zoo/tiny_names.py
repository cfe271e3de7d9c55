"""Saves a model under the tensor names of published checkpoints."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange

# Where save_pretrained's idea of the original names is not what was published.
RESPELLED = {
    "kimi_linear": {r"layers\.0\.block_sparse_moe": "layers.0.mlp"},
    "shieldgemma2": {r"^model\.model\.": "model."},
    "deepseek_v4": {
        r"^model\.": "",
        r"^embed_tokens": "embed",
        r"^hc_head\.hc_": "hc_head_",
        r"\.attn\.norm\.": ".attn.kv_norm.",
    },
}
# Undoing the conversions of both a model and its part repeats a prefix.
REPEATED = {
    r"^(language_model\.model\.)model\.": r"\1",
    r"\b((text|vision|tracker)_model\.)\1": r"\1",
}
PUBLISHED_REPEATED = ("deepseek_vl", "deepseek_vl_hybrid")
# These were published with the inputs of each expert along the rows.
TRANSPOSED_EXPERTS = ("qwen3_vl_moe",)


def is_published(conversion: Any) -> bool:
    """save_pretrained drops every change of prefix, but CLIP-like towers do have theirs."""
    if not isinstance(conversion, PrefixChange):
        return True
    return conversion.prefix_to_remove in ("vision_model", "text_model")


def respell(file: Path, model_type: str) -> None:
    rules = {} if model_type in PUBLISHED_REPEATED else REPEATED | RESPELLED.get(model_type, {})
    tensors = {}
    for name, tensor in load_file(file).items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        transposed = model_type in TRANSPOSED_EXPERTS and ".experts." in name
        tensors[name] = (tensor.transpose(1, 2) if transposed else tensor).contiguous().clone()
    save_file(tensors, file, {"format": "pt"})


def save_as_published(model: Any, folder: Path, *, stacked: bool) -> None:
    conversions = get_model_conversion_mapping(model, add_legacy=False)
    model._weight_conversions = [entry for entry in conversions if is_published(entry)]
    model.save_pretrained(folder, save_original_format=not stacked)
    if model.config.model_type == "qwen2_5_omni":
        torch.save({}, folder / "spk_dict.pt")  # Its from_pretrained insists on a file of voices.
    if not stacked:
        respell(folder / "model.safetensors", model.config.model_type)
