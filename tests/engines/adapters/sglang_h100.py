"""Makes this process look to SGLang like one with an H100, while every tensor stays on the CPU.

SGLang reads the platform as it is imported, so `pretend` must come first.
"""

# mypy: disable-error-code="import-not-found"

import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Otherwise SGLang finds its own address by connecting to a public one.
    "SGLANG_HOST_IP": "127.0.0.1",
    "TORCHDYNAMO_DISABLE": "1",
}
GPU_PACKAGES = {"cutlass", "deep_gemm", "flashinfer", "sgl_kernel", "tilelang"}
MEMORY = 80 << 30


class Inert:
    """Any kernel, stream or decorator. It is no tensor, so using its result as one raises."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return self

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (object,)

    def __exit__(self, *error: object) -> None:
        pass

    __enter__ = __getitem__ = __or__ = __ror__ = __call__


class GpuPackages(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        ours = name.partition(".")[0] in GPU_PACKAGES
        return ModuleSpec(name, self, is_package=True) if ours else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = Inert().__getattr__


def is_gpu(device: object) -> bool:
    return type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )


class OnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Puts on the CPU what is asked for on the GPU."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple("cpu" if is_gpu(arg) else arg for arg in args)
        if is_gpu(kwargs.get("device")):
            kwargs["device"] = "cpu"
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


def returning(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def pretend() -> None:
    os.environ.update(ENVIRONMENT)
    # These probe for a GPU as they are imported, and must find none.
    import torch._dynamo
    import transformers.modeling_utils  # noqa: F401

    properties = SimpleNamespace(
        name="NVIDIA H100 80GB HBM3",
        major=9,
        minor=0,
        total_memory=MEMORY,
        multi_processor_count=132,
        is_integrated=False,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "mem_get_info": (MEMORY, MEMORY),
        "max_memory_allocated": 0,
        "memory_allocated": 0,
        "current_stream": Inert(),
        "empty_cache": None,
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, returning(answer))
    for name in ("Stream", "Event", "device", "stream"):
        setattr(torch.cuda, name, Inert)
    torch.version.cuda = torch.version.cuda or "13.0"
    sys.meta_path.insert(0, GpuPackages())

    from sglang.srt.utils import device

    # Both would start a program on every load, and the first could find a real GPU.
    device.get_nvgpu_memory_capacity = returning(MEMORY >> 20)
    device.get_physical_cpus_by_numa_or_block = returning({0: {0}})
