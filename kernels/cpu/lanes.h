// Whole vectors, for sums that would not stay in registers as arrays.
#pragma once

#include "kernels/bits.h"

typedef float Lanes __attribute__((vector_size(FP8_CPU_LANES * sizeof(float)), may_alias));
typedef uint32_t Words __attribute__((vector_size(sizeof(Lanes))));

FP8_INLINE void add_product(Lanes *sum, const Lanes *values, float factor) {
    Lanes result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] = fmaf((*values)[lane], factor, (*sum)[lane]);
    *sum = result;
}

FP8_INLINE void add_square(Lanes *sum, Lanes values) {
    Lanes result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] = fmaf(values[lane], values[lane], (*sum)[lane]);
    *sum = result;
}

FP8_INLINE Words larger_words(Words a, Words b) {
    Words result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] = fp8_max31(a[lane], b[lane]);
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
