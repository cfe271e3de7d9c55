"""Tensors that are needed later: on the device while there is room, else in a temporary file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import BinaryIO

import torch

from fp8conv.calibrate.errors import CalibrationError

Fetch = Callable[[], torch.Tensor]


def temporary_folder() -> str:
    # As for fp8conv: /tmp is often memory.
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp")


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The memory of a contiguous tensor on the host."""
    return memoryview(tensor.view(-1).view(torch.uint8).numpy())


class Stash:
    def __init__(self, room_bytes: int) -> None:
        self._room_bytes = self._left_bytes = room_bytes
        self._file: BinaryIO | None = None

    def put(self, tensor: torch.Tensor) -> Fetch:
        """`tensor` must not change afterwards."""
        tensor = tensor.detach()
        if tensor.nbytes <= self._left_bytes:
            self._left_bytes -= tensor.nbytes
            return lambda: tensor
        return self._spill(tensor)

    def _spill(self, tensor: torch.Tensor) -> Fetch:
        shape, dtype, device = tensor.shape, tensor.dtype, tensor.device
        try:
            file = self._file or tempfile.TemporaryFile(dir=temporary_folder())  # noqa: SIM115
            self._file = file
            offset = file.seek(0, os.SEEK_END)
            file.write(bytes_of(tensor.contiguous().cpu()))
            file.flush()
        except OSError as error:
            raise CalibrationError(
                f"{temporary_folder()}: {error.strerror}; point TMPDIR to a folder with room, or "
                "use fewer --tokens"
            ) from error

        def fetch() -> torch.Tensor:
            host = torch.empty(shape, dtype=dtype)
            file.seek(offset)
            file.readinto(bytes_of(host))  # type: ignore[attr-defined]
            return host.to(device)

        return fetch

    def clear(self) -> None:
        self._left_bytes = self._room_bytes
        file, self._file = self._file, None
        if file:
            file.close()
