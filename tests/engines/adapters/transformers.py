"""transformers' from_pretrained, with the quantizers for compressed-tensors, fp8 and mxfp4."""

import contextlib
import copy
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from tests.engines.adapter import Loaded, RunFailed, Structure
from tests.engines.adapters import decoding, transformers_speed
from tests.engines.adapters.transformers_values import agreed, held_as_codes, values_of
from tests.engines.adapters.transformers_wide import Wide, call, wide_model

VERSION: str = transformers.__version__

transformers_speed.apply()


def read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((folder / "config.json").read_text())
    return config


def model_class(folder: Path) -> Any:
    names = read_config(folder).get("architectures") or [""]
    return getattr(transformers, names[0], None)


def supports(folder: Path) -> bool:
    return (folder / "config.json").exists() and model_class(folder) is not None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        yield


def from_pretrained(folder: Path) -> tuple[Any, set[str]]:
    """The model, and the names in it that the folder did not fill."""
    adjust = transformers.PreTrainedModel._adjust_missing_and_unexpected_keys
    unfilled: set[str] = set()

    def note(model: Any, info: Any) -> None:
        # A class's patterns for weights that may be missing also hush up their scales.
        unfilled.update(key for key in info.missing_keys if key.endswith(("_scale", "_scale_inv")))
        adjust(model, info)
        unfilled.update(info.missing_and_mismatched())

    # output_loading_info would be too late for that, and breaks classes such as Qwen2.5-Omni's.
    with mock.patch.object(transformers.PreTrainedModel, adjust.__name__, note):
        return model_class(folder).from_pretrained(folder), unfilled


def run(model: Any, unfilled: set[str], wide: Wide) -> dict[str, Tensor]:
    """Makes the calls that work on the wide model, and returns the values that they used."""
    values: dict[str, Tensor] = {}

    def record(*_: Any) -> None:
        # After the hook that decompresses, and before the pass: RWKV's rescales its weights.
        if not values:
            values.update(values_of(model, unfilled, wide.shapes))

    model.register_forward_pre_hook(record)
    failure = None
    for stage, inputs in wide.calls.items():
        try:
            call(model, stage, inputs)
        except Exception as cause:
            failure = stage, cause
        else:
            if stage == "generate" and values:
                break  # It went through the forward pass.
    if failure:
        raise RunFailed(*failure) from failure[1]
    if hasattr(model, "ct_decompress_hook"):
        model._forward_pre_hooks[model.ct_decompress_hook.id](model, ())
    record()
    return values


def load(folder: Path) -> Loaded:
    with quietly():
        model, unfilled = from_pretrained(folder)
        quantizer = getattr(model, "hf_quantizer", None)
        # One that has dequantized takes itself off the model.
        method = (read_config(folder).get("quantization_config") or {}).get("quant_method")
        if quantizer is None and method is None:
            return Loaded(values_of(model, unfilled))
        wide = wide_model(type(model), folder)
        quantized = wide.given_as_codes(folder) | held_as_codes(model)
        values = run(model, unfilled, wide)
        if method == "fp8":
            # Without a GPU it dequantizes at once, and never reads the list of wide layers.
            with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
                model, unfilled = from_pretrained(folder)
            quantized |= held_as_codes(model)
            values = agreed(values, values_of(model, unfilled, wide.shapes))
        return Loaded(values, quantized & values.keys())


def activation_scales(folder: Path) -> dict[str, list[float]]:
    with quietly():
        return decoding.activation_scales_in(from_pretrained(folder)[0])


def listed_as(model: Any) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            # fp8 replaces whatever has this name. compressed-tensors splits Llama 4's first.
            entry = f"{name}." if type(module).__name__ == "Llama4TextExperts" else name
            for key, parameter in module.named_parameters(name):
                if parameter.ndim >= 2 and not key.endswith("bias"):
                    names[key] = [entry]
        elif isinstance(module, nn.Linear):
            names.setdefault(f"{name}.weight", []).append(name)
    return names


def tie_everywhere(config: Any) -> None:
    config.tie_word_embeddings = True
    for key in config.sub_configs:
        if isinstance(part := getattr(config, key, None), transformers.PreTrainedConfig):
            tie_everywhere(part)


def tied_linear_layers(model: Any) -> list[str]:
    """Whether this config ties them or not: another checkpoint of the type may."""
    found: set[str] = set()
    for candidate in list(vars(sys.modules[type(model).__module__]).values()):
        if not (
            isinstance(candidate, type)
            and getattr(candidate, "config_class", None) is type(model.config)
            and hasattr(transformers, candidate.__name__)
        ):
            continue
        config = copy.deepcopy(model.config)
        tie_everywhere(config)
        try:
            with torch.device("meta"):
                other = candidate(config)
        except Exception:
            continue  # It needs other settings or arguments, so it cannot load this folder.
        for name, module in other.named_modules(remove_duplicate=False):
            tied = getattr(other, "all_tied_weights_keys", {})
            if isinstance(module, nn.Linear) and f"{name}.weight" in tied:
                found.add(name)
    return sorted(found)


def structure(folder: Path) -> Structure:
    """Only fp8 renames the entries of its list, so there is no `rename` for both methods."""
    found = model_class(folder)
    with quietly():
        config = found.config_class.from_pretrained(folder)
        with torch.device("meta"):
            model = found(config)
        return Structure(listed_as(model), unstored=tied_linear_layers(model))
