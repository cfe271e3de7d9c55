// Steps on vectors that C cannot name, for AVX2, AVX-512 and NEON.
#pragma once

#include "kernels/cpu/lanes.h"

#ifdef __aarch64__
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

enum { VECTOR_BYTES = sizeof(Lanes) };

typedef uint32_t Words __attribute__((vector_size(sizeof(Lanes))));
typedef uint16_t Halves __attribute__((vector_size(sizeof(Lanes))));
typedef uint8_t Bytes __attribute__((vector_size(sizeof(Lanes))));

// 16 bytes, wherever a shuffle looks for them.
FP8_INLINE Halves spread_table(const uint8_t *table) {
#ifdef __aarch64__
    return (Halves)vld1q_u8(table);
#elif FP8_CPU_LANES == 16
    return (Halves)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
#else
    return (Halves)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
#endif
}

// Each byte of `indices` is replaced by that entry of the table.
FP8_INLINE Halves shuffle(Halves table, Halves indices) {
#ifdef __aarch64__
    return (Halves)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
#elif FP8_CPU_LANES == 16
    return (Halves)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
#else
    return (Halves)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
#endif
}

// The base plus the shuffled table, by the last four bits of each lane.
FP8_INLINE Halves look_up(Halves table, uint16_t base, Halves indices) {
#if FP8_CPU_LANES == 16
    const Halves counting = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                             0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Halves)_mm512_permutexvar_epi16((__m512i)indices,
                                            (__m512i)(base + shuffle(table, counting)));
#else
    return base + shuffle(table, indices % 16);
#endif
}

// Signed lanes saturate to signed bytes, in an order that only store_narrowed undoes.
FP8_INLINE Bytes narrow(Halves first, Halves second) {
#ifdef __aarch64__
    return (Bytes)vqmovn_high_s16(vqmovn_s16((int16x8_t)first), (int16x8_t)second);
#elif FP8_CPU_LANES == 16
    return (Bytes)_mm512_packs_epi16((__m512i)first, (__m512i)second);
#else
    return (Bytes)_mm256_packs_epi16((__m256i)first, (__m256i)second);
#endif
}

FP8_INLINE void store_narrowed(uint8_t *to, Bytes bytes) {
#ifdef __aarch64__
    vst1q_u8(to, (uint8x16_t)bytes);
#elif FP8_CPU_LANES == 16
    _mm512_storeu_si512(
        to, _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), (__m512i)bytes));
#else
    _mm256_storeu_si256((__m256i *)to,
                        _mm256_permute4x64_epi64((__m256i)bytes, _MM_SHUFFLE(3, 1, 2, 0)));
#endif
}

FP8_INLINE bool any_above(Bytes bytes, uint8_t limit) {
#ifdef __aarch64__
    return vmaxvq_u8((uint8x16_t)bytes) > limit;
#elif FP8_CPU_LANES == 16
    return _mm512_cmpgt_epu8_mask((__m512i)bytes, _mm512_set1_epi8((char)limit));
#else
    return _mm256_movemask_epi8(
        _mm256_adds_epu8((__m256i)bytes, _mm256_set1_epi8((char)(INT8_MAX - limit))));
#endif
}

// Of their magnitudes. The first is not negative, and none is NaN.
FP8_INLINE Lanes largest_of_three(Lanes first, Lanes second, Lanes third) {
#ifdef __aarch64__
    return vmaxq_f32(first, vmaxq_f32(vabsq_f32(second), vabsq_f32(third)));
#elif FP8_CPU_LANES == 16
    enum { LARGER_MAGNITUDE = 11 };
    return _mm512_range_ps(first, _mm512_range_ps(second, third, LARGER_MAGNITUDE),
                           LARGER_MAGNITUDE);
#else
    return _mm256_max_ps(first, _mm256_max_ps((Lanes)((Words)second & FP8_MAGNITUDE_MASK),
                                              (Lanes)((Words)third & FP8_MAGNITUDE_MASK)));
#endif
}

FP8_INLINE Lanes plus_product(Lanes sum, Lanes a, Lanes b) {
    Lanes result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] = fmaf(a[lane], b[lane], sum[lane]);
    return result;
}

FP8_INLINE float total_of(Lanes values) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        total += values[lane];
    return total;
}

FP8_INLINE uint32_t largest_word(Words words) {
    uint32_t largest = 0;
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        largest = fp8_max31(largest, words[lane]);
    return largest;
}
