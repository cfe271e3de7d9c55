"""Tiny random models of the architectures that people serve, spelled as published ones are."""

import json
import zlib
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.models.auto import modeling_auto

from .served_configs import TEXT, TOWER, tiny_config
from .served_published import STACKED, add_mtp, publish_config, publish_tensors

# A model type, or TYPE+VARIANT.
CASES: tuple[str, ...] = tuple(TEXT)


def _drawn(name: str, like: Tensor) -> Tensor:
    """Values that differ between any two tensors, so that one loaded for another shows."""
    if not like.is_floating_point():
        return like.clone()
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(like.shape, generator=generator)
    if like.dim() < 2:
        return (like + 0.02 * noise).to(like.dtype)
    # Magnitudes differ too, or the parts of a fused layer would get the same scale by chance.
    spread = 0.02 * 2 ** (2 * torch.rand((), generator=generator) - 1)
    return (noise * spread).to(like.dtype)


def build(case: str, folder: Path) -> None:
    model_type, _, variant = case.partition("+")
    classes = (
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        if model_type in TOWER
        else modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    )
    torch.manual_seed(0)
    dtype = torch.float16 if variant == "f16" else torch.bfloat16
    model = getattr(transformers, classes[model_type])(tiny_config(case)).to(dtype)
    model.save_pretrained(folder, save_original_format=model_type not in STACKED)

    config_file, weights_file = folder / "config.json", folder / "model.safetensors"
    config = json.loads(config_file.read_text())
    publish_config(model_type, config)
    tensors = publish_tensors(model_type, load_file(weights_file))
    if variant == "mtp":
        add_mtp(config, tensors)
    tensors = {name: _drawn(name, tensor).contiguous() for name, tensor in tensors.items()}
    save_file(tensors, weights_file, {"format": "pt"})
    config_file.write_text(json.dumps(config, indent=2) + "\n")
