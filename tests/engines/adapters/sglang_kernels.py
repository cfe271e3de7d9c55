"""CPU stand-ins for the few GPU kernels that SGLang runs while it loads."""

# mypy: disable-error-code="import-not-found"

from types import SimpleNamespace

import deep_gemm
import torch
from sglang.kernels.ops.quantization import fp8_kernel
from sglang.srt.hardware_backend.gpu.quantization import gptq_kernels
from sglang.srt.layers.quantization import marlin_utils_fp4
from sglang.srt.layers.quantization.compressed_tensors.schemes import (
    compressed_tensors_w8a16_fp8,
    compressed_tensors_wNa16,
)
from sglang.srt.layers.rotary_embedding.yarn import YaRNScalingRotaryEmbedding
from torch import Tensor

E4M3_MAX = 448.0


def quantize_per_tensor(values: Tensor, codes: Tensor, scale: Tensor, is_static: bool) -> None:
    if not is_static:
        scale.copy_(values.float().abs().max() / E4M3_MAX)
    codes.copy_((values.float() / scale).clamp(-E4M3_MAX, E4M3_MAX))


def marlin_repack(
    b_q_weight: Tensor, perm: Tensor, size_k: int, size_n: int, num_bits: int
) -> Tensor:
    """Only the kernel's checks and shape: 4-bit codes are read before they come here."""
    if size_k % 16 or size_n % 64:
        raise RuntimeError(f"Marlin's 64 by 16 tile does not divide {size_n} by {size_k}")
    return torch.zeros(size_k // 16, size_n * num_bits // 2, dtype=torch.int32)


def install() -> None:
    deep_gemm.get_num_sms = lambda: torch.cuda.get_device_properties(0).multi_processor_count
    fp8_kernel.sgl_per_tensor_quant_fp8 = quantize_per_tensor
    for module in marlin_utils_fp4, compressed_tensors_wNa16, gptq_kernels:
        module.gptq_marlin_repack = marlin_repack
    # The real type is in the package of GPU kernels.
    compressed_tensors_wNa16.WNA16_SUPPORTED_TYPES_MAP[4] = SimpleNamespace(size_bits=4)
    # Without its repacking, weight-only FP8 is laid out like any other.
    compressed_tensors_w8a16_fp8.prepare_fp8_layer_for_marlin = lambda layer, size_k_first: None
    # No weight depends on this table, which takes a CPU seconds.
    YaRNScalingRotaryEmbedding._compute_cos_sin_cache = lambda rope: torch.zeros(1, rope.rotary_dim)
