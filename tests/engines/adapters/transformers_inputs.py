"""Guesses at inputs that a model takes, from the signature of its forward pass and its config."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Inputs = dict[str, Any]

TOKENS = torch.arange(3, 11)[None]


def setting(config: Any, *keys: str, default: Any = None) -> Any:
    """The first of the keys that the config has, or one of the parts that take the input."""
    parts = ("vision_config", "backbone_config", "encoder_config", "audio_config", "encoder")
    for source in (*(getattr(config, part, None) for part in parts), config):
        for key in keys:
            if value := getattr(source, key, None):
                return value
    return default


def picture_shapes(config: Any) -> Iterator[tuple[int, ...]]:
    size = setting(config, "image_size", default=96)
    height, width = (size, size) if isinstance(size, int) else size[-2:]
    channels = setting(config, "num_channels", default=3)
    if frames := setting(config, "num_frames", "frames_per_clip"):
        yield 1, frames, channels, height, width
    # No smaller than a small model's own size: Swin keeps the window that a picture forced on it.
    smaller = [(32, 32), (64, 64)] if height > 64 else []
    for sides in (*smaller, (height, width)):
        if sides[0] <= 512:
            yield 1, channels, *sides
    yield 1, 2, channels, 32, 32


def sound_shapes(config: Any, name: str) -> Iterator[tuple[int, ...]]:
    keys = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim")
    bins = setting(config, *keys, "input_feat_size", default=80)
    if name == "input_values":
        yield from ((1, 1920), (1, 1, 3200))
    yield 1, 64, bins
    yield 1, bins, 2 * setting(config, "max_source_positions", default=32)
    yield 1, 1, 64, bins
    yield 1, 64, 4 * bins


def media(model: Any, accepted: set[str]) -> Iterator[Inputs]:
    def noise(shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)

    config = model.config
    for name in ("pixel_values", "pixel_values_videos"):
        if name in accepted:
            for shape in picture_shapes(config):
                yield {name: noise(shape)}
    for name in ("input_features", "input_values", "inputs"):
        if name in accepted:
            for shape in sound_shapes(config, name):
                yield {name: noise(shape)}
    if "flattened_patches" in accepted:
        width = setting(config, "patch_embed_hidden_size") + 2
        yield {"flattened_patches": torch.ones(1, 4, width, dtype=model.dtype)}
    if "past_values" in accepted:
        length = setting(config, "context_length", default=32)
        yield {"past_values": noise((1, length, 1))}
        yield {"past_values": noise((1, length)), "freq": torch.zeros(1, dtype=torch.long)}


def candidates(model: Any) -> Iterator[Inputs]:
    """The cheapest first: text alone is enough to have a model with towers decompress."""
    accepted = set(inspect.signature(model.forward).parameters)
    text: Inputs = {"input_ids": TOKENS} if "input_ids" in accepted else {}
    decoder = {"decoder_input_ids": TOKENS} if "decoder_input_ids" in accepted else {}
    if text:
        masked = text | {"attention_mask": torch.ones_like(TOKENS)}
        yield masked | decoder
        yield text | decoder
        text = masked
        if "bbox" in accepted:
            text |= {"bbox": torch.zeros(*TOKENS.shape, 4, dtype=model.dtype)}
            yield text | decoder
    if "qformer_input_ids" in accepted:
        text["qformer_input_ids"] = TOKENS
    if queries := getattr(model.config, "num_query_tokens", 0):
        # The BLIP-2 family puts what it sees in place of these.
        slots = torch.full((1, queries), getattr(model.config, "image_token_id", None) or 0)
        text["input_ids"] = torch.cat([slots, TOKENS], 1)
        text["attention_mask"] = torch.ones_like(text["input_ids"])
    for inputs in media(model, accepted):
        yield text | inputs | decoder
        if text:
            yield inputs | decoder
