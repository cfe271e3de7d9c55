// The search for better scales on the CPU.
#pragma once

#include "kernels/cpu/screen.h"
#include "kernels/cpu/tabulate.h"

enum { TILE_UNITS = TILE / FP8_UNIT };

// A tile's values, transposed so that each vector lane works on a unit of its own.
typedef struct {
    alignas(64) float values[FP8_UNIT][TILE_UNITS];
    alignas(64) float importance[FP8_UNIT][TILE_UNITS]; // if the operation has statistics
    alignas(64) float reciprocals[TILE_UNITS + FILL];
    alignas(64) float weights[TILE_UNITS + FILL];
    alignas(64) uint64_t errors[TILE_UNITS];
    uint32_t count;
} Units;

// The last unit is filled up with zeros, which have no error.
static void transpose_units(float (*restrict units)[TILE_UNITS], const float *restrict values,
                            uint32_t count, Fp8Codec codec) {
    const size_t whole = count / FP8_UNIT;
    for (size_t unit = 0; unit < whole; unit++)
        for (size_t i = 0; i < FP8_UNIT; i++)
            units[i][unit] = fp8_searched_value(&codec, values[unit * FP8_UNIT + i]);
    for (size_t i = whole * FP8_UNIT; count % FP8_UNIT && i < (whole + 1) * FP8_UNIT; i++)
        units[i % FP8_UNIT][whole] = i < count ? fp8_searched_value(&codec, values[i]) : 0;
}

static void load_units(Units *units, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8Statistics *statistics = &op->statistics;
    units->count = (span.count + FP8_UNIT - 1) / FP8_UNIT;
    transpose_units(units->values, load(tile, op, span), span.count, op->out.codec);
    if (statistics->data)
        transpose_units(units->importance,
                        fp8_statistics_vector(statistics, FP8_IMPORTANCE) + statistics->first_col +
                            span.col,
                        span.count, op->out.codec);
}

FP8_INLINE void unit_errors_as(Fp8Family family, Units *restrict units, const Fp8Op *op) {
    const Fp8Codec codec = op->out.codec;
    const float ceiling = op->choice.error_ceiling;
    const size_t count = units->count;
    float errors[TILE_UNITS];
    if (op->statistics.data)
        for (size_t unit = 0; unit < count; unit++)
            errors[unit] = fp8_candidate_error(&codec, family, ceiling, &units->values[0][unit],
                                               &units->importance[0][unit], TILE_UNITS,
                                               units->reciprocals[unit], units->weights[unit]);
    else
        for (size_t unit = 0; unit < count; unit++)
            errors[unit] =
                fp8_candidate_error(&codec, family, ceiling, &units->values[0][unit], NULL,
                                    TILE_UNITS, units->reciprocals[unit], units->weights[unit]);
    for (size_t unit = 0; unit < count; unit++)
        units->errors[unit] = fp8_summable_error(errors[unit]);
}

static void find_unit_errors(Units *restrict units, const Fp8Op *op) {
    WITH_SCALED_FAMILY(op->out.codec.family, unit_errors_as, units, op);
}

FP8_INLINE uint64_t sum_errors(const uint64_t *errors, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += errors[i];
    return sum;
}

// Adds each candidate's error over a region that lies in one block, unless it is screened. Returns
// a bit for each that may be the best.
static uint64_t add_candidate_errors(uint64_t *errors, Tile *tile, const Fp8Op *op, Region region,
                                     uint32_t plain_code) {
    const Fp8ScaleChoice choice = op->choice;
    uint32_t codes[FP8_MAX_CANDIDATES];
    float scales[FP8_MAX_CANDIDATES];
    Units units;
    for (uint32_t k = 0; k < FP8_MAX_CANDIDATES; k++)
        codes[k] = fp8_candidate_code(&choice, plain_code, k);
    scale_values(scales, codes, FP8_MAX_CANDIDATES, &op->out.scales);
    if (scales[0] < FP8_SMALLEST_SEARCHED_SCALE)
        return 1;
    const Screening screening = screen(errors, tile, op, region, scales);
    const uint64_t survivors = screening.survivors;
    if (screening.is_settled)
        return survivors;
    if (survivors == UINT64_MAX && suits_table(op, scales)) {
        add_tabulated_errors(errors, tile, op, region, scales);
        return survivors;
    }
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += TILE) {
            const Span span = {row, col, smaller(TILE, region.col_end - col)};
            load_units(&units, tile, op, span);
            for (uint32_t k = 0; k < choice.candidates; k++) {
                if (!(survivors >> k & 1))
                    continue;
                fill(units.reciprocals, 1.0F / scales[k], units.count);
                fill(units.weights, fp8_candidate_weight(&choice, scales[k], scales[0]),
                     units.count);
                find_unit_errors(&units, op);
                errors[k] += sum_errors(units.errors, units.count);
            }
        }
    return survivors;
}

