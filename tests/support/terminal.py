"""Runs the executable with a pseudo-terminal for its output."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

from tests.support.tool import HANG_SECONDS, Tool


def run_on_terminal(
    tool: Tool, *arguments: object, columns: int = 100, interrupt_at: str = ""
) -> tuple[int, str]:
    """The exit status, and all that stdout and stderr sent to the screen.

    The run gets SIGTERM once the screen matches the regular expression `interrupt_at`.
    """
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with subprocess.Popen(
        tool.command(*arguments),
        cwd=tool.cwd,
        env=tool.environment() | {"TERM": "xterm"},
        stdin=device,
        stdout=device,
        stderr=device,
    ) as process:
        os.close(device)
        shown = b""
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown += chunk
                if interrupt_at and re.search(interrupt_at.encode(), shown):
                    process.terminate()
                    interrupt_at = ""
        os.close(screen)
        status = process.wait(HANG_SECONDS)
    return status, shown.decode(errors="backslashreplace").replace("\r\n", "\n")
