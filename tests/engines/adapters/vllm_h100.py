"""Makes vLLM believe that it has one H100, while its tensors stay on the CPU.

Its own rules then choose model classes, schemes and kernels, or refuse. No kernel is ever run.
Import this before any other part of vLLM, which looks at the platform while it is imported.
"""

import os
import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # Otherwise it finds its address by routing to a public one.
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_PLUGINS": "",
    "VLLM_KIMI_K3_GEMM_AR": "0",  # A kernel for several GPUs, which imports CUTLASS.
    "CUDA_VISIBLE_DEVICES": "",  # Also what keeps Triton enabled without a driver.
}
_NEED_THE_DRIVER = (
    "_C_stable_libtorch",
    "_moe_C_stable_libtorch",
    "_flashkda_C",
    "_flashmla_C",
    "_flashmla_extension_C",
    "vllm_flash_attn._vllm_fa2_C",
    "vllm_flash_attn._vllm_fa3_C",
)
# What those libraries answer on an H100.
_SUPPORT = {
    "cutlass_scaled_mm_supports_fp8": True,
    "cutlass_scaled_mm_supports_block_fp8": True,
    "cutlass_group_gemm_supported": True,
    "cutlass_scaled_mm_supports_fp4": False,
    "mxfp4_experts_quant_supported": False,
}


class _Kernels:
    """Stands for vLLM's compiled operators, which layers look up when they are built."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or hasattr(self._real, name):
            return getattr(self._real, name)
        kernel = MagicMock(side_effect=NotImplementedError(f"{name} needs a GPU"))
        setattr(self, name, kernel)
        return kernel


def _returning(value: Any) -> Any:
    return staticmethod(lambda *_, **__: value)


def _replace_platform() -> None:
    answers = {
        "get_device_capability": import_module("vllm.platforms.interface").DeviceCapability(9, 0),
        "get_device_name": "NVIDIA H100 80GB HBM3",
        "get_device_total_memory": 80 << 30,
        "num_compute_units": 132,
        "device_count": 1,
        "is_integrated_gpu": False,
        "is_pin_memory_available": False,
    }
    members = {name: _returning(answer) for name, answer in answers.items()}
    members |= {"device_type": "cpu", "dist_backend": "gloo"}
    h100 = type("H100", (import_module("vllm.platforms.cuda").CudaPlatformBase,), members)
    vars(import_module("vllm.platforms"))["_current_platform"] = h100()


def _replace_kernels() -> None:
    for name, answer in _SUPPORT.items():
        setattr(torch.ops._C, name, _returning(answer))
    # These register a shape function for each kernel that seems to exist, so they come first.
    import_module("vllm._cpu_ops")
    import_module("vllm._custom_ops")
    torch.ops._C = _Kernels(torch.ops._C)
    torch.ops._flashkda_C.get_workspace_size = _returning(0)
    router = import_module("vllm.model_executor.layers.fused_moe.router.gate_linear")
    router.GateLinear._register_sm90_bf16x3_warmup = _returning(None)  # Imports CUTLASS.
    # Humming, which vLLM requires and prefers on an H100, asks the driver itself.
    device = SimpleNamespace(sm_version=90, sm_major=9, sm_minor=0, sm_count=132, is_ppu=False)
    import_module("humming.device").current_device._value = device


os.environ.update(_ENVIRONMENT)
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
sys.modules.update({f"vllm.{name}": ModuleType(f"vllm.{name}") for name in _NEED_THE_DRIVER})
_replace_platform()
_replace_kernels()
for _name in ("Stream", "Event"):
    setattr(torch.cuda, _name, type(_name, (), {"__init__": _returning(None)}))
