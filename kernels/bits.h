// Bit casts and branch-free helpers that compile as both C11 and CUDA.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define FP8_INLINE static __device__ __forceinline__
#else
#define FP8_INLINE static inline __attribute__((always_inline))
#endif

#define FP8_SIGN_BIT 0x80000000U
#define FP8_MAGNITUDE_MASK 0x7FFFFFFFU
#define FP8_MANTISSA_MASK 0x007FFFFFU
#define FP8_INFINITY_BITS 0x7F800000U
#define FP8_LARGEST_BITS 0x7F7FFFFFU
#define FP8_NAN_BITS 0x7FFFFFFFU

FP8_INLINE uint32_t fp8_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FP8_INLINE float fp8_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FP8_INLINE uint32_t fp8_magnitude_bits(float value) {
    return fp8_bits(value) & FP8_MAGNITUDE_MASK;
}

// Operands are below 2^31. Signed comparison is the only kind that SSE2 and AVX2 have.
FP8_INLINE bool fp8_above(uint32_t a, uint32_t b) {
    return (int32_t)a > (int32_t)b;
}

FP8_INLINE uint32_t fp8_min31(uint32_t a, uint32_t b) {
    const int32_t x = (int32_t)a;
    const int32_t y = (int32_t)b;
    return (uint32_t)(x < y ? x : y);
}

FP8_INLINE uint32_t fp8_max31(uint32_t a, uint32_t b) {
    const int32_t x = (int32_t)a;
    const int32_t y = (int32_t)b;
    return (uint32_t)(x > y ? x : y);
}

// Masks, because a ?: can become a branch that stops a loop from vectorising.
FP8_INLINE uint32_t fp8_select(bool condition, uint32_t if_true, uint32_t if_false) {
#ifdef __CUDACC__
    return condition ? if_true : if_false;
#else
    const uint32_t mask = 0U - (uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
#endif
}

FP8_INLINE float fp8_select_float(bool condition, float if_true, float if_false) {
    return fp8_float(fp8_select(condition, fp8_bits(if_true), fp8_bits(if_false)));
}

// NaN becomes `low`.
FP8_INLINE float fp8_clamp(float value, float low, float high) {
#ifdef __CUDACC__
    return fminf(fmaxf(value, low), high);
#else
    const float raised = value > low ? value : low;
    return raised < high ? raised : high;
#endif
}

FP8_INLINE bool fp8_is_finite(float value) {
    return fp8_above(FP8_INFINITY_BITS, fp8_magnitude_bits(value));
}

// What a value contributes to amax: NaN and Inf are left out.
FP8_INLINE uint32_t fp8_finite_magnitude_bits(float value) {
    return fp8_select(fp8_is_finite(value), fp8_magnitude_bits(value), 0);
}
