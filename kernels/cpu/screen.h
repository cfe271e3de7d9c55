// The screening of a search's candidates on the CPU.
#pragma once

#include "kernels/cpu/load.h"
#include "kernels/screen.h"

static void add_to_bins(float *restrict bins, Tile *restrict tile, const Fp8Op *op, Span span,
                        float per_unit) {
    const Fp8Codec codec = op->out.codec;
    const Fp8Word16 *words = halves_at(&op->in, span);
    const Fp8Statistics *statistics = &op->statistics;
    if (statistics->data)
        memcpy(tile->others,
               fp8_statistics_vector(statistics, FP8_IMPORTANCE) + statistics->first_col + span.col,
               span.count * sizeof(float));
    else
        fill(tile->others, 1.0F, span.count);
    for (size_t i = 0; i < span.count; i++) {
        const float magnitude =
            fp8_float(fp8_finite_magnitude_bits(fp8_float((uint32_t)words[i] << 16)));
        const Fp8Binned binned = fp8_bin(&codec, magnitude, tile->others[i], per_unit);
        tile->picked[i] = binned.bin;
        tile->others[i] = binned.weight;
    }
    for (size_t i = 0; i < span.count; i++)
        bins[tile->picked[i]] += tile->others[i];
}

// A bit for each candidate that may be the best for this block, and for the plain one.
static uint64_t screen(Tile *tile, const Fp8Op *op, Region block, const float *scales) {
    const uint64_t elements = (uint64_t)(block.row_end - block.row) * (block.col_end - block.col);
    if (op->kind == FP8_OP_SEARCH || !fp8_can_screen(op, elements) ||
        !fp8_scales_suit_screen(scales[0], scales[FP8_MAX_CANDIDATES - 1]))
        return UINT64_MAX;
    const Fp8Codec codec = op->out.codec;
    const float unit = fp8_binade_of(scales[0]);
    float bins[FP8_BINS] = {0};
    for (uint32_t row = block.row; row < block.row_end; row++)
        for (uint32_t col = block.col; col < block.col_end; col += TILE)
            add_to_bins(bins, tile, op, (Span){row, col, smaller(TILE, block.col_end - col)},
                        1 / unit);
    float reciprocals[FP8_MAX_CANDIDATES];
    float sums[FP8_MAX_CANDIDATES] = {0};
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        reciprocals[k] = 1.0F / scales[k] * unit;
    for (uint32_t bin = 0; bin < FP8_MANTISSAS; bin++)
#pragma omp simd
        for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
            sums[k] += bins[bin] * fp8_bin_error(&codec, bin, reciprocals[k]);
    Fp8Bounds bounds[FP8_MAX_CANDIDATES];
    float least = INFINITY;
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
        bounds[k] = fp8_error_bounds(sums[k], bins[FP8_MANTISSAS],
                                     fp8_candidate_weight(&op->choice, scales[k], scales[0]),
                                     (uint32_t)elements);
        least = bounds[k].high < least ? bounds[k].high : least;
    }
    uint64_t survivors = 1;
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        survivors |= (uint64_t)(bounds[k].low <= least) << k;
    return survivors;
}
