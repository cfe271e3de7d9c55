"""Watches which names vLLM looks for in the ignore list while it builds a model."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ..adapter import Structure
from . import vllm_loading

# isort: split
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
)
from vllm.model_executor.layers.quantization.fp8 import Fp8Config

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
_FP8_LAYOUT = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
_COMPRESSED_TENSORS = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "quantization_status": "compressed",
    "ignore": [],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": _FP8 | {"strategy": "channel", "dynamic": False},
            "input_activations": _FP8 | {"strategy": "token", "dynamic": True},
        }
    },
}


@dataclass
class _Question:
    """About one layer, with the config as it was then: models change it as they are built."""

    prefix: str
    parts: list[str]
    experts: bool
    mappers: list[Any]


def _renamed(mappers: Sequence[Any], entry: str) -> str:
    for mapper in mappers:
        if "." in entry:  # Anything else is taken for the name of a class.
            entry = mapper.map_name(entry) or entry
    return entry


def _questions(folder: Path, config_class: Any, settings: dict[str, Any]) -> dict[str, _Question]:
    """By the path of the layer that asks."""
    ask, apply = config_class.get_quant_method, config_class.apply_vllm_mapper
    asked: dict[Any, _Question] = {}

    def watch_ask(config: Any, layer: Any, prefix: str) -> Any:
        if isinstance(layer, (LinearBase, RoutedExperts)):
            name = prefix.rpartition(".")[2]
            fused = config.packed_modules_mapping.get(name, [name])
            parts = [prefix.replace(name, part) for part in fused]
            experts = isinstance(layer, RoutedExperts)
            asked[layer] = _Question(prefix, parts, experts, getattr(config, "mappers", []))
        return ask(config, layer, prefix)

    def watch_apply(config: Any, mapper: Any) -> None:
        config.mappers = [*getattr(config, "mappers", []), mapper]
        apply(config, mapper)

    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(config_class, "get_quant_method", watch_ask),
        patch.object(config_class, "apply_vllm_mapper", watch_apply),
    ):
        for path in folder.iterdir():
            if path.name != "config.json":
                (Path(scratch) / path.name).symlink_to(path.resolve())
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = settings
        (Path(scratch) / "config.json").write_text(json.dumps(config))
        built = vllm_loading.models(Path(scratch), fill=False)
    return {
        prefix + path: asked[layer]
        for prefix, model in built.items()
        for path, layer in model.named_modules()
        if layer in asked
    }


def _listed_as(question: _Question, stored: list[str], rename: Callable[[str], str]) -> list[str]:
    """In terms of `rename`, although a tower or a draft may see the list mapped otherwise."""
    origin = {_renamed(question.mappers, module): module for module in stored}
    if question.experts:
        below = question.prefix + "."
        for seen, module in origin.items():
            if seen.startswith(below) and ".experts." in module:
                return [rename(module).rpartition(".experts.")[0] + ".experts."]
        return [below]
    names = [question.prefix] if question.prefix in origin else question.parts
    return [rename(origin[name]) if name in origin else name for name in names]


def structure(folder: Path) -> Structure:
    # Some models show a tower to only one kind of config, so both are tried.
    questions = _questions(folder, Fp8Config, _FP8_LAYOUT)
    questions |= _questions(folder, CompressedTensorsConfig, _COMPRESSED_TENSORS)
    main = [asked.mappers for path, asked in questions.items() if not path.startswith("draft.")]
    rename = partial(_renamed, max(main, key=len, default=[]))
    stored = [name.removesuffix(".weight") for name in vllm_loading.stored_names(folder)]
    listed_as: dict[str, list[str]] = {}
    for path, question in questions.items():
        for weight in ("w13_weight", "w2_weight") if question.experts else ("weight",):
            listed_as[f"{path}.{weight}"] = _listed_as(question, stored, rename)
    return Structure(listed_as, rename)
