"""LoRA adapters as PEFT and kohya save them, and what merging one must give."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.model_folder import write_json
from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor

Factors = tuple[NDArray[np.float64], NDArray[np.float64]]


def exact_factors(rows: int, cols: int, rank: int, seed: int = 0) -> Factors:
    """Up and down. Their product is exact in f32 in any order, so tests can ask for equal bytes."""
    integers = np.random.RandomState(seed).randint
    return integers(-8, 9, (rows, rank)) / 64, integers(-8, 9, (rank, cols)) / 64


def factors_for(tensors: Mapping[str, Tensor], part: str, rank: int = 4) -> dict[str, Factors]:
    """By module, for each matrix with `part` in its name."""
    return {
        name.removesuffix(".weight"): exact_factors(tensor.shape[0], tensor.shape[1], rank, seed)
        for seed, (name, tensor) in enumerate(tensors.items())
        if part in name and len(tensor.shape) == 2
    }


def write_peft(
    folder: Path,
    factors: Mapping[str, Factors],
    wholes: Mapping[str, Tensor] | None = None,
    dtype: str = "F32",
    **config: Any,
) -> Path:
    tensors = dict(wholes or {})
    for module, (up, down) in factors.items():
        tensors[f"{module}.lora_A.weight"] = Tensor.of(dtype, down)
        tensors[f"{module}.lora_B.weight"] = Tensor.of(dtype, up)
    folder.mkdir()
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    write_file(folder / "adapter_model.safetensors", named)
    write_json(
        folder / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 8} | config
    )
    return folder


def kohya_tensors(stem: str, factors: Factors, alpha: float | None = None) -> dict[str, Tensor]:
    tensors = {
        f"{stem}.lora_up.weight": Tensor.of("F16", factors[0]),
        f"{stem}.lora_down.weight": Tensor.of("F16", factors[1]),
    }
    return tensors if alpha is None else tensors | {f"{stem}.alpha": Tensor.of("F16", alpha)}


def merged_in_f32(
    tensors: Mapping[str, Tensor], factors: Mapping[str, Factors], scale: float
) -> dict[str, Tensor]:
    """The changed tensors alone."""
    merged = {}
    for module, (up, down) in factors.items():
        base = tensors[f"{module}.weight"].exact_values()
        merged[f"{module}.weight"] = Tensor.of(
            "F32", base + scale * (up @ down).reshape(base.shape)
        )
    return merged
