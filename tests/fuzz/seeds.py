"""Writes the fuzz targets' fixtures and first inputs: python3 -m tests.fuzz.seeds DIR."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np

from tests.support import torch_file
from tests.support.adapters import factors_for, write_peft
from tests.support.integers import Layer
from tests.support.llama import random_tensors, random_weights
from tests.support.model_folder import INDEX, write_folder
from tests.support.safetensors_file import read_file, write_file
from tests.support.statistics import Statistics, correlated_inputs, gguf_imatrix, legacy_imatrix
from tests.support.tensor import Tensor
from tests.support.tool import Tool, default_executable

LAYER = "model.layers.0.mlp"
CONFIG = {"model_type": "llama", "torch_dtype": "bfloat16", "rope": {"factor": [1.0, 1e-05, None]}}

# In the order of fuzz_folder.c.
FOLDERS = {"wide": "", "row": "--scale row", "block": "--layout fp8", "nvfp4": "--format nvfp4"}
INTEGERS = {
    "gptq": Layer(shape=(8, 64), reordered=True).gptq("gptqmodel"),
    "awq": Layer(shape=(8, 64)).awq(),
    "packed": Layer(shape=(5, 43), reordered=True).compressed_tensors(),
}
JSON_FILES = "config.json", INDEX, "hf_quant_config.json"
MODELOPT = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}

FILE_RECIPES = (
    "--scale row",
    "--scale tensor --layout comfyui",
    "--format nvfp4 --layout comfyui",
    "--format mxfp8 --layout comfyui",
    "--layout fp8",
    "--format mxfp4",
    "--format nvfp4",
    "--format int4 --scale group:8",
    "--format int8 --layout comfyui",
    "--format e4m7 --scale group:5",
    "--format e3m2 --scale block:3x7 --scale-type pow2",
    "--container npz",
    "--gzip",
)
COMMAND_LINES = (
    "quantize a -o b --format e2m1 --scale group:16 --scale-type f16 --layout native --search",
    "quantize a --scale=block:2x8 --round stochastic --seed 7 --nonfinite saturate --html h -fq",
    "quantize m -o n --part 1/2 --resume --sync --threads 2 --memory 1M --device cuda:0,1",
    "quantize m a --include *gate* --exclude *up* --only model.* --max-error 0.5 --report j",
    "quantize m --keep-above 0.01 --dry-run --measure --json --device auto",
    "dequantize q --select 3,0,1-2 --to bfloat16 --output b.safetensors --no-report",
    "convert r --dtype f32 --shape 2x4x8 --to e5m2 --overflow nonfinite --container npy --gzip",
    "swiglu a --split interleaved --alpha 1.702 --limit 7 --up-bias 1 --single-rounding",
    f"swiglu a --gate {LAYER}.gate_proj.weight --up {LAYER}.up_proj.weight --format mxfp4",
    "quantize m -o n --lora l:0.5 --lora l --shard-size 1K",
    "compare a q --max-error 1e-3",
    "inspect --json -- m",
    "verify q --help --version",
)


def weight(part: str, dtype: str = "BF16") -> dict[str, Tensor]:
    return {f"{LAYER}.{part}.weight": Tensor.of(dtype, random_weights((4, 32), len(part)))}


def write_fixtures(tool: Tool) -> None:
    gate, up = weight("gate_proj"), weight("up_proj")
    tool.quantize(write_file(tool.cwd / "wide.safetensors", gate | up))
    wide = write_folder(tool.cwd / "wide", [gate, up], CONFIG)
    for name, options in FOLDERS.items():
        if options:
            tool.quantize(wide, *options.split(), to=name)
    for name, checkpoint in INTEGERS.items():
        tensors = list(checkpoint.tensors.items())
        config = CONFIG | {"quantization_config": checkpoint.config}
        write_folder(tool.cwd / name, [dict(tensors[:2]), dict(tensors[2:])], config)
    patterns = {"rank_pattern": {r"^.*\.gate_proj": 4}, "alpha_pattern": {"(up|down)_proj": 2}}
    write_peft(tool.cwd / "lora", factors_for(gate | up, "_proj"), None, "F16", **patterns)
    np.arange(64, dtype="<f4").tofile(tool.cwd / "values.raw")


def foreign_files() -> dict[str, dict[str, Tensor]]:
    """Other writers' names for a scale."""
    codes = Tensor("F8_E4M3", np.arange(64, dtype=np.uint8).reshape(2, 32))
    one, packed = Tensor.of("F32", 1.0), Tensor.of("U8", np.arange(64).reshape(2, 2, 1, 16))
    return {
        "scaled_fp8": {"a.weight": codes, "a.scale_weight": one, "scaled_fp8": codes},
        "deepseek": {"a.weight": codes, "a.scale": Tensor.of("F32", [[1.0]])},
        "autofp8": {"a.weight": codes, "a.weight_scale": one, "a.input_scale": one},
        "gpt-oss": {"a_blocks": packed, "a_scales": Tensor.of("U8", np.full((2, 2, 1), 127))},
        "stacked": {f"{LAYER}.experts.gate_up_proj": Tensor.of("F16", np.ones((2, 4, 16)))},
    }


