"""Rules for faults.c, which makes the executable's system calls and allocations go wrong.

The calls are read, write, reserve (fallocate), map, sync, close, link, rename, flagged-rename,
space (statvfs), thread and allocate. `path` is part of the file's name, or for a rename of the new
name and a final $. `after` is how many bytes (read, write) or calls (the rest) go well first.
"""

import errno
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

from tests.support.tool import HANG_SECONDS, SANITIZER_SETTINGS, Tool


def fail(call: str, error: int, path: str = "", after: int = 0) -> str:
    return f"{call} {after} always {error} {path}"


def fail_once(call: str, error: int, path: str = "", after: int = 0) -> str:
    return f"{call} {after} once {error} {path}"


def fail_every_other(call: str, error: int, path: str = "") -> str:
    return f"{call} 0 alternately {error} {path}"


def signal_at(call: str, number: int, path: str = "", after: int = 0) -> str:
    return f"{call} {after} signal {int(number)} {path}"


def pause_at(call: str, path: str = "", after: int = 0) -> str:
    return signal_at(call, SIGSTOP, path, after)


def limit(call: str, size_bytes: int, path: str = "") -> str:
    """Short reads or writes, or a disk with so much free space."""
    return f"{call} 0 limit {size_bytes} {path}"


# As on file systems that cannot reserve space, where output goes through write calls.
UNMAPPED = fail("reserve", errno.EOPNOTSUPP)
OVERCOMMITTED = fail("reserve", 0)

# Changes nothing, but makes struck("map") tell whether an output was mapped.
WATCH_MAPPING = limit("map", 1, ".partial")


def skip_unless_mappable(folder: Path) -> None:
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip()
    if kind not in ("ext2/ext3", "xfs", "tmpfs", "overlayfs"):
        pytest.skip(f"output is not mapped on {kind}")


def build_library(folder: Path) -> Path:
    library, source = folder / "faults.so", Path(__file__).with_name("faults.c")
    flags = ["-shared", "-fPIC", "-O1", "-D_GNU_SOURCE"]
    subprocess.run(["cc", *flags, source, "-o", library, "-ldl"], check=True)
    return library


@dataclass(frozen=True)
class Faults:
    library: Path
    log: Path

    def into(self, tool: Tool, *rules: str) -> Tool:
        self.log.write_text("")
        return tool.using(
            LD_PRELOAD=str(self.library),
            ASAN_OPTIONS=SANITIZER_SETTINGS["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
            FAULTS="\n".join(rules),
            FAULT_LOG=str(self.log),
        )

    def events(self) -> list[list[str]]:
        """["fault", call, path], ["sync", path, ""] and ["rename" or "link", from, to]."""
        return [line.split("\t") for line in self.log.read_text().splitlines()]

    def struck(self, call: str) -> bool:
        return any(event[:2] == ["fault", call] for event in self.events())


def start(tool: Tool, *arguments: object, stdin: int = subprocess.DEVNULL) -> subprocess.Popen:
    return tool.start(*arguments, stdin=stdin)


@dataclass
class Ending:
    status: int | None = None
    message: str = ""


@contextmanager
def paused(tool: Tool, *arguments: object) -> Iterator[Ending]:
    """Runs up to a pause_at rule, and on after the block. Only then is the ending filled in."""
    ending = Ending()
    with start(tool, *arguments) as process:
        try:
            state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert state.si_code == os.CLD_STOPPED, f"never paused: {process.communicate()[1]}"
            yield ending
            process.send_signal(SIGCONT)
            ending.message = process.communicate(timeout=HANG_SECONDS)[1].decode()
            ending.status = process.returncode
        finally:
            process.kill()
