// A vector of floats for the sums of matrix products, where arrays would not stay in registers.
#pragma once

#include "kernels/bits.h"

typedef float Lanes __attribute__((vector_size(FP8_CPU_LANES * sizeof(float)), may_alias));

FP8_INLINE void add_product(Lanes *sum, const Lanes *values, float factor) {
    Lanes result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] = fmaf((*values)[lane], factor, (*sum)[lane]);
    *sum = result;
}