def write_file_seeds(tool: Tool, folder: Path) -> None:
    source = write_file(folder / "wide", weight("down_proj", "F16") | {"n": Tensor.of("I64", 1)})
    for number, options in enumerate(FILE_RECIPES):
        output = folder / f"recipe-{number}"
        container = [] if "--container" in options else ["--container", "safetensors"]
        tool.run("quantize", source, "-o", output, *container, *options.split())
        if number < FILE_RECIPES.index("--container npz"):
            write_file(folder / f"bare-{number}", read_file(output))
    for name, tensors in foreign_files().items():
        write_file(folder / name, tensors)
    values = np.arange(32.0).reshape(2, 16)
    np.save(folder / "plain.npy", values.astype("<f2"))
    np.save(folder / "fortran.npy", values.astype(">f8").T)
    np.savez(folder / "stored.npz", a=values.astype("<f4"), b=np.arange(3))
    np.savez_compressed(folder / "deflated.npz", a=values.astype("<f4").T)
    tool.run("convert", folder / "plain.npy", "-o", folder / "plain.npy.gz")


def write_pickle_seeds(seeds: Path) -> None:
    storage = torch_file.Storage(Tensor.of("F32", np.arange(24)))
    plain = torch_file.view(storage, 0, (4, 6), (6, 1))
    strided = torch_file.view(storage, 1, (3, 2, 2), (1, 0, 12), {"neg": True})
    call, name = torch_file.Call, torch_file.Global
    typed = storage, 0, (2, 4), (1, 2), False, {}, name("torch.float8_e4m3fn")
    marked = name("torch._utils._rebuild_tensor_v3"), name("torch.Tensor"), typed, {}
    layer = torch_file.module(
        {"weight": call("torch._utils._rebuild_parameter", plain, True, {})},
        _buffers={"mean": strided},
        _non_persistent_buffers_set={"mean"},
    )
    roots = {
        "views": {"a.weight": plain, "b.weight": plain, "c": [strided, 1.5, b"x", 1 << 40]},
        "typed": call("torch._tensor._rebuild_from_type_v2", *marked),
        "module": {"model": torch_file.module({}, _modules={"0": layer}), "ema": {0: plain}},
        "training": {"G": {"w": strided}, "opt": {"param_groups": [plain]}, "args": call("a.B")},
    }
    for kind, root in roots.items():
        for protocol in 2, 5:
            (seeds / f"pickle/{kind}-{protocol}").write_bytes(torch_file.legacy(root, protocol))
    members = torch_file.members_of(roots["views"], big_endian=True)
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        (seeds / f"file/pytorch-{method}").write_bytes(torch_file.zip_of(members, method))


def write_folder_seeds(fixtures: Path, folder: Path) -> None:
    names = [*FOLDERS, *INTEGERS]
    for row, file in enumerate(JSON_FILES):
        for column, name in enumerate(names):
            path = fixtures / name / file
            text = path.read_bytes() if path.exists() else json.dumps(MODELOPT).encode()
            (folder / f"{name}-{file}").write_bytes(bytes([row * len(names) + column]) + text)
    config = (fixtures / "lora/adapter_config.json").read_bytes()
    for column, name in enumerate(names, len(JSON_FILES) * len(names)):
        (folder / f"{name}-adapter").write_bytes(bytes([column]) + config)


def write_calibration_seeds(fixtures: Path, folder: Path) -> None:
    """Also the model that they are for. Each seed fits libFuzzer's limit of 4,096 bytes."""
    stacks = {
        f"{LAYER}.experts.gate_up_proj": (2, 32, 32),
        f"{LAYER}.experts.down_proj": (2, 32, 16),
    }
    tensors = weight("gate_proj") | random_tensors(stacks)
    write_folder(fixtures / "experts", [tensors], CONFIG)
    dense, stacked, inputs = Statistics(span=32), Statistics(span=0), correlated_inputs(32)
    name = f"{LAYER}.gate_proj.weight"
    dense.add(name, tensors[name], inputs, sample=True)
    dense.write(folder / "feedback")
    name = f"{LAYER}.experts.gate_up_proj"
    stacked.add_stack(name, tensors[name], [inputs, inputs], transposed=False)
    stacked.write(folder / "stacked")
    imatrix = {
        "blk.0.ffn_gate.weight": (inputs[:1] ** 2, [4]),
        "blk.0.ffn_gate_up_exps.weight": (inputs[:2] ** 2, [4, 0]),
    }
    (folder / "gguf").write_bytes(gguf_imatrix(imatrix))
    (folder / "legacy").write_bytes(legacy_imatrix(imatrix))


def main(root: Path) -> None:
    for name in "fixtures", "seeds":
        shutil.rmtree(root / name, ignore_errors=True)
    fixtures, seeds = root / "fixtures", root / "seeds"
    targets = "calibration", "file", "folder", "options", "pickle", "record"
    for folder in fixtures, *(seeds / name for name in targets):
        folder.mkdir(parents=True)
    tool = Tool(default_executable(), fixtures, ("--no-report",))
    write_fixtures(tool)
    write_file_seeds(tool, seeds / "file")
    write_pickle_seeds(seeds)
    write_folder_seeds(fixtures, seeds / "folder")
    write_calibration_seeds(fixtures, seeds / "calibration")
    for number, line in enumerate(COMMAND_LINES):
        (seeds / "options" / str(number)).write_text(line.replace(" ", "\n"))
    (seeds / "record/resealed").write_bytes(b"\1" + bytes(32) + b"\xff" * 32)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
