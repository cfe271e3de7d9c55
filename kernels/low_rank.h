// The factors of a low-rank update, as the kernels read them. An element gains one chain of fused
// multiply-adds that starts from 0 and runs along the rank, so any tiling gives the same bytes.
#pragma once

#include "kernels/bits.h"

enum { FP8_STRIP = 32 }; // columns whose down factors lie together

// The down factors by strip, rank and column, padded with zeros; then the up factors by row and
// rank.
typedef struct {
    const float *data; // aligned to 64 bytes; NULL unless the operation merges
    uint64_t ups;      // the index of those for the region's first row
    uint32_t rank, first_col;
} Fp8LowRank;

FP8_INLINE float fp8_merged(float value, float product) {
    const float sum = value + product;
    return fp8_float(fp8_select(fp8_above(fp8_magnitude_bits(sum), FP8_INFINITY_BITS), FP8_NAN_BITS,
                                fp8_bits(sum)));
}

FP8_INLINE uint64_t fp8_down_index(uint32_t rank, uint32_t k, uint64_t col) {
    return (col / FP8_STRIP * rank + k) * FP8_STRIP + col % FP8_STRIP;
}

// `cols` are the whole weight's.
FP8_INLINE uint64_t fp8_up_index(uint32_t rank, uint64_t cols, uint64_t row) {
    return ((cols + FP8_STRIP - 1) / FP8_STRIP * FP8_STRIP + row) * rank;
}
