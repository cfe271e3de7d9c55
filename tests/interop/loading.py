"""Loads model folders in transformers, strictly: a load that raises nothing proves little."""

import json
import re
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
import transformers
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from tests.interop.checkpoints import Weights, assert_same_weights, relative_error
from tests.support.tool import Tool, read_report

TOKENS = torch.arange(3, 19)[None]


def load(folder: Path, model_class: str | None = None, **options: Any) -> Any:
    """Requires that the file and the model have the same tensors."""
    name = model_class or json.loads((folder / "config.json").read_text())["architectures"][0]
    model, found = getattr(transformers, name).from_pretrained(
        folder, output_loading_info=True, **options
    )
    complaints = {kind: sorted(keys) for kind, keys in found.items() if keys}
    assert not complaints, f"{folder}: {complaints}"
    return model


def load_with_fp8_modules(folder: Path) -> Weights:
    """As on a GPU. Without one transformers dequantizes at once, and never reads the skip list."""
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        state: Weights = load(folder).state_dict()
    coded = {name for name, tensor in state.items() if tensor.dtype == torch.float8_e4m3fn}
    assert coded == {name.removesuffix("_scale_inv") for name in state if "_scale_inv" in name}
    return state


def logits(model: Any, tokens: torch.Tensor = TOKENS) -> torch.Tensor:
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(tokens, **decoder)[0].float()


def weights_in_use(model: Any) -> Weights:
    """The weights after a forward pass, which is when compressed-tensors decompresses them."""
    assert logits(model).isfinite().all()
    companions = ("weight_scale", "weight_global_scale", "weight_shape", "weight_zero_point")
    return {name: t for name, t in model.state_dict().items() if not name.endswith(companions)}


def assert_loads_as_dequantized(tool: Tool, quantized: Path, **options: Any) -> Weights:
    """The loader and `dequantize` must arrive at the same weights, which are returned."""
    loaded = weights_in_use(load(quantized, **options))
    restored = load(tool.dequantize(quantized), **options)
    assert not hasattr(restored.config, "quantization_config")
    assert_same_weights(loaded, restored.state_dict())
    return loaded


def changed_weights(loaded: Weights, original: Weights, bound: float) -> set[str]:
    """The names of the weights that differ, none of them by more than the bound."""
    changed = {name for name in original if not torch.equal(loaded[name], original[name])}
    for name in changed:
        error = relative_error(loaded[name], original[name])
        assert error < bound, f"{name} has a relative error of {error}"
    return changed


def warnings_about(loader: str, output: Path) -> list[str]:
    return [warning for warning in read_report(output)["warnings"] if loader in warning]


def assert_warned_with_cause(tool: Tool, output: Path) -> Weights:
    """A warning that outlives the loader's defect fails here too. Returns the right weights."""
    warnings = warnings_about("transformers", output)
    assert warnings, "no warning names transformers"
    assert re.search(r"--(scale|layout|format|recipe)|bfloat16", " ".join(warnings)), (
        "no remedy is named"
    )
    restored: Weights = load(tool.dequantize(output)).state_dict()
    with pytest.raises((AssertionError, AttributeError, RuntimeError)):
        assert_same_weights(weights_in_use(load(output)), restored)
    return restored
