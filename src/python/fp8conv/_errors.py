"""A job's exit status and remarks, as exceptions and warnings."""

import json
import sys
import warnings
from typing import Any

Report = dict[str, Any]


class Error(Exception):
    """`report` is the job's report, or None if it did not get as far as one."""

    status = 1  # the command's exit status

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class FailedError(Error):
    """The job could not be done."""


class UsageError(Error, ValueError):
    """The arguments are wrong."""

    status = 2


class CheckFailedError(Error):
    """`verify`, `compare` or `max_error` found a fault."""

    status = 3


class Fp8convWarning(UserWarning):
    """An entry of a report's `warnings`."""


def _warn_at_caller(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Fp8convWarning, stacklevel=level)


def _explain(status: int, report: Report | None, messages: str) -> str:
    lines = [
        ": ".join(filter(None, (error["file"], error["tensor"], error["message"])))
        for error in (report["errors"] if report else [])
    ] or [line.removeprefix("fp8conv: ") for line in messages.splitlines()]
    if status < 0:
        lines.append(f"fp8conv was ended by signal {-status}")
    shown = 20
    if len(lines) > shown:
        lines[shown:] = [f"and {len(lines) - shown} more, which the report lists"]
    return "\n".join(lines) or f"fp8conv gave no report, and its exit status is {status}"


def _parse(text: bytes) -> Report | None:
    try:
        return dict(json.loads(text.decode(errors="replace")))
    except json.JSONDecodeError:
        return None


def conclude(status: int, report_text: bytes, messages: bytes) -> Report:
    """Gives a finished job's warnings, and returns its report or raises."""
    report = _parse(report_text)
    for warning in report["warnings"] if report else []:
        _warn_at_caller(warning)
    if status == 0 and report:
        return report
    kind = {kind.status: kind for kind in (UsageError, CheckFailedError)}.get(status, FailedError)
    raise kind(_explain(status, report, messages.decode(errors="replace")), report)
