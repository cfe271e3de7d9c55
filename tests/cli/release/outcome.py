"""Runs a line of shell as a user's script would, and describes what that script can rely on."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np

from tests.support.model_folder import fingerprint
from tests.support.safetensors_file import from_bytes
from tests.support.tool import HANG_SECONDS, Tool, parse_strictly

JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def input_checksum(path: Path) -> str:
    return checksum(json.dumps(fingerprint(path)).encode() if path.is_dir() else path.read_bytes())


def inputs_named(line: str, inputs: dict[str, Path]) -> dict[str, Path]:
    words = re.findall(r"[\w.][\w.-]*", line)
    return {name: path for name, path in inputs.items() if name in words}


def copy_inputs(folder: Path, inputs: dict[str, Path]) -> None:
    for name, path in inputs.items():
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / name)


def run_line(tool: Tool, line: str) -> subprocess.CompletedProcess[str]:
    script = f'fp8conv() {{ "$FP8CONV" "$@"; }}\n{line}'
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=tool.cwd,
        env=tool.environment() | {"FP8CONV": os.fspath(tool.executable)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        timeout=HANG_SECONDS,
    )


def key_types(report) -> dict[str, str]:
    """As in {"tensors[].snr_db": "null|number"}."""
    types = defaultdict(set)

    def visit(path, value):
        types[path].add(JSON_TYPES[type(value)])
        if isinstance(value, dict):
            for key, member in value.items():
                visit(f"{path}.{key}", member)
        # A later release may have no more reason to warn.
        elif isinstance(value, list) and path != "warnings":
            for item in value:
                visit(f"{path}[]", item)

    for key, member in report.items():
        visit(key, member)
    return {path: "|".join(sorted(names)) for path, names in sorted(types.items())}


def describe_array(array, dtype=None) -> str:
    shape = ",".join(map(str, array.shape))
    return f"{dtype or array.dtype.name} [{shape}] {checksum(array.tobytes())}"


def describe_tensors(name: str, content: bytes) -> dict[str, str]:
    """Empty for a file without tensors. Headers and configs are left out: they may be corrected."""
    stem, _, extension = name.rpartition(".")
    if extension == "gz":
        return describe_tensors(stem, gzip.decompress(content))
    if extension == "safetensors":
        tensors = from_bytes(content, name)
        return {key: describe_array(t.stored, t.dtype) for key, t in sorted(tensors.items())}
    if extension == "npz":
        with np.load(io.BytesIO(content)) as arrays:
            return {k: describe_array(arrays[k]) for k in sorted(arrays) if k != "__metadata__"}
    if extension == "npy":
        return {"tensor": describe_array(np.load(io.BytesIO(content)))}
    if extension in ("raw", "bin"):
        return {"tensor": describe_array(np.frombuffer(content, np.uint8))}
    return {}


def describe_outputs(folder: Path, before: dict[str, str]) -> dict[str, dict]:
    """The files that are new or changed since the fingerprint `before`."""
    files, reports = {}, {}
    for name, digest in fingerprint(folder).items():
        # What a .partial folder holds is scratch.
        if digest == before.get(name) or ".partial/" in name:
            continue
        content = (folder / name).read_bytes()
        if name.endswith("report.json"):
            reports[name] = key_types(parse_strictly(content.decode()))
        else:
            files[name] = describe_tensors(name, content)
    return {"files": files, "reports": reports}
