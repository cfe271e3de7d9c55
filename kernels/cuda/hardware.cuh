// Conversions that the GPU's hardware makes cheap. On finite values in range they equal those of
// minifloat.h. Of a pair, the first element is in the lower bits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/formats.h"

constexpr bool HAS_HARDWARE_FP8 = __CUDA_ARCH__ >= 890;

template <Fp8Format Format> FP8_INLINE uint32_t encode_pair(float first, float second) {
    uint32_t codes = 0;
    uint16_t bytes = 0;
    if constexpr (Format == FP8_BF16) {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
        memcpy(&codes, &pair, sizeof codes);
    } else if constexpr (Format == FP8_F16) {
        const __half2_raw pair = __floats2half2_rn(first, second);
        memcpy(&codes, &pair, sizeof codes);
    } else if constexpr (HAS_HARDWARE_FP8 && Format == FP8_E4M3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(second), "f"(first));
    } else if constexpr (HAS_HARDWARE_FP8) {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(second), "f"(first));
    }
    return codes | bytes;
}

template <Fp8Format Format> FP8_INLINE float2 decode_pair(uint32_t codes) {
    if constexpr (Format == FP8_BF16)
        return {fp8_float(codes << 16), fp8_float(codes & 0xFFFF0000U)};
    else if constexpr (HAS_HARDWARE_FP8 && Format == FP8_E4M3)
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(codes) : "h"((uint16_t)codes));
    else if constexpr (HAS_HARDWARE_FP8 && Format == FP8_E5M2)
        asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(codes) : "h"((uint16_t)codes));
    __half2_raw halves;
    memcpy(&halves, &codes, sizeof codes);
    return __half22float2(halves);
}

// Decodes the finite code in a word's top bits. Moved to f32's fields, its subnormals are f32's
// too, which a GPU multiplies at full speed.
FP8_INLINE float decode_top_bits(const Fp8Codec &codec, uint32_t word) {
    const uint32_t fields = FP8_SIGN_BIT | (codec.sign_code - 1) << codec.dropped;
    const uint32_t moved = (uint32_t)((int32_t)word >> (codec.sign_shift - codec.dropped));
    return fp8_float(moved & fields) * fp8_float(codec.rebias_bits + fp8_bits(1.0F));
}
