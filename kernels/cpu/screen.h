// The screening of a search's candidates on the CPU.
#pragma once

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/sums.h"
#include "kernels/screen.h"

static uint64_t elements_of(Region region) {
    return (uint64_t)(region.row_end - region.row) * (region.col_end - region.col);
}

static bool repays_screening(const Fp8Op *op, uint64_t block_elements) {
    return op->kind != FP8_OP_SEARCH && fp8_rounds_by_mantissa(op) && block_elements >= 64 &&
           block_elements <= FP8_LARGEST_SCREENED_BLOCK;
}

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
#pragma GCC unroll 4
    for (size_t i = 0; i < span.count; i++)
        bins[tile->picked[i]] += tile->others[i];
}

FP8_INLINE void add_bin(Lanes *sums, const Fp8Codec *codec, uint32_t bin, float weight,
                        const float *reciprocals) {
    Lanes result;
#pragma omp simd
    for (size_t lane = 0; lane < FP8_CPU_LANES; lane++)
        result[lane] =
            multiply_add((*sums)[lane], weight, fp8_bin_error(codec, bin, reciprocals[lane]));
    *sums = result;
}

// Each candidate's error over the mantissas. A small block leaves many of their bins empty.
__attribute__((noinline)) static void sum_bins(float *restrict sums, const float *restrict bins,
                                               const float *restrict reciprocals,
                                               const Fp8Codec *restrict codec) {
    enum { AT_ONCE = FP8_CPU_LANES < 16 ? 8 : 4 };
    uint32_t used[FP8_MANTISSAS];
    size_t count = 0;
#pragma GCC unroll 8
    for (uint32_t bin = 0; bin < FP8_MANTISSAS; bin++) {
        used[count] = bin;
        count += fp8_bits(bins[bin]) != 0;
    }
    for (size_t first = 0; first < FP8_MAX_CANDIDATES; first += (size_t)AT_ONCE * FP8_CPU_LANES) {
        Lanes part[AT_ONCE];
#pragma GCC unroll 8
        for (size_t vector = 0; vector < AT_ONCE; vector++)
            part[vector] = (Lanes){0};
        for (size_t i = 0; i < count; i++)
#pragma GCC unroll 8
            for (size_t vector = 0; vector < AT_ONCE; vector++)
                add_bin(&part[vector], codec, used[i], bins[used[i]],
                        reciprocals + first + vector * FP8_CPU_LANES);
#pragma GCC unroll 8
        for (size_t vector = 0; vector < AT_ONCE; vector++)
            ((Lanes *)(sums + first))[vector] = part[vector];
    }
}

// On each candidate's exact error.
typedef struct {
    float lows[FP8_MAX_CANDIDATES], highs[FP8_MAX_CANDIDATES];
} Bounds;

static void find_bounds(Bounds *restrict bounds, Tile *tile, const Fp8Op *op, Region block,
                        const float *scales) {
    const float unit = fp8_binade_of(scales[0]);
    float bins[FP8_BINS] = {0};
    for (uint32_t row = block.row; row < block.row_end; row++)
        for (uint32_t col = block.col; col < block.col_end; col += TILE)
            add_to_bins(bins, tile, op, (Span){row, col, smaller(TILE, block.col_end - col)},
                        1 / unit);
    float reciprocals[FP8_MAX_CANDIDATES];
    alignas(64) float sums[FP8_MAX_CANDIDATES];
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        reciprocals[k] = 1.0F / scales[k] * unit;
    sum_bins(sums, bins, reciprocals, &op->out.codec);
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
        const Fp8Bounds found = fp8_error_bounds(
            sums[k], bins[FP8_MANTISSAS], fp8_candidate_weight(&op->choice, scales[k], scales[0]),
            (uint32_t)elements_of(block));
        bounds->lows[k] = found.low;
        bounds->highs[k] = found.high;
    }
}

typedef struct {
    uint64_t survivors; // a bit for each candidate that may be the best, and for the plain one
    bool is_settled;    // the bounds tell the winner, and stand in for the survivors' errors
} Screening;

static Screening screen(uint64_t *errors, Tile *tile, const Fp8Op *op, Region block,
                        const float *scales) {
    if (!repays_screening(op, elements_of(block)) ||
        !fp8_scales_suit_screen(scales[0], scales[FP8_MAX_CANDIDATES - 1]))
        return (Screening){UINT64_MAX >> (64 - op->choice.candidates), false};
    Bounds bounds;
    find_bounds(&bounds, tile, op, block, scales);
    int32_t least_bits = INT32_MAX;
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        least_bits = (int32_t)fp8_min31((uint32_t)least_bits, fp8_bits(bounds.highs[k]));
    const float least = fp8_float((uint32_t)least_bits);
    uint64_t survivors = 0;
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        survivors |= (uint64_t)(bounds.lows[k] <= least) << k;
    if (__builtin_popcountll(survivors) == 1 && least < bounds.lows[0] &&
        fp8_summable_error(least) <
            fp8_error_to_beat(&op->choice, fp8_summable_error(bounds.lows[0]))) {
        errors[0] = fp8_summable_error(bounds.lows[0]);
        errors[__builtin_ctzll(survivors)] = fp8_summable_error(least);
        return (Screening){survivors | 1, true};
    }
    return (Screening){survivors | 1, false};
}
