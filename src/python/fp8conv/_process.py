"""Runs a program to its end, or stops it when the caller is interrupted."""

import _thread
import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

_Command = Sequence[str | Path]
_Process = subprocess.Popen[bytes]


class _Launch:
    """Starts a process off the main thread, where an interrupt in Popen would lose it.

    Thread and Future will not do: an interrupt can leave their locks held. These are written in C.
    """

    def __init__(self, command: _Command) -> None:
        self._command = command
        self._lock = _thread.allocate_lock()
        self._outcome: SimpleQueue[_Process | BaseException] = SimpleQueue()
        self._process: _Process | None = None
        self._is_cancelled = False

    def _open(self) -> None:
        with self._lock:
            if self._is_cancelled:
                return
            try:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
                self._outcome.put(self._process)
            except BaseException as error:
                self._outcome.put(error)

    def start(self) -> _Process:
        try:
            _thread.start_new_thread(self._open, ())
        except RuntimeError:  # Python 3.12 may refuse threads once it has begun to exit
            self._open()
        outcome = self._outcome.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def cancel(self) -> _Process | None:
        """Returns the process if it is too late to keep it from starting."""
        with self._lock:
            self._is_cancelled = True
            return self._process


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
    launch = _Launch(command)
    try:
        process = launch.start()
        while True:
            # A signal that another thread took, or that came just before this wait, cannot end it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, messages = process.communicate(timeout=0.1)
                return process.returncode, output, messages
    except BaseException:
        if started := launch.cancel():
            _stop(started)
        raise
