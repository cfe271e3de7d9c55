"""A checkpoint's tensors by their own names. fp8conv lists them and decodes the quantized ones."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import torch

import fp8conv
from fp8conv.calibrate.errors import CalibrationError, CalibrationWarning, first_line
from fp8conv.calibrate.stash import bytes_of

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_READERS = 8

Tensors = dict[str, torch.Tensor]


def _locate(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    if Path(model).exists():
        raise CalibrationError(f"{model}: it is a file; name the model's folder")
    address = re.fullmatch(r"(?:hf://)?(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(.+))?", model)
    if not address:
        raise CalibrationError(f"{model}: no such folder")
    from huggingface_hub import snapshot_download

    try:
        for weights in "*.safetensors", "pytorch_model*.bin":
            folder = Path(
                snapshot_download(
                    address[1],
                    revision=address[2] and unquote(address[2]),
                    allow_patterns=[weights, "*.json", "*.jinja", "*.model", "*.txt", "*.py"],
                    ignore_patterns=["*/*", "consolidated*"],
                )
            )
            if any(folder.glob(weights)):
                break
        return folder
    except Exception as error:
        raise CalibrationError(
            f"{model}: no such folder, and the Hub does not give it ({first_line(error)})"
        ) from error


def _failure(messages: bytes) -> CalibrationError:
    lines = messages.decode(errors="replace").strip().splitlines() or ["fp8conv failed"]
    return CalibrationError(lines[-1].removeprefix("fp8conv: "))


def _read_header(stream: IO[bytes]) -> dict[str, Any]:
    header: dict[str, Any] = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    header.pop("__metadata__", None)
    return header


class Checkpoint:
    def __init__(self, model: str, device: torch.device) -> None:
        self.folder = _locate(model).absolute()
        self.device = device
        if not (self.folder / "config.json").is_file():
            raise CalibrationError(f"{model}: it has no config.json, so transformers cannot run it")
        listing = subprocess.run(
            [fp8conv.executable(), "inspect", self.folder, "--json", "--no-report"],
            capture_output=True,
            check=False,
        )
        if listing.returncode:
            raise _failure(listing.stderr)
        tensors = json.loads(listing.stdout)["tensors"]
        if unscaled := sum(tensor.get("layout") == "plain" for tensor in tensors):
            warnings.warn(
                f"{model}: {unscaled} FP8 tensors have no scale and are taken for plain casts; if "
                "their scales were lost, calibrate the original model",
                CalibrationWarning,
                stacklevel=3,
            )
        self.names = [tensor["name"] for tensor in tensors]
        self._quantized = {tensor["name"] for tensor in tensors if "layout" in tensor}
        self._files = {tensor["name"]: Path(tensor["file"]) for tensor in tensors}
        self._headers: dict[Path, tuple[int, dict[str, Any]]] = {}
        self._readers = ThreadPoolExecutor(_READERS)
        self._background = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[str, ...], Future[Tensors]] = {}

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *_: object) -> None:
        self._background.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)

    def read(self, names: Sequence[str]) -> Tensors:
        ahead = self._ahead.pop(tuple(names), None)
        tensors = ahead.result() if ahead else self._read(names)
        return {name: t.to(self.device, non_blocking=True) for name, t in tensors.items()}

    def read_ahead(self, names: Sequence[str]) -> None:
        """Keeps a GPU fed. A CPU would gain little, and hold a second layer."""
        if self.device.type == "cuda":
            self._ahead = {tuple(names): self._background.submit(self._read, names)}

    def _read(self, names: Sequence[str]) -> Tensors:
        unscaled = [name for name in names if name not in self._quantized]
        plain = [name for name in unscaled if self._files[name].suffix == ".safetensors"]
        for path in {self._files[name] for name in plain} - self._headers.keys():
            with path.open("rb") as file:
                header = _read_header(file)
                self._headers[path] = file.tell(), header
        tensors = {
            name: self._allocate(self._headers[self._files[name]][1][name]) for name in plain
        }
        reads = self._readers.map(self._read_plain, plain, tensors.values())
        wide = "bf16" if self.device.type == "cuda" else "f32"
        decoded = self._decode([name for name in names if name in self._quantized], "--to", wide)
        unpickled = self._decode([name for name in unscaled if name not in tensors])
        list(reads)
        return tensors | decoded | unpickled

    def _allocate(self, entry: dict[str, Any]) -> torch.Tensor:
        shape, dtype = entry["shape"], _DTYPES[entry["dtype"]]
        if self.device.type != "cuda":
            return torch.empty(shape, dtype=dtype)
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)

    def _read_plain(self, name: str, tensor: torch.Tensor) -> None:
        path = self._files[name]
        start, header = self._headers[path]
        with path.open("rb") as file:
            file.seek(start + header[name]["data_offsets"][0])
            if file.readinto(bytes_of(tensor)) != tensor.nbytes:
                raise CalibrationError(f"{path}: it ends within {name}")

    def _decode(self, names: Sequence[str], *options: str) -> Tensors:
        if not names:
            return {}
        command = [str(fp8conv.executable()), "dequantize", str(self.folder), "-o", "-", "-q"]
        command += ["--no-report", "--device", "cpu", *options]
        command += [word for name in names for word in ("--only", name)]
        tensors: Tensors = {}
        with tempfile.TemporaryFile() as messages:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages) as process:
                stream: Any = process.stdout
                header = _read_header(stream) if stream.peek(1) else {}
                for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
                    tensors[name] = self._allocate(header[name])
                    stream.readinto(bytes_of(tensors[name]))
            if process.returncode:
                messages.seek(0)
                raise _failure(messages.read())
        return {name: tensors[name] for name in names}
