// Every candidate's exact error, for a block that comes in regions and so cannot be screened.
// Within FP8's normal range a squared error is that of the value's mantissa times a power of four,
// so one row of a table serves all candidates, each in a lane of its own.
#pragma once

#include "kernels/cpu/load.h"
#include "kernels/screen.h"

// A tile's errors are summed in two 32-bit parts, since few CPUs convert vectors to 64 bits.
#define LOWER_PART 0x1p24F
_Static_assert(TILE / FP8_UNIT <= 1 << 7, "a tile's lower parts fit in 31 bits");

typedef struct {
    alignas(64) float squares[FP8_MANTISSAS][FP8_MAX_CANDIDATES];
    alignas(64) float reciprocals[FP8_MAX_CANDIDATES];
    alignas(64) float weights[FP8_MAX_CANDIDATES];
    float per_unit;
} ErrorTable;

typedef struct {
    alignas(64) int32_t upper[FP8_MAX_CANDIDATES];
    alignas(64) int32_t lower[FP8_MAX_CANDIDATES];
} SplitSums;

static bool suits_table(const Fp8Op *op, const float *scales) {
    return fp8_rounds_by_mantissa(op) && !op->statistics.data &&
           op->choice.error_ceiling <= LOWER_PART * LOWER_PART / 2 &&
           fp8_scales_suit_screen(scales[0], scales[FP8_MAX_CANDIDATES - 1]);
}

static void fill_error_table(ErrorTable *restrict table, const Fp8Op *op, const float *scales) {
    const Fp8Codec codec = op->out.codec;
    const float unit = fp8_binade_of(scales[0]);
    table->per_unit = 1 / unit;
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
        table->reciprocals[k] = 1.0F / scales[k];
        table->weights[k] = fp8_candidate_weight(&op->choice, scales[k], scales[0]);
    }
    for (uint32_t bin = 0; bin < FP8_MANTISSAS; bin++)
        for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
            table->squares[bin][k] = fp8_bin_error(&codec, bin, table->reciprocals[k] * unit);
}

// The sums of fp8_candidate_error. `factors` are from list_factors.
FP8_INLINE void sum_unit(float *restrict sums, const ErrorTable *restrict table,
                         const Fp8Codec *codec, const float *values, const float *factors) {
    alignas(64) float outside[FP8_UNIT][FP8_MAX_CANDIDATES];
    const float *rows[FP8_UNIT];
    float times[FP8_UNIT];
#pragma GCC unroll 8
    for (size_t i = 0; i < FP8_UNIT; i++) {
        rows[i] = table->squares[fp8_bits(values[i]) >> 16 & (FP8_MANTISSAS - 1)];
        times[i] = factors[i];
        if (__builtin_expect(factors[i] >= 0, 1))
            continue;
        for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
            const float error =
                fp8_rounding_error(codec, FP8_FAMILY_SMALL, values[i] * table->reciprocals[k]);
            outside[i][k] = error * error;
        }
        rows[i] = outside[i];
        times[i] = 1;
    }
#pragma omp simd
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
        float sum = rows[0][k] * times[0];
#pragma GCC unroll 8
        for (size_t i = 1; i < FP8_UNIT; i++)
            sum += rows[i][k] * times[i];
        sums[k] = sum;
    }
}

FP8_INLINE void add_unit(SplitSums *restrict totals, const float *restrict sums,
                         const ErrorTable *restrict table, float ceiling) {
    for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++) {
        const float error = fp8_weighted_error(sums[k], table->weights[k], ceiling);
        const int32_t upper = (int32_t)(error * (1 / LOWER_PART));
        totals->upper[k] += upper;
        totals->lower[k] += (int32_t)(error - (float)upper * LOWER_PART);
    }
}

// The power of four for each value, or -1 if some candidate clips it or makes it subnormal.
static void list_factors(float *restrict factors, const float *restrict values, size_t count,
                         const ErrorTable *table, Fp8Codec codec) {
    for (size_t i = 0; i < count; i++) {
        const float binade = fp8_binade_of(values[i]) * table->per_unit;
        const float largest = values[i] * table->reciprocals[0];
        const float smallest = values[i] * table->reciprocals[FP8_MAX_CANDIDATES - 1];
        const bool is_outside = (int)fp8_above(fp8_bits(largest), codec.max_bits) |
                                (int)fp8_above(codec.min_normal_bits, fp8_bits(smallest));
        factors[i] = fp8_select_float(is_outside & (values[i] != 0), -1, binade * binade);
    }
}

static void add_tabulated_errors(uint64_t *errors, Tile *tile, const Fp8Op *op, Region region,
                                 const float *scales) {
    const Fp8Codec codec = op->out.codec;
    ErrorTable table;
    float magnitudes[TILE_CAPACITY];
    float factors[TILE_CAPACITY];
    fill_error_table(&table, op, scales);
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += TILE) {
            const Span span = {row, col, smaller(TILE, region.col_end - col)};
            const float *values = load(tile, op, span);
            for (size_t i = 0; i < span.count; i++)
                magnitudes[i] = fp8_searched_value(&codec, values[i]);
            fill(magnitudes + span.count, 0, FP8_UNIT);
            list_factors(factors, magnitudes, span.count + FP8_UNIT, &table, codec);
            SplitSums totals = {0};
            for (size_t i = 0; i < span.count; i += FP8_UNIT) {
                alignas(64) float sums[FP8_MAX_CANDIDATES];
                sum_unit(sums, &table, &codec, magnitudes + i, factors + i);
                add_unit(&totals, sums, &table, op->choice.error_ceiling);
            }
            for (size_t k = 0; k < FP8_MAX_CANDIDATES; k++)
                errors[k] +=
                    (uint64_t)totals.upper[k] * (uint64_t)LOWER_PART + (uint64_t)totals.lower[k];
        }
}
