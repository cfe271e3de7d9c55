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

SAMPLES = {
    "compressed-tensors-row": "",
    "compressed-tensors-tensor.safetensors": "--scale tensor",
    "compressed-tensors-mxfp8.safetensors": "--format mxfp8",
    "compressed-tensors-mxfp4.safetensors": "--format mxfp4",
    "compressed-tensors-nvfp4.safetensors": "--format nvfp4",
    "fp8-block": "--layout fp8",
    "comfyui-e5m2.safetensors": "--layout comfyui --format e5m2",
    "comfyui-nvfp4.safetensors": "--layout comfyui --format nvfp4",
    "native-e4m3fnuz.safetensors.gz": "--format e4m3fnuz --scale-type bf16",
    "native-e5m2fnuz.safetensors": "--format e5m2fnuz --scale tensor --scale-type pow2",
    "native-e4m7.safetensors": "--format e4m7 --scale group:24",
    "native-e3m2.safetensors": "--format e3m2 --scale block:3x20 --scale-type f16",
    "native-e2m3.safetensors": "--format e2m3",
    "native-e2m1.safetensors": "--format e2m1 --scale group:7",
    "native-mxfp6.safetensors": "--format mxfp6",
    "native-nvfp4.safetensors": "--format nvfp4 --layout native",
    "native-e4m3.npz": "",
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
    }
    folder.mkdir(parents=True)
    source = write_file(folder / SOURCE, tensors)
    model = write_folder(tool.cwd / "model", [tensors], LLAMA.config() | {"torch_dtype": "float16"})
    for name, options in SAMPLES.items():
        tool.run(
            "quantize", source if "." in name else model, "-o", folder / name, *options.split()
        )
    write_json(folder / DIGESTS, {name: digest(restore(tool, folder / name)) for name in SAMPLES})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        writer = Tool(default_executable(), Path(scratch), ("--no-report",))
        write_samples(Path(sys.argv[1]).resolve(), writer)
