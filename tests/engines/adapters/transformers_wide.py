"""What the unquantized model of a config has and can do, to hold a quantized load against."""

import copy
import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from tests.engines.adapters.transformers_inputs import Inputs, candidates
from tests.engines.adapters.transformers_values import shapes_of

CODES = ("F8_E4M3", "F8_E5M2", "U8", "I8", "I32", "F4")


def call(model: Any, stage: str, inputs: Inputs) -> None:
    inputs = {key: value.clone() for key, value in inputs.items()}  # Some models write to them.
    if stage == "forward":
        model(**inputs)
    else:
        prompt = {key: value for key, value in inputs.items() if not key.startswith("decoder_")}
        start = getattr(model.generation_config, "decoder_start_token_id", 0)
        if len(prompt) < len(inputs) and start is None:
            prompt["decoder_start_token_id"] = 0
        model.generate(**prompt, max_new_tokens=1, do_sample=False, num_beams=1)


def working_calls(model: Any) -> dict[str, Inputs]:
    """By stage. generate comes first, since it must meet a model that has never run."""
    for inputs in candidates(model):
        try:
            call(model, "forward", inputs)
        except Exception:
            continue
        try:
            call(model, "generate", inputs)
        except Exception:
            return {"forward": inputs}
        return {"generate": inputs, "forward": inputs}
    return {}


class Wide:
    def __init__(self, model: Any) -> None:
        self.shapes = shapes_of(model)
        self.prefix = model.base_model_prefix
        conversions = get_model_conversion_mapping(model)
        self.renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
        self.converters = [entry for entry in conversions if isinstance(entry, WeightConverter)]
        self.calls = working_calls(model)

    def filled_by(self, key: str) -> set[str]:
        """The parameters that a tensor of a file goes into."""
        name, pattern = rename_source_key(
            key, self.renamings, self.converters, self.prefix, self.shapes
        )
        for converter in self.converters:
            if pattern in converter.source_patterns:
                targets = converter.target_patterns
                return {name.replace(targets[0], target) for target in targets}
        if split := re.fullmatch(r"(.+\.experts)\.\d+\.(gate|up|down)_proj\.weight", name):
            # Llama 4 has no converter for these: its stacks are replaced by a list of modules.
            stack = "down_proj" if split[2] == "down" else "gate_up_proj"
            return {name, f"{split[1]}.{stack}"}
        return {name, key}

    def given_as_codes(self, folder: Path) -> set[str]:
        names: set[str] = set()
        for path in folder.glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 (it is no dict)
                    if file.get_slice(key).get_dtype() in CODES:
                        names |= self.filled_by(re.sub("_(packed|blocks)$", "", key))
        return names & self.shapes.keys()


KNOWN: dict[str, Wide] = {}


def unquantized(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {k: unquantized(v) for k, v in settings.items() if k != "quantization_config"}


def wide_model(model_class: Any, folder: Path) -> Wide:
    settings = unquantized(model_class.config_class.get_config_dict(folder)[0])
    key = json.dumps(settings, sort_keys=True)
    if key not in KNOWN:
        config = model_class.config_class.from_dict(copy.deepcopy(settings))
        # Through the loader, which knows the modules that stay in float32; but not through a
        # subclass's, which may look for more files.
        torch.manual_seed(0)
        model = transformers.PreTrainedModel.from_pretrained.__func__(
            model_class, None, config=config, state_dict={}, dtype=config.dtype or torch.bfloat16
        )
        if (folder / "generation_config.json").exists():
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        KNOWN[key] = Wide(model)
    return KNOWN[key]
