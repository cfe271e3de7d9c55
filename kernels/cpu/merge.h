// FP8_OP_MERGE on the CPU. A tile's down factors stay in the cache while all rows pass.
#pragma once

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/load.h"

enum {
    STRIP_VECTORS = FP8_STRIP / FP8_CPU_LANES,
    MERGED_ROWS = FP8_CPU_LANES >= 16  ? 8
                  : FP8_CPU_LANES >= 8 ? 2
                                       : 1,
    STRIP_SUMS = MERGED_ROWS * STRIP_VECTORS,
};

typedef struct {
    alignas(64) float rows[MERGED_ROWS][TILE + FP8_STRIP]; // from the start of a strip
} Products;

FP8_INLINE void multiply_strip(Products *restrict products, size_t col,
                               const float *const ups[MERGED_ROWS], const Lanes *restrict downs,
                               size_t rank) {
    Lanes sums[STRIP_SUMS];
#pragma GCC unroll 16
    for (size_t i = 0; i < STRIP_SUMS; i++)
        sums[i] = (Lanes){0};
    for (size_t k = 0; k < rank; k++)
#pragma GCC unroll 16
        for (size_t i = 0; i < STRIP_SUMS; i++)
            add_product(&sums[i], &downs[k * STRIP_VECTORS + i % STRIP_VECTORS],
                        ups[i / STRIP_VECTORS][k]);
#pragma GCC unroll 16
    for (size_t i = 0; i < STRIP_SUMS; i++)
        ((Lanes *)&products->rows[i / STRIP_VECTORS][col])[i % STRIP_VECTORS] = sums[i];
}

// Returns the amax.
static uint32_t add_row(float *restrict out, const float *restrict values,
                        const float *restrict products, size_t count) {
    uint32_t amax = 0;
    for (size_t i = 0; i < count; i++) {
        out[i] = fp8_merged(values[i], products[i]);
        amax = fp8_max31(amax, fp8_finite_magnitude_bits(out[i]));
    }
    return amax;
}

__attribute__((noinline)) static void merge(Fp8OpResult *result, Tile *tile, const Fp8Op *op) {
    const Fp8LowRank *update = &op->update;
    const uint32_t lead = update->first_col % FP8_STRIP;
    Products products;
    for (uint32_t col = 0; col < op->cols; col += TILE)
        for (uint32_t first = 0; first < op->rows; first += MERGED_ROWS) {
            const uint32_t count = smaller(TILE, op->cols - col);
            const float *ups[MERGED_ROWS];
            for (uint32_t i = 0; i < MERGED_ROWS; i++)
                ups[i] = update->data + update->ups +
                         (size_t)smaller(first + i, op->rows - 1) * update->rank;
            for (uint32_t at = 0; at < lead + count; at += FP8_STRIP)
                multiply_strip(&products, at, ups,
                               (const Lanes *)&update->data[fp8_down_index(
                                   update->rank, 0, update->first_col - lead + col + at)],
                               update->rank);
            for (uint32_t row = first; row < smaller(first + MERGED_ROWS, op->rows); row++)
                result->amax_bits =
                    fp8_max31(result->amax_bits,
                              add_row((float *)(op->out.data + row * op->out.pitch_bytes) + col,
                                      load(tile, op, (Span){row, col, count}),
                                      products.rows[row - first] + lead, count));
        }
}