// Blocks of whole units that lie side by side in a tile, and try each candidate together.
typedef struct {
    uint32_t count, units_each;
    float plain_scales[TILE_UNITS];
    uint64_t errors[FP8_MAX_CANDIDATES][TILE_UNITS];
} Neighbours;

FP8_INLINE void try_candidate(size_t units_each, uint64_t *restrict errors, Units *restrict units,
                              const Fp8Op *op, const float *restrict scales,
                              const Neighbours *blocks) {
    const Fp8ScaleChoice choice = op->choice;
    const size_t count = blocks->count;
    float reciprocals[TILE_UNITS];
    float weights[TILE_UNITS];
    for (size_t i = 0; i < count; i++) {
        reciprocals[i] = 1.0F / scales[i];
        weights[i] = fp8_candidate_weight(&choice, scales[i], blocks->plain_scales[i]);
    }
    for (size_t i = 0; i < count; i++)
        for (size_t unit = 0; unit < units_each; unit++) {
            units->reciprocals[i * units_each + unit] = reciprocals[i];
            units->weights[i * units_each + unit] = weights[i];
        }
    find_unit_errors(units, op);
    for (size_t i = 0; i < count; i++)
        errors[i] += sum_errors(units->errors + i * units_each, units_each);
}

static void add_neighbour_errors(Neighbours *blocks, Units *units, const Fp8Op *op,
                                 const uint32_t *plain_codes) {
    const Fp8ScaleChoice choice = op->choice;
    const size_t count = blocks->count;
    for (uint32_t k = 0; k < choice.candidates; k++) {
        uint32_t codes[TILE_UNITS];
        float scales[TILE_UNITS];
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_candidate_code(&choice, plain_codes[i], k);
        scale_values(scales, codes, count, &op->out.scales);
        if (blocks->units_each == 2)
            try_candidate(2, blocks->errors[k], units, op, scales, blocks);
        else if (blocks->units_each == 4)
            try_candidate(4, blocks->errors[k], units, op, scales, blocks);
        else
            try_candidate(blocks->units_each, blocks->errors[k], units, op, scales, blocks);
    }
}

static void search_neighbours(uint32_t *codes, uint32_t count, Tile *tile, const Fp8Op *op,
                              Region region) {
    Neighbours blocks;
    Units units;
    blocks.count = count;
    blocks.units_each = op->out.scales.block_cols / FP8_UNIT;
    scale_values(blocks.plain_scales, codes, count, &op->out.scales);
    for (uint32_t k = 0; k < op->choice.candidates; k++)
        memset(blocks.errors[k], 0, count * sizeof(uint64_t));
    memset(units.errors, 0, sizeof units.errors); // the last block may be short
    for (uint32_t row = region.row; row < region.row_end; row++) {
        const Span span = {row, region.col, region.col_end - region.col};
        load_units(&units, tile, op, span);
        add_neighbour_errors(&blocks, &units, op, codes);
    }
    uint32_t indexes[TILE_UNITS] = {0};
    uint64_t *least = blocks.errors[0];
    for (size_t i = 0; i < count; i++)
        least[i] = fp8_error_to_beat(&op->choice, least[i]);
    for (uint32_t k = 1; k < op->choice.candidates; k++)
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            fp8_consider(&least[i], &indexes[i], k, blocks.errors[k][i]);
    for (size_t i = 0; i < count; i++)
        codes[i] =
            fp8_best_code(&op->choice, codes[i],
                          blocks.plain_scales[i] >= FP8_SMALLEST_SEARCHED_SCALE ? indexes[i] : 0);
}

// Replaces the plain scales of a region's `count` blocks with the best ones.
static void search(uint32_t *codes, uint32_t count, Tile *tile, const Fp8Op *op, Region region) {
    const uint32_t width = op->out.scales.block_cols;
    if (count > 1 && width % FP8_UNIT == 0 &&
        !repays_screening(op, (uint64_t)width * (region.row_end - region.row))) {
        search_neighbours(codes, count, tile, op, region);
        return;
    }
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t col = region.col + i * width;
        const Region block = {region.row, region.row_end, col,
                              col + smaller(width, region.col_end - col)};
        uint64_t errors[FP8_MAX_CANDIDATES] = {0};
        const uint64_t survivors = add_candidate_errors(errors, tile, op, block, codes[i]);
        uint64_t least = fp8_error_to_beat(&op->choice, errors[0]);
        uint32_t best = 0;
        for (uint64_t rest = survivors & ~UINT64_C(1); rest; rest &= rest - 1)
            fp8_consider(&least, &best, (uint32_t)__builtin_ctzll(rest),
                         errors[__builtin_ctzll(rest)]);
        codes[i] = fp8_best_code(&op->choice, codes[i], best);
    }
}
