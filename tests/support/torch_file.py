"""Writes files as torch.save does, with Python's own pickler and stand-ins for PyTorch's classes.

tests/interop/test_pytorch.py checks that torch.load reads them.
"""

import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.support.tensor import Tensor

MAGIC = 0x1950A86A20F9469CFC6C
CLASSES = {"F32": "Float", "F16": "Half", "BF16": "BFloat16", "I64": "Long", "I32": "Int"}


@dataclass(frozen=True)
class Global:
    name: str

    def __call__(self) -> None:
        """The pickler insists on something that could be called."""


class Call:
    def __init__(self, name: str, *arguments: object, state: object = None) -> None:
        self.reduced = Global(name), arguments, state

    def __reduce__(self) -> Any:
        return self.reduced


@dataclass(frozen=True, eq=False)
class Storage:
    values: Tensor


def view(
    storage: Storage, offset: int, shape: Sequence[int], strides: Sequence[int], *flags: object
) -> Call:
    hooks: OrderedDict[int, None] = OrderedDict()
    arguments = storage, offset, tuple(shape), tuple(strides), False, hooks
    return Call("torch._utils._rebuild_tensor_v2", *arguments, *flags)


def whole(tensor: Tensor) -> Call:
    strides = [int(np.prod(tensor.shape[i + 1 :])) for i in range(len(tensor.shape))]
    return view(Storage(tensor), 0, tensor.shape, strides)


def state_dict(tensors: Mapping[str, Tensor]) -> OrderedDict[str, Call]:
    return OrderedDict((name, whole(tensor)) for name, tensor in tensors.items())


def module(parameters: Mapping[str, Call | None], **attributes: object) -> Call:
    state = {"training": True, "_parameters": parameters, "_buffers": {}, "_modules": {}}
    return Call("models.Net", state=state | attributes)


class _Pickler(pickle._Pickler):
    def __init__(self, protocol: int, legacy: bool) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, protocol)
        self.legacy = legacy
        self.keys: dict[Storage, str] = {}

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, Storage):
            return None
        key = self.keys.setdefault(value, str(len(self.keys)))
        kind = Global(f"torch.{CLASSES[value.values.dtype]}Storage")
        return "storage", kind, key, "cpu", value.values.stored.size, *[None] * self.legacy

    def save(self, value: object, save_persistent_id: bool = True) -> None:
        if isinstance(value, Global):
            opcode = b"c%s\n%s\n" % tuple(value.name.encode().rsplit(b".", 1))
            self.write(opcode)  # type: ignore[attr-defined]
        else:
            super().save(value, save_persistent_id)  # type: ignore[misc]


def zip_of(members: Mapping[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content, method)
    return buffer.getvalue()


def members_of(root: object, protocol: int = 2, big_endian: bool = False) -> dict[str, bytes]:
    pickler = _Pickler(protocol, legacy=False)
    pickler.dump(root)
    members = {"data.pkl": pickler.output.getvalue(), "version": b"3\n"}
    for storage, key in pickler.keys.items():
        stored = storage.values.stored
        members[f"data/{key}"] = (stored.byteswap() if big_endian else stored).tobytes()
    return members | {"byteorder": b"big" if big_endian else b"little"}


def zipped(root: object, protocol: int = 2) -> bytes:
    return zip_of(members_of(root, protocol))


def legacy(root: object, protocol: int = 2) -> bytes:
    pickler = _Pickler(protocol, legacy=True)
    pickler.dump(root)
    arrays = dict(sorted((key, storage.values.stored) for storage, key in pickler.keys.items()))
    parts = [pickle.dumps(value, protocol) for value in (MAGIC, 1001, {"little_endian": True})]
    parts += [pickler.output.getvalue(), pickle.dumps(list(arrays), protocol)]
    return b"".join(parts + [struct.pack("<q", a.size) + a.tobytes() for a in arrays.values()])
