"""The fp8conv-calibrate command."""

from __future__ import annotations

import argparse
import logging
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fp8conv.calibrate import CalibrationError, CalibrationWarning, calibrate, method
from fp8conv.calibrate.errors import first_line

PROGRAM = "fp8conv-calibrate"


class _Stopped(BaseException):
    """Carries a signal's number past every cleanup."""


def _stop(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)
    raise _Stopped(number)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**64:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 to 2^64 - 1")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"'{text}' is none of auto, cpu, cuda and cuda:N")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Measure what a model's layers read, for fp8conv quantize --calibration.",
        epilog="Exit status: 0 done, 1 failed, 2 misuse. See man fp8conv-calibrate for the rest.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or a Hugging Face Hub id")
    add("-o", "--output", metavar="PATH", required=True, help="the statistics file to write")
    add(
        "--text",
        metavar="FILE",
        help="plain text or chat JSONL (default: the model's own samples, which need the whole "
        "model in memory)",
    )
    add("--tokens", metavar="N", type=_count, help=f"in all (default: {method.DEFAULT_TOKENS})")
    add(
        "--window",
        metavar="N",
        type=_count,
        help=f"tokens in each sample (default: {method.DEFAULT_WINDOW})",
    )
    add("--device", type=_device, default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--seed", metavar="N", type=_seed, default=0, help="for all sampling (default: 0)")
    add("--trust-remote-code", action="store_true", help="run Python code that the model carries")
    add("-f", "--force", action="store_true", help="replace an existing output")
    add("-q", "--quiet", action="store_true", help="no progress and no summary")
    return parser


def _say(message: str) -> None:
    # On a terminal, a progress line may be in the way.
    print("\r\033[K" * sys.stderr.isatty() + message, file=sys.stderr)


def _show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    if issubclass(category, CalibrationWarning):
        _say(f"{PROGRAM}: warning: {message}")


def _explain(error: Exception) -> str:
    if isinstance(error, CalibrationError):
        return str(error)
    if isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
        return "out of memory; try fewer --tokens, a shorter --window, --text or another --device"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return (
        f"the model could not be run ({type(error).__name__}: {first_line(error)}); "
        "FP8CONV_TRACEBACK=1 shows where"
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    if options["output"] == "-":
        parser.error("the statistics cannot go to a pipe; name a file")
    if options["text"] == "-":
        options["text"] = "/dev/stdin"
    quiet = options.pop("quiet")
    # The libraries' remarks are for programmers.
    logging.disable(logging.WARNING)
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)

    start = time.monotonic()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            summary = calibrate(**options, progress=not quiet and sys.stderr.isatty())
    except _Stopped as stop:
        signal.raise_signal(stop.args[0])
        return 1
    except Exception as error:
        if os.environ.get("FP8CONV_TRACEBACK"):
            raise
        _say(f"{PROGRAM}: {_explain(error)}")
        return 1
    if not quiet:
        _say(
            f"{summary.output}: {summary.layers} layers, {summary.windows.numel():,} tokens of "
            f"{summary.source}, {summary.output.stat().st_size / 1e6:,.1f} MB, "
            f"{time.monotonic() - start:.1f} s on {summary.device}"
        )
    return 0
