"""Runs a program to its end. However the caller is interrupted, the program is not left running."""

import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

_Command = Sequence[str | Path]
_Process = subprocess.Popen[bytes]


def _start(command: _Command, started: Future[_Process]) -> None:
    if not started.set_running_or_notify_cancel():
        return
    try:
        started.set_result(
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        )
    except BaseException as error:
        started.set_exception(error)


def _stop(process: _Process) -> None:
    """Waits while the job removes what is unfinished, unless interrupted again."""
    try:
        # Leaving closes the pipes and waits. An interrupted communicate() cannot always resume.
        with process:
            # Not SIGINT: it has had one if Ctrl-C was typed, and a second would cut cleaning short.
            process.terminate()
    finally:
        process.kill()
        process.wait()


def run_to_end(command: _Command) -> tuple[int, bytes, bytes]:
    """Returns the exit status, the standard output and the standard error."""
    started: Future[_Process] = Future()
    try:
        # An exception from a signal handler would make Popen lose the process that it has
        # started, and handlers run on the main thread alone.
        threading.Thread(target=_start, args=(command, started)).start()
        process = started.result()
        output, messages = process.communicate()
    except BaseException:
        if not started.cancel() and not started.exception():
            _stop(started.result())
        raise
    return process.returncode, output, messages
