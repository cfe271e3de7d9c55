"""vLLM's own config parsing, model classes and weight loaders, on a CPU that poses as an H100."""

import json
from importlib.metadata import version
from pathlib import Path

from ..adapter import Loaded
from . import decoding, vllm_loading, vllm_values
from .vllm_structure import structure

__all__ = ["VERSION", "activation_scales", "load", "structure", "supports"]

VERSION = version("vllm")


def supports(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_text())
    return any(map(vllm_loading.is_registered, config.get("architectures") or []))


def load(folder: Path) -> Loaded:
    loaded = Loaded({})
    for prefix, model in vllm_loading.models(folder).items():
        vllm_values.collect(model, prefix, loaded)
    return loaded


def activation_scales(folder: Path) -> dict[str, list[float]]:
    return decoding.activation_scales_in(vllm_loading.models(folder)[""])
