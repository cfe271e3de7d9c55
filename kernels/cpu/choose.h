// Output scales on the CPU: amax per block, and the search.
#ifndef FP8_KERNELS_CPU_CHOOSE_H
#define FP8_KERNELS_CPU_CHOOSE_H

#include "kernels/cpu/load.h"

// Rows [row, row_end) and columns [col, col_end) of the window.
typedef struct {
    uint32_t row, row_end, col, col_end;
} Region;

FP8_INLINE uint32_t largest_magnitude(const float *values, size_t count) {
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        const int32_t bits = (int32_t)fp8_finite_magnitude_bits(values[i]);
        largest = bits > largest ? bits : largest;
    }
    return (uint32_t)largest;
}

FP8_INLINE void raise_each_amax(uint32_t *restrict amax, const float *restrict values, size_t count,
                                size_t width) {
    const size_t whole = count / width;
    for (size_t i = 0; i < whole; i++)
        amax[i] = fp8_max31(amax[i], largest_magnitude(values + i * width, width));
    if (count % width)
        amax[whole] =
            fp8_max31(amax[whole], largest_magnitude(values + whole * width, count % width));
}

static void raise_amax(uint32_t *amax, const float *values, size_t count, size_t width) {
    // Short blocks are unrolled: their loop overhead would exceed their work.
    if (width == 16)
        raise_each_amax(amax, values, count, 16);
    else if (width == 32)
        raise_each_amax(amax, values, count, 32);
    else
        raise_each_amax(amax, values, count, width);
}

FP8_INLINE void amax_to_codes(Fp8Family family, uint32_t *restrict codes, size_t count,
                              const Fp8Op *restrict op) {
    if (op->choice.rule == FP8_SCALE_MICROSCALE)
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_MICROSCALE, family, codes[i]);
    else if (op->choice.rule == FP8_SCALE_POW2)
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_POW2, family, codes[i]);
    else
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_AMAX, family, codes[i]);
}

typedef struct {
    float reciprocals[FP8_MAX_CANDIDATES];
    float weights[FP8_MAX_CANDIDATES];
} Candidates;

// False if the plain scale is too small to search around.
static bool list_candidates(Candidates *restrict list, const Fp8Op *op, uint32_t plain_code) {
    const Fp8ScaleChoice choice = op->choice;
    uint32_t codes[FP8_MAX_CANDIDATES] = {0};
    float scales[FP8_MAX_CANDIDATES] = {0};
    for (uint32_t k = 0; k < choice.candidates; k++)
        codes[k] = fp8_candidate_code(&choice, plain_code, k);
    WITH_FAMILY(op->out.scales.codec.family, decode_scales, scales, codes, choice.candidates,
                op->out.scales);
    for (size_t k = 0; k < choice.candidates; k++) {
        list->reciprocals[k] = 1.0F / scales[k];
        list->weights[k] = fp8_candidate_weight(&choice, scales[k], scales[0]);
    }
    return scales[0] >= FP8_SMALLEST_SEARCHED_SCALE;
}

// The vector lanes are the candidates, which suits blocks of any size.
static void add_span_errors(uint64_t *restrict errors, const Candidates *restrict list,
                            const Fp8Op *op, const float *restrict values, uint32_t count) {
    const Fp8Codec codec = op->out.codec;
    const size_t candidates = op->choice.candidates;
    const float ceiling = op->choice.error_ceiling;
    for (uint32_t first = 0; first < count; first += FP8_UNIT) {
        float unit[FP8_UNIT];
        for (uint32_t i = 0; i < FP8_UNIT; i++)
            unit[i] =
                fp8_float(fp8_select(fp8_above(count - first, i),
                                     fp8_finite_magnitude_bits(values[(size_t)first + i]), 0));
        float unit_errors[FP8_MAX_CANDIDATES];
        for (size_t k = 0; k < candidates; k++)
            unit_errors[k] =
                fp8_candidate_error(&codec, ceiling, unit, list->reciprocals[k], list->weights[k]);
        // Apart, because only AVX-512 has this conversion as a vector instruction.
        for (size_t k = 0; k < candidates; k++)
            errors[k] += fp8_summable_error(unit_errors[k]);
    }
}

static void add_candidate_errors(uint64_t *errors, Tile *tile, const Fp8Op *op, Region region,
                                 uint32_t plain_code) {
    Candidates list;
    if (!list_candidates(&list, op, plain_code))
        return;
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += TILE) {
            const Span span = {row, col, smaller(TILE, region.col_end - col)};
            add_span_errors(errors, &list, op, load(tile, op, span), span.count);
        }
}

// The region is one row of blocks: as many as fit in a tile, or a single wider one.
static void choose_region_scales(Tile *tile, const Fp8Op *op, Region region) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t width = scales->block_cols;
    const uint32_t blocks = (region.col_end - region.col - 1) / width + 1;
    uint32_t *codes = tile->block_codes;
    memset(codes, 0, blocks * sizeof *codes);
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += TILE) {
            const Span span = {row, col, smaller(TILE, region.col_end - col)};
            raise_amax(codes, load(tile, op, span), span.count, smaller(width, TILE));
        }
    WITH_FAMILY(scales->codec.family, amax_to_codes, codes, blocks, op);
    for (uint32_t i = 0; op->choice.candidates && i < blocks; i++) {
        const uint32_t col = region.col + i * width;
        const Region block = {region.row, region.row_end, col,
                              smaller(col + width, region.col_end)};
        uint64_t errors[FP8_MAX_CANDIDATES] = {0};
        add_candidate_errors(errors, tile, op, block, codes[i]);
        codes[i] = fp8_best_candidate_code(&op->choice, codes[i], errors);
    }
    pack(scale_address(scales, region.row / scales->block_rows, region.col / width), codes, blocks,
         scales->codec.width, false);
}

#endif
