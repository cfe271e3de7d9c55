// Steps on a vector of 16-bit lanes that C cannot name, for AVX2, AVX-512 and NEON.
#pragma once

#include "kernels/cpu/lanes.h"

#ifdef __aarch64__
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

enum { HALVES = 2 * FP8_CPU_LANES };

typedef uint16_t Halves __attribute__((vector_size(sizeof(Lanes))));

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

FP8_INLINE bool any_above(Halves values, uint16_t limit) {
#ifdef __aarch64__
    return vmaxvq_u16((uint16x8_t)values) > limit;
#elif FP8_CPU_LANES == 16
    return _mm512_cmpgt_epu16_mask((__m512i)values, _mm512_set1_epi16((int16_t)limit));
#else
    const __m256i excess = _mm256_subs_epu16((__m256i)values, _mm256_set1_epi16((int16_t)limit));
    return !_mm256_testz_si256(excess, excess);
#endif
}

// The upper bytes are zero.
FP8_INLINE void store_low_bytes(uint8_t *bytes, Halves values) {
#ifdef __aarch64__
    vst1_u8(bytes, vmovn_u16((uint16x8_t)values));
#elif FP8_CPU_LANES == 16
    _mm256_storeu_si256((__m256i *)bytes, _mm512_cvtepi16_epi8((__m512i)values));
#else
    _mm_storeu_si128((__m128i *)bytes,
                     _mm_packus_epi16(_mm256_castsi256_si128((__m256i)values),
                                      _mm256_extracti128_si256((__m256i)values, 1)));
#endif
}
