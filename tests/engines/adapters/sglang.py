"""SGLang's own start-up and weight loaders, run on the CPU as if on an H100."""

# mypy: disable-error-code="import-not-found"

import json
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers

from ..adapter import Loaded, Structure
from . import decoding, sglang_h100
from .sglang_fork import forked

logging.getLogger("sglang").setLevel(logging.ERROR)
transformers.logging.set_verbosity_error()
with warnings.catch_warnings(action="ignore"):
    sglang_h100.pretend()

    from sglang.srt.model_loader import weight_utils
    from sglang.srt.models.registry import ModelRegistry
    from sglang.version import __version__

    from . import sglang_kernels, sglang_names, sglang_start, sglang_values

sglang_kernels.install()
weight_utils.tqdm = weight_utils.DisabledTqdm

VERSION: str = __version__


def supports(folder: Path) -> bool:
    names = json.loads((folder / "config.json").read_text()).get("architectures") or []
    return any(ModelRegistry.is_arch_supported(name) for name in names)


def _load(folder: Path) -> tuple[dict[str, Any], set[str]]:
    loaded = Loaded({})
    served = None
    for built in sglang_start.build(folder):
        model = built.model
        sglang_values.poison(model)
        built.load_weights()
        layers = dict(model.named_modules())
        # Preparing 4-bit layers changes no value, but leaves them in an order only Marlin reads.
        early = {path: layer for path, layer in layers.items() if sglang_values.is_four_bit(layer)}
        sglang_values.read(model, early, built.prefix, loaded)
        built.prepare_for_kernels()
        if served is None:
            served = built
        else:
            built.share_embeddings(served)
        late = {path: layer for path, layer in model.named_modules() if path not in early}
        sglang_values.read(model, late, built.prefix, loaded)
    # Arrays pickle several times faster than tensors.
    return {name: values.numpy() for name, values in loaded.values.items()}, loaded.quantized


def load(folder: Path) -> Loaded:
    arrays, quantized = forked(lambda: _load(folder))
    return Loaded({name: torch.from_numpy(array) for name, array in arrays.items()}, quantized)


def _activation_scales(folder: Path) -> dict[str, list[float]]:
    held: dict[str, list[float]] = {}
    for built in sglang_start.build(folder):
        sglang_values.poison(built.model)
        built.load_weights()
        held = held or decoding.activation_scales_in(built.model)
    return held


def activation_scales(folder: Path) -> dict[str, list[float]]:
    return forked(lambda: _activation_scales(folder))


def _probe(folder: Path, quantization: dict[str, Any]) -> Structure:
    with TemporaryDirectory() as scratch:
        return forked(lambda: sglang_names.probe(folder, quantization, Path(scratch)))


def structure(folder: Path) -> Structure:
    found, *others = (_probe(folder, quantization) for quantization in sglang_names.PROBES)
    for other in others:
        for parameter, names in other.listed_as.items():
            known = found.listed_as.get(parameter, [])
            found.listed_as[parameter] = list(dict.fromkeys(known + names))
    return found
