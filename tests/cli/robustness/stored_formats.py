"""Writes the samples of a new stored format version, which later releases must still read.

    python3 -m tests.cli.robustness.stored_formats data/formats/VERSION

The files of a version that was released are never written again.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

from tests.cli.robustness.scene import LLAMA, weights
from tests.support.model_folder import write_folder, write_json
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import Tensor
from tests.support.tool import Tool, default_executable

SOURCE, DIGESTS = "source.safetensors", "restored.json"

# Only integers, mixes of recipes and MXFP6 in compressed-tensors are written in version 2. The
# first options make the input, whose down projection then keeps its codes.
SAMPLES = {
    "compressed-tensors": ("--format nvfp4", ""),
    "comfyui.safetensors": ("--layout comfyui --format e5m2", "--layout comfyui"),
    "native.safetensors": ("--format e3m2 --scale group:24", "--format mxfp6"),
    "compressed-tensors-integers": ("--format int4", "--format int8"),
    "compressed-tensors-mxfp6": ("--layout compressed-tensors --format mxfp6",) * 2,
    "comfyui-int8.safetensors": ("--layout comfyui --format int8",) * 2,
    "native-int4.safetensors": ("--layout native --format int4 --scale group:24",) * 2,
}


def restore(tool: Tool, sample: Path) -> dict[str, Tensor]:
    tool.run("dequantize", sample, "-o", "restored.safetensors", "-f")
    return read_file(tool.cwd / "restored.safetensors")


def digest(tensors: dict[str, Tensor]) -> str:
    content = b"".join(tensors[name].stored.tobytes() for name in sorted(tensors))
    return hashlib.sha256(content).hexdigest()


def write_samples(folder: Path, tool: Tool) -> None:
    layer = "model.layers.0.mlp"
    tensors = {
        "model.norm.weight": weights((8,), dtype="F16"),
        f"{layer}.gate_proj.weight": weights((4, 64), 1, "F16"),
        f"{layer}.up_proj.weight": weights((4, 64), 2, "F16"),
        f"{layer}.down_proj.weight": weights((4, 64), 3, "F16"),
    }
    folder.mkdir(parents=True)
    source = write_file(folder / SOURCE, tensors)
    model = write_folder(tool.cwd / "model", [tensors], LLAMA.config() | {"torch_dtype": "float16"})
    for name, (first, second) in SAMPLES.items():
        tool.run("quantize", source if "." in name else model, "-o", name, *first.split())
        tool.run("quantize", name, "-o", folder / name, *second.split(), "--exclude", "*down*")
    write_json(folder / DIGESTS, {name: digest(restore(tool, folder / name)) for name in SAMPLES})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        writer = Tool(default_executable(), Path(scratch), ("--no-report",))
        write_samples(Path(sys.argv[1]).resolve(), writer)
