"""The console command: this process becomes the executable."""

import os
import signal
import sys

from fp8conv._locations import CARRIED_EXECUTABLE, executable


def main() -> None:
    # Not $FP8CONV first: it may well name this very command.
    program = CARRIED_EXECUTABLE if CARRIED_EXECUTABLE.exists() else executable()
    # Python ignores it, and the executable would take that for its caller's wish.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["fp8conv", *sys.argv[1:]])


if __name__ == "__main__":
    main()
