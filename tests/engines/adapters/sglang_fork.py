"""Runs a call in a copy of this process, so that nothing it changes reaches the next call."""

import gc
import importlib
import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import torch

T = TypeVar("T")


class ChildTraceback(Exception):
    """Where the call raised. Tracebacks do not survive pickling."""


def portable(error: BaseException) -> BaseException:
    try:
        return cast(BaseException, pickle.loads(pickle.dumps(error)))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def answer(call: Callable[[], Any], pipe: int) -> None:
    gc.disable()  # A collection would touch, and so copy, the parent's memory.
    torch.set_num_threads(1)  # The parent's OpenMP threads do not exist here.
    warnings.simplefilter("ignore")  # Each child would repeat them.
    known = set(sys.modules)
    result, error, trace = None, None, ""
    try:
        result = call()
    except BaseException as raised:
        error, trace = portable(raised), traceback.format_exc()
    imported = [name for name in sys.modules if name not in known]
    with os.fdopen(pipe, "wb") as file:
        pickle.dump((result, error, trace, imported), file, protocol=5)


def forked(call: Callable[[], T]) -> T:
    gc.freeze()
    read, write = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(read)
            answer(call, write)
        finally:
            os._exit(0)
    gc.unfreeze()
    os.close(write)
    try:
        with os.fdopen(read, "rb") as file:
            result, error, trace, imported = pickle.load(file)
    except (EOFError, pickle.UnpicklingError):
        raise ChildProcessError("the loader's process ended without an answer") from None
    finally:
        os.waitpid(child, 0)
    # Otherwise every later child would pay for the same late imports.
    for name in imported:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            importlib.import_module(name)
    if error is not None:
        raise error from ChildTraceback(trace)
    return cast(T, result)
