"""Which of a file's tensors end up in which of an engine's parameters."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tests.engines.adapter import Adapter
from tests.engines.model import Model

FIRST_TAG = 0x4400  # 512 in bf16, which no weight of a tiny model reaches


def same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


class Provenance:
    """Found by loading the model with each matrix filled with a value of its own."""

    def __init__(self, adapter: Adapter, model: Model, scratch: Path) -> None:
        self.adapter, self.model, self.scratch = adapter, model, scratch
        self.wide = adapter.load(model.folder).values
        matrices = [k for k, v in model.tensors.items() if v.ndim > 1 and v.is_floating_point()]
        codes = torch.arange(FIRST_TAG, FIRST_TAG + len(matrices), dtype=torch.int16)
        by_tag = dict(zip(codes.view(torch.bfloat16).tolist(), matrices, strict=True))
        filled = {name: torch.full_like(model.tensors[name], tag) for tag, name in by_tag.items()}
        tagged = adapter.load(model.save_with(model.tensors | filled, scratch / "wide")).values
        # A parameter that is computed from a matrix has no sources, but is listed.
        self.sources: dict[str, list[str]] = {}
        for name, value in tagged.items():
            if not same(value, self.wide[name]):
                tags = value.flatten().unique_consecutive().unique().tolist()
                self.sources[name] = [by_tag[tag] for tag in tags if tag in by_tag]
        self.copies = {
            name: sources[0]
            for name, sources in self.sources.items()
            if len(sources) == 1
            and same(self.wide[name].float(), model.tensors[sources[0]].float())
        }

    def held_for(self, changed: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What the engine holds for the wide model with these tensors in place of its own."""
        touched = [
            k for k, sources in self.sources.items() if not changed.keys().isdisjoint(sources)
        ]
        if all(self.sources.values()) and self.copies.keys() >= set(touched):
            return self.wide | {name: changed[self.copies[name]] for name in touched}
        folder = self.model.save_with({**self.model.tensors, **changed}, self.scratch / "wide")
        return self.adapter.load(folder).values
