"""The statistics file: tensors are streamed out, and the name appears when it is whole."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fp8conv.calibrate.errors import CalibrationError

if TYPE_CHECKING:
    import torch

_VERSION = 1
_DTYPES = {"torch.float32": "F32", "torch.int32": "I32", "torch.bfloat16": "BF16"}


class StatisticsFile:
    def __init__(self, path: Path, force: bool) -> None:
        self.path = path
        self.inputs: dict[str, dict[str, int]] = {}
        self.layers: dict[str, dict[str, Any]] = {}
        self.attention: dict[str, dict[str, float]] = {}
        self._force = force
        self._tensors: dict[str, dict[str, Any]] = {}
        self._check_name()
        # The header comes first but is known last, so the data waits in a file without a name.
        try:
            self._data = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        except OSError as error:
            raise CalibrationError(f"{path}: {error.strerror}") from error

    def __enter__(self) -> StatisticsFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._data.close()

    def _check_name(self) -> None:
        if self.path.exists() and not self.path.is_file():
            raise CalibrationError(f"{self.path}: it is not a regular file; name one")
        if os.path.lexists(self.path) and not self._force:
            raise CalibrationError(f"{self.path}: it exists; -f replaces it")

    def spare(self, inputs: Iterable[Path]) -> None:
        """Refuses, even with force, to replace one of `inputs` but for earlier statistics."""
        if self.path.exists() and any(p.exists() and p.samefile(self.path) for p in inputs):
            with self.path.open("rb") as file:
                if b'"fp8conv_calibration"' not in file.read(64):
                    raise CalibrationError(f"{self.path}: it is an input; name another output")

    def add(self, name: str, tensor: torch.Tensor) -> None:
        import torch

        start = self._data.tell()
        self._data.write(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
        self._tensors[name] = {
            "dtype": _DTYPES[str(tensor.dtype)],
            "shape": list(tensor.shape),
            "data_offsets": [start, self._data.tell()],
        }

    def _header(self, tokens: int, source: str) -> bytes:
        entry = {
            "version": _VERSION,
            "tokens": tokens,
            "source": source,
            "inputs": self.inputs,
            "layers": self.layers,
            "attention": self.attention,
        }
        encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
        text = encode({"__metadata__": {"fp8conv_calibration": encode(entry)}, **self._tensors})
        text += " " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text.encode()

    def publish(self, tokens: int, source: str) -> None:
        draft = self.path.with_name(f".fp8conv-calibrate-{secrets.token_hex(6)}")
        try:
            with draft.open("xb") as file:
                file.write(self._header(tokens, source))
                self._data.seek(0)
                shutil.copyfileobj(self._data, file, 1 << 22)
            self._check_name()
            draft.replace(self.path)
        except OSError as error:
            raise CalibrationError(f"{self.path}: {error.strerror}") from error
        finally:
            draft.unlink(missing_ok=True)
