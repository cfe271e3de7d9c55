"""Where the model runs, and how much fits there."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fp8conv.calibrate.errors import CalibrationError


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    index = device.index or 0
    if device.type != "cuda" or index >= torch.cuda.device_count():
        raise CalibrationError(f"PyTorch finds no device {name}; try --device cpu")
    return torch.device("cuda", index)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable:\s*(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ):
        with contextlib.suppress(OSError):
            limits += [int(found) * unit for found in re.findall(pattern, Path(path).read_text())]
    return min(limits)


def batch_tokens(device: torch.device) -> int:
    """The size of a micro-batch. It changes the sums' order, so it ignores what is free today."""
    if device.type != "cuda":
        return 1024
    return 8192 if torch.cuda.get_device_properties(device).total_memory > 30e9 else 2048


@contextlib.contextmanager
def determinism(device: torch.device, strict: bool) -> Iterator[None]:
    """Picks GPU kernels that add in a fixed order; attention's backward does so only if strict."""
    was_on = torch.are_deterministic_algorithms_enabled()
    was_lax = torch.is_deterministic_algorithms_warn_only_enabled()
    if device.type != "cuda":
        yield
        return
    filled = torch.utils.deterministic.fill_uninitialized_memory
    torch.utils.deterministic.fill_uninitialized_memory = False
    # The public switch also imports the compiler, which takes seconds.
    switch = getattr(torch._C, "_set_deterministic_algorithms", torch.use_deterministic_algorithms)
    switch(True, warn_only=not strict)
    try:
        yield
    finally:
        switch(was_on, warn_only=was_lax)
        torch.utils.deterministic.fill_uninitialized_memory = filled


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # The backward pass stays on this thread, where signals arrive.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(determinism(device, strict=False))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings(
                "ignore", message=".*deterministic", module="torch|transformers"
            )
            # cuDNN's attention has no backward pass with a fixed order.
            kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
            stack.enter_context(sdpa_kernel(kernels))
        yield


@contextlib.contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """TF32 with f32 sums. The model must not get it: its rotary tables need all of f32."""
    if device.type != "cuda":
        yield
        return
    matmul = torch.backends.cuda.matmul
    # PyTorch 2.9 renamed the setting, and refuses a mixture of the two names.
    name, fast = ("fp32_precision", "tf32") if torch.__version__ >= "2.9" else ("allow_tf32", True)
    before = getattr(matmul, name)
    setattr(matmul, name, fast)
    try:
        yield
    finally:
        setattr(matmul, name, before)
