"""Reads and writes safetensors. The reader refuses what the reference reader refuses."""

import io
import json
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tests.support.tensor import STORAGE, Tensor


def frame_header(header: Mapping[str, Any]) -> bytes:
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def header_for(
    entries: Mapping[str, tuple[str, Sequence[int]]], metadata: Mapping[str, str] | None = None
) -> bytes:
    """The start of a file that holds tensors of these types and shapes, in this order."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"} if metadata is None else metadata}
    begin = 0
    for name, (dtype, shape) in entries.items():
        end = begin + math.prod(shape) * np.dtype(STORAGE[dtype]).itemsize
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [begin, end]}
        begin = end
    return frame_header(header)


def to_bytes(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    header = header_for({name: (t.dtype, t.shape) for name, t in tensors.items()}, metadata)
    return b"".join([header, *(tensor.stored.tobytes() for tensor in tensors.values())])


def write_file(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> Path:
    path.write_bytes(to_bytes(tensors, metadata))
    return path


def in_reference_order(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As the reference writer lays them out: the widest type first, and then by name."""
    return dict(sorted(tensors.items(), key=lambda item: (-item[1].stored.itemsize, item[0])))


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(pairs)) == len(pairs), f"a key is repeated among {[key for key, _ in pairs]}"
    return dict(pairs)


def read_header(file: BinaryIO) -> dict[str, Any]:
    (length,) = struct.unpack("<Q", file.read(8))
    return dict(json.loads(file.read(length).decode(), object_pairs_hook=_refuse_repeats))


def read_metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        metadata = dict(read_header(file).get("__metadata__", {}))
    assert all(isinstance(value, str) for value in metadata.values()), f"{path}: {metadata}"
    return metadata


def from_bytes(content: bytes, origin: object = "the stream") -> dict[str, Tensor]:
    """The tensors in the order of their bytes."""
    file = io.BytesIO(content)
    header = read_header(file)
    header.pop("__metadata__", None)
    data = memoryview(content)[file.tell() :]
    tensors, position = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        begin, end = entry["data_offsets"]
        assert begin == position, f"{origin}: a hole or an overlap before {name}"
        stored = np.frombuffer(data[begin:end], STORAGE[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = Tensor(entry["dtype"], stored)
        position = end
    assert position == len(data), f"{origin}: {len(data)} bytes of data, {position} described"
    return tensors


def read_file(path: Path) -> dict[str, Tensor]:
    return from_bytes(path.read_bytes(), path)
