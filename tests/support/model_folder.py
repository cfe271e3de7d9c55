"""Reads and writes Hugging Face model folders."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import Tensor

INDEX = "model.safetensors.index.json"


def shard_name(number: int, count: int) -> str:
    return f"model-{number:05}-of-{count:05}.safetensors"


def split_evenly(sizes: Mapping[str, int], shard_count: int) -> list[list[str]]:
    """Cut the names, in order, into shards of about equal size."""
    shards: list[list[str]] = [[] for _ in range(shard_count)]
    total, before = sum(sizes.values()), 0
    for name, size in sizes.items():
        shards[before * shard_count // total].append(name)
        before += size
    return [names for names in shards if names]


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def write_index(folder: Path, shards: Sequence[Sequence[str]], total_size: int) -> None:
    weight_map = {
        name: shard_name(number, len(shards))
        for number, names in enumerate(shards, 1)
        for name in names
    }
    write_json(folder / INDEX, {"metadata": {"total_size": total_size}, "weight_map": weight_map})


def write_folder(
    folder: Path, shards: Sequence[Mapping[str, Tensor]], config: Mapping[str, Any]
) -> Path:
    """One shard becomes model.safetensors with no index, as transformers saves it."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    if len(shards) == 1:
        write_file(folder / "model.safetensors", shards[0])
        return folder
    for number, tensors in enumerate(shards, 1):
        write_file(folder / shard_name(number, len(shards)), tensors)
    total_size = sum(tensor.stored.nbytes for tensors in shards for tensor in tensors.values())
    write_index(folder, [list(tensors) for tensors in shards], total_size)
    return folder


def read_folder(folder: Path) -> dict[str, Tensor]:
    """Every tensor, after checking that the index describes the shards exactly."""
    if not (folder / INDEX).exists():
        return read_file(folder / "model.safetensors")
    index = json.loads((folder / INDEX).read_text())
    tensors, found_in = {}, {}
    for shard in sorted(set(index["weight_map"].values())):
        for name, tensor in read_file(folder / shard).items():
            assert name not in tensors, f"{name} is in two shards"
            tensors[name], found_in[name] = tensor, shard
    assert index["weight_map"] == found_in, f"{folder}: the index disagrees with the shards"
    total_size = sum(tensor.stored.nbytes for tensor in tensors.values())
    assert index["metadata"]["total_size"] == total_size, f"{folder}: total_size is {total_size}"
    return tensors


def read_config(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_text()))


def fingerprint(folder: Path) -> dict[str, str]:
    """A digest of every file below the folder, hidden ones too, by relative path."""
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def read_model(path: Path) -> dict[str, Tensor]:
    return read_folder(path) if path.is_dir() else read_file(path)


def weight_file_bytes(path: Path) -> int:
    files = path.rglob("*.safetensors") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)
