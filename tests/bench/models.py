"""The benchmark's inputs, generated on first use and kept in a work folder."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.bench.gguf import write_gguf
from tests.support.llama import COLUMN_SIGMA, ROW_SIGMA, WEIGHT_SIGMA, Llama
from tests.support.model_folder import shard_name, split_evenly, write_index, write_json
from tests.support.safetensors_file import header_for

Shapes = Mapping[str, tuple[int, ...]]

SHARDS = 4
BF16_BYTES = 2
PIECE_ELEMENTS = 1 << 20
EXPERTS_PER_LAYER = 256
ADAPTER_RANK = 64


@dataclass(frozen=True)
class Model:
    shapes: Callable[[], Shapes]
    llama: Llama | None = None
    one_file: bool = False
    quantized_from: str = ""

    def size_bytes(self) -> int:
        return BF16_BYTES * sum(map(math.prod, self.shapes().values()))


def _llama(layers: int, vocab: int) -> Model:
    """Llama-3-8B's layers."""
    llama = Llama(4096, 14336, layers, heads=32, kv_heads=8, vocab=vocab)
    return Model(llama.shapes, llama)


def _experts(count: int, shape: tuple[int, int], one_file: bool = False) -> Model:
    def name(number: int) -> str:
        layer, expert = divmod(number // 3, EXPERTS_PER_LAYER)
        part = ("gate", "up", "down")[number % 3]
        return f"model.layers.{layer}.mlp.experts.{expert}.{part}_proj.weight"

    return Model(lambda: {name(number): shape for number in range(count)}, one_file=one_file)


def catalogue(shrink: int) -> dict[str, Model]:
    """`shrink` divides the size of the 16 GB model and of the MoE model."""
    dense = _llama(32 // shrink, 128256 // shrink)
    return {
        "dense": dense,
        "dense-file": Model(dense.shapes, one_file=True),
        "dense-fp8": Model(dense.shapes, quantized_from="dense"),
        "moe": _experts(50_000, (256 // shrink, 512)),
        "qwen3-moe": _experts(12 * 128 * 3, (768 // shrink, 2048)),  # 12 layers of Qwen3-30B-A3B
        "1.6gb": _llama(3, 16384),
        "1gb": _llama(2, 8192),
        "4gb": _llama(8, 32768),
        "128mb": _experts(16, (1024, 4096), one_file=True),
        "16mb": _experts(8, (1024, 1024), one_file=True),
        "1mb": _experts(2, (512, 512), one_file=True),
        "10k-tensors": _experts(10_000, (8, 32), one_file=True),
        "100k-tensors": _experts(100_000, (8, 32), one_file=True),
    }


@cache
def _normal_values() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(4 * PIECE_ELEMENTS, dtype=np.float32)


def _weights(rows: int, columns: int, tensor_seed: int, piece_seed: int) -> NDArray[np.uint16]:
    """Windows of one pool of normal values: drawing 8 billion would take minutes."""
    pool = _normal_values()

    def window(seed: int, count: int) -> NDArray[np.float32]:
        start = seed * 2654435761 % (len(pool) - count)
        return pool[start : start + count]

    values = window(piece_seed, rows * columns).reshape(rows, columns)
    values = values * np.exp(COLUMN_SIGMA * window(tensor_seed + 1, columns))
    values *= WEIGHT_SIGMA * np.exp(ROW_SIGMA * window(piece_seed + 2, rows))[:, None]
    return np.ascontiguousarray(values.view(np.uint16)[:, 1::2])


def _pieces(shapes: Shapes, offset: int) -> Iterator[tuple[int, int, int, int]]:
    """Rows, columns, the tensor's offset in the file, and the piece's."""
    for shape in shapes.values():
        rows, columns, start = math.prod(shape[:-1]), shape[-1], offset
        step = PIECE_ELEMENTS // columns
        for first in range(0, rows, step):
            count = min(step, rows - first)
            yield count, columns, start, offset
            offset += count * columns * BF16_BYTES


def _write_files(files: Mapping[Path, Shapes]) -> None:
    def write(descriptor: int, pieces: list[tuple[int, int, int, int]]) -> None:
        for rows, columns, start, offset in pieces:
            data = _weights(rows, columns, start + descriptor, offset + descriptor).data
            if os.pwrite(descriptor, data, offset) != data.nbytes:
                raise OSError("the work folder's disk is full")

    _normal_values()
    lanes = max(1, len(os.sched_getaffinity(0)) // len(files))
    with ExitStack() as stack, ThreadPoolExecutor(lanes * len(files)) as pool:
        tasks = []
        for path, shapes in files.items():
            file = stack.enter_context(path.open("wb", buffering=0))
            start = file.write(header_for({name: ("BF16", s) for name, s in shapes.items()}))
            pieces = list(_pieces(shapes, start))
            tasks += [pool.submit(write, file.fileno(), pieces[n::lanes]) for n in range(lanes)]
        for task in tasks:
            task.result()


def _write_folder(folder: Path, shapes: Shapes, config: Mapping[str, Any]) -> None:
    sizes = {name: BF16_BYTES * math.prod(shape) for name, shape in shapes.items()}
    shards = split_evenly(sizes, SHARDS)
    folder.mkdir()
    _write_files(
        {
            folder / shard_name(number, len(shards)): {name: shapes[name] for name in names}
            for number, names in enumerate(shards, 1)
        }
    )
    write_index(folder, shards, sum(sizes.values()))
    write_json(folder / "config.json", config)


def weight_files(path: Path) -> list[Path]:
    return sorted(path.glob("*.safetensors")) if path.is_dir() else [path]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def load_into_cache(path: Path) -> None:
    def read(file: Path) -> None:
        with file.open("rb", buffering=0) as stream:
            buffer = bytearray(4 << 20)
            while stream.readinto(buffer):
                pass

    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(read, weight_files(path)))


def drop_from_cache(path: Path) -> None:
    for file in weight_files(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Store:
    """Makes models on demand. When the disk is short, it deletes those not in use."""

    def __init__(self, work: Path, shrink: int, executable: Path, maker: Path | None) -> None:
        self.folder = work / ("models" if shrink == 1 else f"models-shrunk-{shrink}")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.models = catalogue(shrink)
        self.executable, self.maker = executable, maker

    def path(self, name: str) -> Path:
        return self.folder / (f"{name}.safetensors" if self.models[name].one_file else name)

    def provide(self, names: Collection[str]) -> None:
        """Afterwards these models are in the page cache, and no page of them is dirty."""
        sources = {self.models[name].quantized_from for name in names} - {""}
        needed = [*sources.difference(names), *sorted(names)]
        sizes = {name: self.models[name].size_bytes() for name in needed}
        missing = [name for name in needed if not self.path(name).exists()]
        self._make_room(sum(sizes[name] for name in missing) + max(sizes.values()), needed)
        for name in missing:
            self._make(name)
        os.sync()
        for name in names:
            load_into_cache(self.path(name))

    def statistics(self, name: str) -> Path:
        path = self.folder / f"{name}-statistics.safetensors"
        if not path.exists():
            command = "-m", "tests.bench.calibrating", "statistics", self.path(name), path
            subprocess.run([sys.executable, *command, self.executable], check=True, stdout=2)
        return path

    def adapter(self, name: str) -> Path:
        """For every projection."""
        path = self.folder / f"{name}-adapter.safetensors"
        shapes: dict[str, tuple[int, ...]] = {}
        for weight, shape in self.models[name].shapes().items():
            if weight.endswith("_proj.weight"):
                shapes[weight.replace("weight", "lora_up.weight")] = shape[0], ADAPTER_RANK
                shapes[weight.replace("weight", "lora_down.weight")] = ADAPTER_RANK, shape[1]
        if not path.exists():
            _write_files({path: shapes})
        return path

    def gguf(self, name: str) -> Path:
        path, llama = self.folder / f"{name}.gguf", self.models[name].llama
        if llama and not path.exists():
            write_gguf(path, llama, weight_files(self.path(name)))
        return path

    def _make_room(self, size_bytes: int, keep: Collection[str]) -> None:
        # The dense model goes last, since most stages use it.
        for name in sorted(self.models, key=lambda name: name == "dense"):
            if name not in keep and shutil.disk_usage(self.folder).free < 1.1 * size_bytes:
                remove(self.path(name))

    def _make(self, name: str) -> None:
        model = self.models[name]
        unfinished = self.folder / f"unfinished-{self.path(name).name}"
        remove(unfinished)
        if model.quantized_from:
            source = self.path(model.quantized_from)
            command = [self.executable, "quantize", source, "-o", unfinished, "-q", "--no-report"]
            subprocess.run([str(word) for word in command], check=True)
        elif model.llama and self.maker:
            size = f"--layers={model.llama.layers}", f"--vocab={model.llama.vocab}"
            subprocess.run([sys.executable, self.maker, unfinished, *size], check=True, stdout=2)
        elif model.one_file:
            _write_files({unfinished: model.shapes()})
        else:
            config = model.llama.config() if model.llama else {"model_type": "qwen3_moe"}
            _write_folder(unfinished, model.shapes(), config)
        unfinished.rename(self.path(name))
