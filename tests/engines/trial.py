"""Quantizes a model, has an engine load it, and compares what it holds with dequantize's values."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tests.engines.adapter import Adapter, RunFailed
from tests.engines.model import Model, read_tensors
from tests.engines.provenance import Provenance
from tests.support.tool import default_executable

RECIPES = {
    "row": "--layout compressed-tensors --scale row",
    "tensor": "--layout compressed-tensors --scale tensor",
    "block": "--layout compressed-tensors --scale block",
    "group": "--layout compressed-tensors --scale group:128",
    "mxfp8": "--layout compressed-tensors --format mxfp8",
    "mxfp6": "--layout compressed-tensors --format mxfp6",
    "nvfp4": "--layout compressed-tensors --format nvfp4",
    "mxfp4": "--layout compressed-tensors --format mxfp4",
    "int8": "--layout compressed-tensors --format int8",
    "int4": "--layout compressed-tensors --format int4",
    "fp8": "--layout fp8",
    "gpt-oss": "--layout gpt-oss",
}
MIXES = (
    *("row&nvfp4", "block&nvfp4", "row&int4", "int8&int4"),
    *("row&mxfp6", "mxfp6&nvfp4", "row&mxfp6&nvfp4"),
)
# SGLang cuts these from kv_b_proj and rounds them to FP8 once more.
REQUANTIZED = ".w_kc", ".w_vc"
FP8_ERROR = 0.04
COARSEST_ERROR = 0.2  # above that of any format; a slice in the wrong place has about 1.4


@dataclass
class Output:
    """One run of quantize."""

    status: int
    messages: str
    report: dict[str, Any]

    @property
    def quantized(self) -> list[str]:
        return [row["name"] for row in self.report["tensors"] if row["action"] == "quantized"]

    def verdict(self, engine: str) -> str:
        rows = self.report["inputs"][0].get("engines", [])
        return next((str(row["status"]) for row in rows if row["engine"] == engine), "")


@dataclass
class Outcome:
    """`failure` is empty, or one of the catalog's words for a failure."""

    failure: str = ""
    detail: str = ""
    suspects: list[str] = field(default_factory=list)  # tensors of the parameters that are wrong


def run(*arguments: object, catalog: Path | None = None) -> "subprocess.CompletedProcess[str]":
    command = [default_executable(), *arguments, "--threads=1", "--device=cpu", "-q"]
    environment = os.environ | {"FP8CONV_ARCHITECTURES": str(catalog or "")}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


def is_close(name: str, held: Tensor, expected: Tensor) -> bool:
    """Engines round the product of code and scale, and some the scale, to bf16 or f16."""
    if held.shape != expected.shape:
        return False
    if name.endswith(REQUANTIZED):
        return _is_near(held, expected, FP8_ERROR)
    return bool(torch.allclose(held.float(), expected.float(), 2**-6, 2**-23, equal_nan=True))


def stack_again(name: str, original: Tensor, slices: Mapping[str, Tensor]) -> Tensor:
    """The original's values tell the order, so that a wrong split cannot cancel out."""
    layer = re.sub(r"\.(experts\.\w+|\w+put_linear\.weight)$", "", name)
    has_gate = bool(re.search("gate_up|input_linear", name))
    parts = ("gate_proj", "up_proj") if has_gate else ("down_proj",)
    names = [[f"{layer}.experts.{e}.{part}.weight" for part in parts] for e in range(len(original))]
    stack = torch.stack([torch.cat([slices[part] for part in expert]) for expert in names])
    for candidate in (stack, stack.transpose(1, 2)):
        if candidate.shape == original.shape and _is_near(candidate, original):
            return candidate
    raise AssertionError(f"the slices of {name} are not its values")


def _is_near(values: Tensor, original: Tensor, bound: float = COARSEST_ERROR) -> bool:
    difference = values.float() - original.float()
    return bool(difference.norm() <= bound * original.float().norm())


class Trials:
    """For one engine and one model. `cache` is a folder for outcomes, by the output's bytes."""

    def __init__(self, adapter: Adapter, model: Model, scratch: Path, cache: Path) -> None:
        self.adapter, self.model, self.scratch, self.cache = adapter, model, scratch, cache
        self.folder = scratch / "quantized"

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.adapter, self.model, self.scratch)

    def quantize(self, options: Sequence[str], catalog: Path | None = None) -> Output:
        shutil.rmtree(self.folder, ignore_errors=True)
        arguments = self.model.folder, "-o", self.folder, "--report=-", *options
        done = run("quantize", *arguments, catalog=catalog)
        assert done.returncode in (0, 1, 2), done.stderr
        return Output(done.returncode, done.stderr, json.loads(done.stdout))

    def quantize_again(
        self, first: Output, options: Sequence[str], catalog: Path | None = None
    ) -> Output:
        """The last output, once more. Its rows still name the model's own tensors."""
        source = self.scratch / "first"
        shutil.rmtree(source, ignore_errors=True)
        arguments = self.folder.rename(source), "-o", self.folder, "--report=-", *options
        done = run("quantize", *arguments, catalog=catalog)
        report = json.loads(done.stdout)
        # Sizes that the first recipe had to leave wide may suit this one.
        new = {r["name"]: r for r in report.get("tensors", []) if r["action"] == "quantized"}
        rows = [new.get(row["name"], row) for row in first.report["tensors"]]
        return Output(done.returncode, done.stderr, report | {"tensors": rows})

    def load(self, output: Output) -> Outcome:
        """Of the last output."""
        digest = hashlib.sha256(self.model.case.encode())
        for path in sorted(self.folder.glob("*.*")):
            digest.update(path.read_bytes())
        saved = self.cache / f"{digest.hexdigest()[:32]}.json"
        if not saved.exists():
            saved.write_text(json.dumps(asdict(self._compare(output))))
        return Outcome(**json.loads(saved.read_text()))

    def _dequantized(self, output: Output) -> dict[str, Tensor]:
        folder = self.scratch / "dequantized"
        shutil.rmtree(folder, ignore_errors=True)
        done = run("dequantize", self.folder, "-o", folder, "--no-report")
        assert done.returncode == 0, done.stderr
        values, originals = read_tensors(folder), self.model.tensors
        changed = {
            name: values[name] if name in values else stack_again(name, originals[name], values)
            for name in output.quantized
        }
        far = [name for name, value in changed.items() if not _is_near(value, originals[name])]
        assert not far, f"dequantize does not restore {far}"
        return changed

    def _compare(self, output: Output) -> Outcome:
        try:
            held = self.adapter.load(self.folder).values
        except RunFailed as error:
            return Outcome(error.stage, describe(error.__cause__ or error))
        except Exception as error:
            return Outcome("error", describe(error))
        expected = self.provenance.held_for(self._dequantized(output))
        wrong = [k for k, v in expected.items() if k not in held or not is_close(k, held[k], v)]
        if not wrong:
            return Outcome()
        suspects = {source for name in wrong for source in self.provenance.sources.get(name, [])}
        only_draft = all(name.startswith("draft.") for name in wrong)
        detail = f"{len(wrong)} parameters, such as {wrong[0]}"
        return Outcome("draft" if only_draft else "wrong", detail, sorted(suspects))


def describe(error: BaseException) -> str:
    # The cause of an error from another process is its traceback there.
    is_remote = type(error.__cause__).__name__ == "ChildTraceback"
    trace = str(error.__cause__) if is_remote else "".join(traceback.format_tb(error.__traceback__))
    place = ":".join(["", *re.findall(r'([\w.]+)", line (\d+)', trace)][-1])
    return f"{place} {type(error).__name__}: {' '.join(str(error).split())[:200]}"
