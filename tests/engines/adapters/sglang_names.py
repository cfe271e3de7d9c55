"""Finds the names under which SGLang looks for each layer on a config's list of wide ones."""

# mypy: disable-error-code="import-not-found"

import json
from pathlib import Path
from typing import Any

from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
)
from sglang.srt.layers.quantization.fp8 import Fp8Config
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod
from sglang.srt.layers.quantization.utils import _FALLBACK_FUSED_SHARDS

from ..adapter import Structure
from .sglang_start import build
from .sglang_values import weights_of

E4M3 = {"num_bits": 8, "type": "float", "symmetric": True}
# Models hand their layers a config or not by its kind, so both are tried.
PROBES: list[dict[str, Any]] = [
    {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "ignore": [],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": E4M3 | {"strategy": "channel", "dynamic": False},
                "input_activations": E4M3 | {"strategy": "token", "dynamic": True},
            }
        },
    },
    {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
]


def note_question(config: Any, layer: Any, prefix: str) -> Any:
    """Takes the place of get_quant_method, and leaves the layer wide."""
    if isinstance(layer, FusedMoE):
        layer.listed_as = [prefix + "."]
    elif isinstance(layer, LinearBase):
        leaf = prefix.rpartition(".")[2]
        parts = {**_FALLBACK_FUSED_SHARDS, **config.packed_modules_mapping}.get(leaf, [leaf])
        layer.listed_as = [prefix.replace(leaf, part) for part in parts]
        return UnquantizedLinearMethod()
    return None


class Rename:
    """A model's own mapping of names, in a form that can be pickled."""

    def __init__(self, mapper: Any) -> None:
        self.mapper = mapper

    def __call__(self, name: str) -> str:
        mapped: list[str] = self.mapper.apply_list([name])
        return mapped[0] if mapped else "(dropped)"


def probe(folder: Path, quantization: dict[str, Any], scratch: Path) -> Structure:
    """Builds the model as if `folder` were quantized so. `scratch` is an empty folder."""
    for path in folder.resolve().iterdir():
        if path.name != "config.json":
            (scratch / path.name).symlink_to(path)
    config = json.loads((folder / "config.json").read_text())
    (scratch / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))

    mappers: list[Any] = []
    for kind in (CompressedTensorsConfig, Fp8Config):
        kind.get_quant_method = note_question
        kind.is_linear_unquantized = lambda config, prefix: False
        kind.apply_weight_name_mapper = lambda config, mapper: mappers.append(mapper)

    found = Structure({})
    # A shared expert that is on the list is not fused, and so has to be asked about.
    for built in build(scratch, disable_shared_experts_fusion=True):
        for path, layer in built.model.named_modules():
            if names := vars(layer).get("listed_as"):
                for weight in weights_of(layer):
                    found.listed_as[f"{built.prefix}{path}.{weight}"] = names
        if not built.prefix:
            mappers.clear()
            built.loader.model_quant_config(built.config)
            if mappers:
                found.rename = Rename(mappers[0])
    return found
