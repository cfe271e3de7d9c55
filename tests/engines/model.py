"""A tiny model's folder, and its layers as the catalog spells them."""

import json
import re
import shutil
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

MTP_CANDIDATE = re.compile(r"model\.(?:language_model\.)?layers\.(\d+)(?=\.|$)")
EXPERT = re.compile(r"\.experts\.|\.(?:in|out)put_linear\.weight$")


def module_of(name: str) -> str:
    return name.removesuffix(".weight")


def read_tensors(folder: Path) -> dict[str, Tensor]:
    return {
        k: v for path in sorted(folder.glob("*.safetensors")) for k, v in load_file(path).items()
    }


def glob_for(pattern: str, apart_from: Collection[str] = ()) -> str:
    """The end of a pattern from its stack of layers on, or as much more as tells it apart."""
    parts = pattern.split(".")[1:]
    numbers = [index for index, part in enumerate(parts) if part in "#+"]
    for start in range(max(0, numbers[0] - 1 if numbers else len(parts) - 2), -1, -1):
        tail = "." + ".".join(parts[start:])
        if not any(other.endswith(tail) for other in apart_from):
            return "*" + tail
    return pattern


class Model:
    def __init__(self, case: str, folder: Path) -> None:
        self.case, self.folder = case, folder
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_text())
        self.text_config: dict[str, Any] = self.config.get("text_config") or {}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return read_tensors(self.folder)

    @cached_property
    def head(self) -> str | None:
        return next((name for name in self.tensors if name.endswith("lm_head.weight")), None)

    @cached_property
    def ragged(self) -> list[str]:
        """The matrices whose last block is partial, and not their only one."""
        sizes = {
            name: tensor.shape[-2:] for name, tensor in self.tensors.items() if tensor.ndim > 1
        }
        return [name for name, shape in sizes.items() if any(n > 128 and n % 128 for n in shape)]

    @cached_property
    def has_narrow_experts(self) -> bool:
        experts = [t for name, t in self.tensors.items() if t.ndim > 1 and self.is_expert(name)]
        return any(min(t.shape[-2:]) <= 128 for t in experts) and self.case.startswith("tiny/")

    def pattern_of(self, name: str) -> str:
        """As src/arch/architecture.c makes it."""
        module = module_of(name)
        count = (self.text_config or self.config).get("num_hidden_layers")
        layer = MTP_CANDIDATE.match(module)
        if layer and isinstance(count, int) and 0 < count <= int(layer[1]):
            module = module[: layer.start(1)] + "+" + module[layer.end(1) :]
        return "." + ".".join("#" if part.isdigit() else part for part in module.split("."))

    def is_expert(self, name: str) -> bool:
        is_stack = self.tensors[name].ndim == 3
        return bool(EXPERT.search(name)) and (is_stack or ".experts." in name)

    def save_with(self, tensors: Mapping[str, Tensor], folder: Path) -> Path:
        """The same model with other values."""
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
        contents = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(contents, folder / "model.safetensors", {"format": "pt"})
        return folder
