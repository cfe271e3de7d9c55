"""A model in a test's folder, and what must be true of that folder after a run."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support.llama import Llama, random_weights
from tests.support.model_folder import fingerprint, shard_name, split_evenly, write_folder
from tests.support.safetensors_file import header_for, write_file
from tests.support.tensor import Tensor
from tests.support.tool import assert_mentions, read_report

SHARDS = 6
LLAMA = Llama(hidden=256, intermediate=512, layers=4, heads=4, kv_heads=2, vocab=64)
WEIGHT = "model.layers.0.mlp.down_proj.weight"

# A shard has some 800,000 bytes, so reading this many of one is past its header and unfinished.
MIDWAY = 400_000


def shard(number: int) -> str:
    return shard_name(number, SHARDS)


def weights(shape: tuple[int, ...], seed: int = 0, dtype: str = "BF16") -> Tensor:
    return Tensor.of(dtype, random_weights(shape, seed))


def write_small_file(path: Path, seed: int = 0) -> Path:
    return write_file(path, {WEIGHT: weights((16, 64), seed)})


def write_sparse_file(path: Path, shape: tuple[int, int]) -> Path:
    """One bf16 tensor that takes no disk: zeros, between a first and a last row of weights."""
    rows, columns = shape
    with path.open("wb") as file:
        file.write(header_for({WEIGHT: ("BF16", shape)}))
        file.write(np.resize(weights((1, 4096), 1).stored, columns).tobytes())
        file.seek(2 * columns * (rows - 2), os.SEEK_CUR)
        file.write(np.resize(weights((1, 4096), 2).stored, columns).tobytes())
    return path


def write_model(folder: Path) -> Path:
    tensors = {name: weights(shape, n) for n, (name, shape) in enumerate(LLAMA.shapes().items())}
    groups = split_evenly({name: tensor.stored.nbytes for name, tensor in tensors.items()}, SHARDS)
    write_folder(folder, [{name: tensors[name] for name in g} for g in groups], LLAMA.config())
    (folder / "tokenizer.json").write_text('{"version": "1.0"}\n')
    return folder


@dataclass
class Scene:
    source: Path
    output: Path
    expected: dict[str, str]  # the fingerprint of an undisturbed run's output
    staged_names: dict[str, str]  # what the output's files are called in the work folder
    earlier: dict[str, str] | None = None  # of an output that was there before
    original: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.original = fingerprint(self.source)

    @property
    def arguments(self) -> tuple[object, ...]:
        return "quantize", self.source, "-o", self.output, *(["-f"] if self.earlier else [])

    @property
    def work(self) -> Path:
        return self.output.with_name(f".{self.output.name}.partial")

    def input_shard(self, number: int) -> str:
        return str(self.source / shard(number))

    def staged(self, name: str) -> Path:
        return self.work / self.staged_names[name]

    def add_earlier_output(self) -> None:
        write_folder(self.output, [{WEIGHT: weights((4, 32))}], LLAMA.config())
        self.earlier = fingerprint(self.output)

    def shards_resumed(self) -> int:
        return read_report(self.output)["inputs"][0].get("shards_resumed", 0)

    def assert_published(self) -> None:
        assert fingerprint(self.output) == self.expected
        assert [path.name for path in self.output.parent.glob(".*")] == []

    def assert_unpublished(self) -> None:
        assert (fingerprint(self.output) if self.output.exists() else None) == self.earlier

    def assert_failed(self, message: str, *causes: object) -> None:
        """Nothing was harmed, and both the message and the report name the causes."""
        assert fingerprint(self.source) == self.original
        self.assert_unpublished()
        assert_mentions(message, *causes)
        assert_report_blames(self.output, *causes)


def assert_report_blames(output: Path, *causes: object) -> None:
    report = read_report(output)
    assert report["status"] == "failed"
    assert_mentions(" ".join(text for e in report["errors"] for text in e.values()), *causes)
