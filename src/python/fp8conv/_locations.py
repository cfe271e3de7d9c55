"""Where the executable and the library are."""

import os
import shutil
from pathlib import Path

from fp8conv._errors import FailedError

_NATIVE = Path(__file__).absolute().parent / "_native"
CARRIED_EXECUTABLE = _NATIVE / "fp8conv"


def executable() -> Path:
    """The executable that the commands run: $FP8CONV if set, or else the package's own."""
    named = os.environ.get("FP8CONV")
    found = shutil.which(named or CARRIED_EXECUTABLE)
    if found is None:
        raise FailedError(
            f"FP8CONV names {named}, which is not an executable; correct or unset it"
            if named
            else f"{CARRIED_EXECUTABLE} is missing; install the package with pip, or set FP8CONV"
        )
    return Path(found).absolute()


def library() -> Path:
    """The package's own; in a checkout, that of the build which holds $FP8CONV."""
    if _NATIVE.exists():
        return _NATIVE / "libfp8conv-python.so"
    return executable().resolve().parent / "src/libfp8conv.so.1"
