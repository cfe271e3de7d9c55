"""Statistics whose largest activations are made up, and the scales that they should come to."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor

# By what a name holds, in a checkpoint or in an engine. The first that matches counts.
ROLES = {
    r"\.k_scale": 11.3,
    r"\.v_scale": 0.77,
    r"experts.*(gate|up|w1|w3)": 5.9,
    r"experts": 170.0,
    r"[qkv]_proj": 3.3,
    r"o_proj": 1.45,
    r"(gate|up)_proj": 7.1,
    r"down_proj": 930.0,
}
SCALE = re.compile(r".*(input_scale|input_global_scale|\.[kv]_scale)")


def shared_amax(name: str) -> float:
    """Another for each layer and role, so that a scale in the wrong place shows."""
    layer = re.search(r"layers\.(\d+)\.", name)
    assert layer, name
    role = next(amax for pattern, amax in ROLES.items() if re.search(pattern, name))
    return float(np.float32(role * (1 + int(layer[1]) / 8)))


def own_amax(name: str) -> float:
    """Only one layer of those that must share a scale has seen their largest input."""
    is_lower = re.search(r"[qv]_proj|gate_proj|\.w1\.|experts\.[02-9]\.", name)
    return shared_amax(name) / (2 if is_lower else 1)


def expected_scale(name: str, dtype: str = "BF16") -> float:
    amax = shared_amax(name)
    if name.endswith("global_scale"):
        return float(np.float32(448 * 6 / amax))
    nearest = Tensor.of(dtype, [amax / 448])
    bits = nearest.stored.view(f"u{nearest.stored.itemsize}")
    above = Tensor(dtype, (bits + 1).view(nearest.stored.dtype))
    return float((nearest if nearest.exact_values()[0] * 448 >= amax else above).values()[0])


def statistics_for(shapes: Mapping[str, Iterable[int]]) -> dict[str, Any]:
    layers: dict[str, Any] = {}
    attention = {}
    for name, dimensions in shapes.items():
        shape = list(dimensions)
        if len(shape) < 2 or not re.search(r"_proj|\.experts\.", name):
            continue
        entry = {"input": f"of{shape[-1]}", "input_amax": own_amax(name)}
        layers[name] = entry | {"shape": shape}
        if len(shape) == 3:
            lower = entry | {"input_amax": own_amax(name) / 3}
            layers[name]["experts"] = [*[lower] * (shape[0] - 1), entry]
        module, found, _ = name.partition(".k_proj.")
        if found:
            key, value = (shared_amax(f"{module}.{kind}_scale") for kind in "kv")
            attention[module] = {"key_amax": key, "value_amax": value}
    inputs: dict[str, Any] = {layer["input"]: {} for layer in layers.values()}
    return {"version": 1, "inputs": inputs, "layers": layers, "attention": attention}


def write_statistics(path: Path, statistics: Mapping[str, Any]) -> Path:
    squares = {
        f"{name}.mean_squares": Tensor.of("F32", np.ones(int(name.removeprefix("of"))))
        for name in statistics["inputs"]
    }
    return write_file(path, squares, {"fp8conv_calibration": json.dumps(statistics)})
