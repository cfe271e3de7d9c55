"""How transformers makes a model's parameters of a checkpoint's tensors: it renames and fuses."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)


@dataclass
class Conversion:
    """Makes the parameter `target`, and with some converters its siblings too."""

    target: str
    converter: Any  # None for a mere renaming
    sources: dict[str, str] = field(default_factory=dict)  # each with the pattern that it matched

    def apply(self, model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self.converter is None:
            return {self.target: tensors[next(iter(self.sources))]}
        converter = copy.deepcopy(self.converter)
        for source, pattern in self.sources.items():
            converter.add_tensor(self.target, source, pattern, lambda name=source: tensors[name])
        made = converter.convert(self.target, model=model, config=model.config)
        return {name: t[0] if isinstance(t, list) else t for name, t in made.items()}

    def trace(self, model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Like apply, but each element is the position in `sources` of the tensor it came from."""
        device = tensors[next(iter(self.sources))].device
        numbers = torch.arange(len(self.sources), dtype=torch.int16, device=device)
        marks = {
            name: numbers[i].expand(tensors[name].shape) for i, name in enumerate(self.sources)
        }
        return self.apply(model, marks)


def find_conversions(model: Any, names: Iterable[str]) -> dict[str, Conversion]:
    """By target, as `from_pretrained` would find them. Tensors without a place are left out."""
    transforms = get_model_conversion_mapping(model)
    renamings = [t for t in transforms if isinstance(t, WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, WeightConverter)]
    by_pattern = {pattern: c for c in converters for pattern in c.source_patterns}
    state, prefix = model.state_dict(), model.base_model_prefix
    found: dict[str, Conversion] = {}
    for name in sorted(names, key=dot_natural_key):
        target, pattern = rename_source_key(name, renamings, converters, prefix, state)
        if target not in state and name in state:
            target, pattern = name, None
        if target in state:
            conversion = found.setdefault(target, Conversion(target, by_pattern.get(pattern)))
            conversion.sources[name] = pattern or name
    return found
