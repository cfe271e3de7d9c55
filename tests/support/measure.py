"""Wall time and peak resident memory of commands that run side by side.

Linux starts a child's peak at its parent's, so a bare interpreter running this file is the parent:
it adds a floor of about 10 MiB, where the caller could add gigabytes.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int  # summed over the commands
    stdout: str


def measure(
    commands: Sequence[Sequence[object]], environment: Mapping[str, str] | None = None
) -> Measurement:
    """Raises CalledProcessError if a command fails. Their stderr is the caller's."""
    words = json.dumps([[str(word) for word in command] for command in commands])
    printed = subprocess.check_output(
        [sys.executable, "-I", "-S", __file__, words],
        env=environment,
        stdin=subprocess.DEVNULL,
        text=True,
    )
    stdout, _, figures = printed.rpartition("\n")
    seconds, peak_bytes = json.loads(figures)
    return Measurement(seconds, peak_bytes, stdout)


def _launch(commands: list[list[str]]) -> int:
    started = time.perf_counter()
    children = [os.posix_spawnp(command[0], command, os.environ) for command in commands]
    endings = [os.wait4(child, 0) for child in children]
    seconds = time.perf_counter() - started
    peak_bytes = sum(usage.ru_maxrss * 1024 for _, _, usage in endings)
    sys.stdout.write("\n" + json.dumps([seconds, peak_bytes]))
    return int(any(status for _, status, _ in endings))


if __name__ == "__main__":
    sys.exit(_launch(json.loads(sys.argv[1])))
