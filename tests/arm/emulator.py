"""Runs what scripts/arm built, under qemu-user."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.tool import HANG_SECONDS, ROOT, Tool

_HOST_BUILD = Path(os.environ.get("FP8CONV", ROOT / "build/fp8conv")).absolute().parent
BUILD, _LIBRARIES = _HOST_BUILD / "aarch64", _HOST_BUILD / "aarch64-libraries"
_LIBC = Path("/usr/aarch64-linux-gnu")
_FOLDERS = [_LIBC / "lib", *(_LIBRARIES / f"{top}/aarch64-linux-gnu" for top in ("lib", "usr/lib"))]
# The oldest kind of aarch64 processor, so that an instruction of a later one would fail.
QEMU = [
    *("qemu-aarch64", "-cpu", "cortex-a53", "-L", str(_LIBC)),
    *("-E", "LD_LIBRARY_PATH=" + ":".join(map(str, _FOLDERS))),
]


@dataclass(frozen=True)
class EmulatedTool(Tool):
    def command(self, *arguments: object) -> list[str]:
        return [*QEMU, *super().command(*arguments)]


def emulate(*words: object) -> str:
    """Requires success, and returns stdout."""
    command = [*QEMU, *map(str, words)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def instructions_by_row(kernels: str, log: Path) -> dict[str, int]:
    """How many instructions of those kernels each row of the benchmark executes."""
    program = BUILD / "tests/kernels/run_rows"
    section = rf"\.text +(\w+) +(\w+) \S*libcpu_{kernels}\.a.*\n +(\w+) +fp8_cpu_{kernels}\n"
    found = re.search(section, program.with_suffix(".map").read_text())
    assert found, "the linker's map lacks the kernels"
    start, size, entry = found.groups()
    tracing = "-d", "in_asm,exec,nochain", "-dfilter", f"{start}+{size}", "-D", log
    names = emulate(*tracing, program, kernels).splitlines()
    counts = _count_by_call(log, int(entry, 16))
    log.unlink()
    return dict(zip(names, counts, strict=True))


def _count_by_call(log: Path, entry: int) -> list[int]:
    """The log lists a block's instructions once, and then has a line for each time that it runs."""
    blocks: dict[str, tuple[int, int]] = {}
    listed: list[int] = []
    counts: list[int] = []
    with log.open() as lines:
        for line in lines:
            if line.startswith("0x"):
                listed.append(int(line.partition(":")[0], 16))
            elif line.startswith("Trace"):
                if listed:
                    blocks[line], listed = (listed[0], len(listed)), []
                address, length = blocks[line]
                if address == entry:
                    counts.append(0)
                counts[-1] += length
    return counts
