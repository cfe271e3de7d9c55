"""fp8_job_run_arrays, through ctypes. include/fp8conv/fp8conv.h is the reference."""

import ctypes
import functools
import os
from collections.abc import Mapping, Sequence

from fp8conv._errors import FailedError, Report, UsageError, conclude
from fp8conv._locations import library
from fp8conv._options import as_arguments

_MAX_RANK = 12


class Array(ctypes.Structure):
    """Fp8Array. It does not keep its data alive."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_uint32),
        ("dims", ctypes.c_uint64 * _MAX_RANK),
    )

    @classmethod
    def at(cls, address: int, dtype: str, shape: Sequence[int]) -> "Array":
        if len(shape) > _MAX_RANK:
            raise UsageError(f"{len(shape)} dimensions are over the limit of {_MAX_RANK}")
        return cls(address, dtype.encode(), len(shape), tuple(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims[: self.rank])


@functools.cache
def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(library()))
    except OSError as error:
        raise FailedError(f"cannot load fp8conv's library: {error}") from error
    job = ctypes.c_void_p
    loaded.fp8_job_create.argtypes = [ctypes.c_int, ctypes.POINTER(ctypes.c_char_p)]
    loaded.fp8_job_create.restype = job
    loaded.fp8_job_run_arrays.argtypes = [job, *[ctypes.POINTER(Array)] * 4]
    for text in (loaded.fp8_job_report, loaded.fp8_job_messages):
        text.argtypes, text.restype = [job], ctypes.c_char_p
    loaded.fp8_job_free.argtypes, loaded.fp8_job_free.restype = [job], None
    return loaded


def run(command: str, options: Mapping[str, object], arrays: Sequence[Array]) -> Report:
    """`arrays` are the values, the codes, the scales and the global scale."""
    loaded = _load()
    words = [os.fsencode(word) for word in (command, *as_arguments(options))]
    job = loaded.fp8_job_create(len(words), (ctypes.c_char_p * len(words))(*words))
    if not job:
        raise MemoryError
    try:
        status = loaded.fp8_job_run_arrays(job, *arrays)
        return conclude(status, loaded.fp8_job_report(job), loaded.fp8_job_messages(job))
    finally:
        loaded.fp8_job_free(job)
