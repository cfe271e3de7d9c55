"""Runs the executable under test."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor

ROOT = Path(__file__).resolve().parents[2]
FAILED, MISUSE, CHECK_FAILED = 1, 2, 3
HANG_SECONDS = 300

# By default a sanitizer exits with 1, which would pass for a refusal, or goes on after a finding.
SANITIZER_SETTINGS = {
    "ASAN_OPTIONS": "exitcode=99:handle_sigbus=0",  # else input is never mapped
    "UBSAN_OPTIONS": "exitcode=99:halt_on_error=1:print_stacktrace=1",
}


def default_executable() -> Path:
    return Path(os.environ.get("FP8CONV", ROOT / "build" / "fp8conv")).resolve()


def report_path(output: Path) -> Path:
    return output.with_name(output.name + ".report.json")


def parse_strictly(text: str) -> Any:
    """Python's parser takes NaN and Infinity, which are not JSON."""

    def refuse(constant: str) -> None:
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def read_report(output: Path) -> Any:
    return parse_strictly(report_path(output).read_text(encoding="utf-8"))


def by_name(report: Any) -> dict[str, Any]:
    return {entry["name"]: entry for entry in report["tensors"]}


def assert_mentions(message: str, *facts: object) -> None:
    missing = [str(fact) for fact in facts if str(fact).lower() not in message.lower()]
    assert not missing, f"{missing} not in: {message}"


@dataclass(frozen=True)
class Tool:
    executable: Path
    cwd: Path
    options: tuple[str, ...] = ()  # appended to every command
    variables: Mapping[str, str] = field(default_factory=dict)

    def using(self, *options: str, **variables: str) -> "Tool":
        return replace(
            self, options=self.options + options, variables={**self.variables, **variables}
        )

    def command(self, *arguments: object) -> list[str]:
        return [str(word) for word in (self.executable, *arguments, *self.options)]

    def environment(self) -> dict[str, str]:
        return {**os.environ, **SANITIZER_SETTINGS, **self.variables}

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(*arguments),
            cwd=self.cwd,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            timeout=HANG_SECONDS,
        )

    def run(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        result = self.attempt(*arguments)
        assert result.returncode == status, (
            f"{shlex.join(result.args)}\nexit {result.returncode}, not {status}\n{result.stderr}"
        )
        return result

    def refuse(self, *arguments: object, status: int = FAILED) -> str:
        """Require a failure with nothing on stdout, and return its message."""
        result = self.run(*arguments, status=status)
        assert result.stdout == "", f"a failed run printed: {result.stdout}"
        return result.stderr

    def json(self, *arguments: object, status: int = 0) -> Any:
        return parse_strictly(self.run(*arguments, "--json", status=status).stdout)

    def pipe(self, data: bytes, *arguments: object, status: int = 0) -> bytes:
        """Run with a pipe on either side. Returns stdout, or stderr where the run is to fail."""
        result = subprocess.run(
            self.command(*arguments),
            cwd=self.cwd,
            env=self.environment(),
            input=data,
            capture_output=True,
            timeout=HANG_SECONDS,
        )
        assert result.returncode == status, (
            f"{shlex.join(result.args)}\nexit {result.returncode}, not {status}\n{result.stderr!r}"
        )
        return result.stderr if status else result.stdout

    def start(
        self, *arguments: object, stdin: Any = subprocess.PIPE, stdout: Any = subprocess.PIPE
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self.command(*arguments),
            cwd=self.cwd,
            env=self.environment(),
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )

    def write(
        self,
        tensors: Mapping[str, Tensor],
        metadata: Mapping[str, str] | None = None,
        to: str = "model",
    ) -> Path:
        return write_file(self.cwd / f"{to}.safetensors", tensors, metadata)

    def convert(self, source: Path, *options: object, to: str = "converted") -> Path:
        return self._convert("convert", source, to, options)

    def swiglu(self, source: Path, *options: object, to: str = "activated") -> Path:
        return self._convert("swiglu", source, to, options)

    def quantize(self, source: Path, *options: object, to: str = "quantized") -> Path:
        return self._convert("quantize", source, to, options)

    def dequantize(self, source: Path, *options: object, to: str = "restored") -> Path:
        return self._convert("dequantize", source, to, options)

    def _convert(self, verb: str, source: Path, stem: str, options: tuple[object, ...]) -> Path:
        output = self.cwd / (stem if source.is_dir() or "." in stem else f"{stem}.safetensors")
        self.run(verb, source, "-o", output, *options)
        return output
