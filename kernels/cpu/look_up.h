// The commonest job of all, bf16 to E4M3 under a scale that many elements share, with no division.
// E4M3 rounds alike in every normal binade, and eight neighbouring mantissas of bf16 span at most
// one of its steps. So adding one of 16 numbers, which a byte shuffle finds, carries into the right
// code.
#pragma once

#include "kernels/cpu/pairs.h"
#include "kernels/divide.h"

// Spans may be longer than a tile here, since only the rare strays pass through it.
enum { LONG_SPAN = 16 * TILE };

#if FP8_CPU_LANES > 1 && (defined(__AVX2__) || defined(__aarch64__))
#include "kernels/cpu/shuffle.h"

enum { BUCKET = 8, BUCKETS = 16, CENTRE = 128, FEWEST_THAT_REPAY_A_TABLE = 512 };
enum { SPANS_BETWEEN_TRIES = 15 };

// A sum has its code above so many bits, like the bf16 number of 2^-120 times the code's value.
enum { FRACTION_BITS = 4, SMALLEST_NORMAL_CODE = 8 };
#define REBIAS 0x1p120F
#define LARGEST_ERROR 16.0 // in scales: half of the largest step

static void make_table(CarryTable *table, float scale) {
    const Fp8Codec codec = fp8_codec(FP8_E4M3);
    const uint32_t first = (fp8_bits(scale) & FP8_INFINITY_BITS) >> 16;
    uint32_t sums[BUCKETS] = {0}, lowest[BUCKETS];
    for (uint32_t i = BUCKET; i-- > 0;)
#pragma omp simd
        for (uint32_t bucket = 0; bucket < BUCKETS; bucket++) {
            const float quotient = fp8_float((first + bucket * BUCKET + i) << 16) / scale;
            lowest[bucket] = fp8_round_magnitude(&codec, FP8_FAMILY_SMALL, fp8_bits(quotient)).code;
            sums[bucket] += lowest[bucket];
        }
    // Those of a bucket that round up must be the ones that reach the next code.
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        sums[bucket] +=
            ((lowest[bucket] + 1) << FRACTION_BITS) - (lowest[bucket] + bucket + 1) * BUCKET;
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        table->addends[bucket] = (uint8_t)(sums[bucket] - sums[0] + CENTRE);
    table->scale = scale;
    // The shuffle also puts the first addend in each upper byte.
    table->base = (uint16_t)(sums[0] - first - CENTRE - (CENTRE << 8));
}

typedef struct {
    Lanes error_squares, signal_squares, max_error;
} LaneSums;

// Of 16-bit lanes that hold bf16. For `is_routine`, see store_by_table.
FP8_INLINE LaneSums measured(bool is_routine, LaneSums sums, Halves originals, Halves rounded,
                             Lanes minus_scale) {
    Lanes errors[2];
    for (int odd = 0; odd < 2; odd++) {
        const Lanes original =
            (Lanes)(odd ? (Words)originals & 0xFFFF0000U : (Words)originals << 16);
        const Lanes value = (Lanes)(odd ? (Words)rounded & 0xFFFF0000U : (Words)rounded << 16);
        if (is_routine)
            errors[odd] = plus_product(original, value, minus_scale);
        else
            errors[odd] = original + value * minus_scale;
        sums.error_squares = plus_product(sums.error_squares, errors[odd], errors[odd]);
        sums.signal_squares = plus_product(sums.signal_squares, original, original);
    }
    if (!is_routine)
        sums.max_error = largest_of_three(sums.max_error, errors[0], errors[1]);
    return sums;
}

// Steps with a value that is not normal in E4M3, which are left to the way of pairs.
typedef struct {
    uint32_t count;
    uint16_t starts[LONG_SPAN / VECTOR_BYTES];
} Strays;

// A step fills one vector with codes.
FP8_INLINE void round_by_table(bool is_routine, LaneSums *total, Strays *strays,
                               uint8_t *restrict bytes, const Fp8Word16 *restrict words,
                               size_t start, size_t end, const CarryTable *table) {
    const Halves addends = spread_table(table->addends);
    const uint16_t base = table->base;
    const Lanes minus_scale = (Lanes){0} - table->scale * REBIAS;
    const uint16_t whole = (uint16_t)(UINT16_MAX << FRACTION_BITS);
    LaneSums first = {0}, second = {0};
    for (size_t i = start; i < end; i += VECTOR_BYTES) {
        Halves stored[2], magnitudes[2], carried[2];
        for (size_t k = 0; k < 2; k++) {
            memcpy(&stored[k], words + i + k * VECTOR_BYTES / 2, sizeof *stored);
            magnitudes[k] = stored[k] & INT16_MAX;
            carried[k] = magnitudes[k] + look_up(addends, base, stored[k] / BUCKET);
        }
        prefetch(words + i, PREFETCH_BYTES, sizeof stored);
        const Bytes codes = narrow(carried[0] >> FRACTION_BITS, carried[1] >> FRACTION_BITS);
        if (__builtin_expect(
                any_above(codes - SMALLEST_NORMAL_CODE,
                          (uint8_t)(fp8_codec(FP8_E4M3).max_code - SMALLEST_NORMAL_CODE)),
                0)) {
            strays->starts[strays->count++] = (uint16_t)i;
            continue;
        }
        store_narrowed(bytes + i, codes | (narrow(stored[0], stored[1]) & 0x80));
        first = measured(is_routine, first, magnitudes[0], carried[0] & whole, minus_scale);
        second = measured(is_routine, second, magnitudes[1], carried[1] & whole, minus_scale);
    }
    total->error_squares += first.error_squares + second.error_squares;
    total->signal_squares += first.signal_squares + second.signal_squares;
    total->max_error = largest_of_three(total->max_error, first.max_error, second.max_error);
}

// Element i has the block scale (lead + i) / width. False if a value saturates.
static bool store_strays(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span,
                         const Strays *strays, uint32_t lead, uint32_t width) {
    Fp8Word16 *gathered = (Fp8Word16 *)tile->others;
    uint8_t *codes = (uint8_t *)tile->picked;
    for (uint32_t done = 0, count; done < strays->count; done += count) {
        const uint16_t *starts = strays->starts + done;
        count = smaller(strays->count - done, TILE / VECTOR_BYTES);
        tile->only_scale = NULL;
        for (size_t k = 0; k < count; k++) {
            memcpy(gathered + k * VECTOR_BYTES, halves_at(&op->in, span) + starts[k],
                   2 * sizeof(Halves));
            fill(tile->scales + k * VECTOR_BYTES / 2,
                 tile->block_scales[((uint64_t)lead + starts[k]) / width], VECTOR_BYTES / 2);
        }
        if (!encode_pairs(stats, tile, &op->out, codes, gathered, count * VECTOR_BYTES))
            return false;
        for (size_t k = 0; k < count; k++)
            memcpy(output_at(&op->out, span) + starts[k], codes + k * VECTOR_BYTES, VECTOR_BYTES);
    }
    return true;
}

// False if a scale is extreme.
static bool load_tables(Tile *tile, const Fp8Scales *scales, StoredScales stored) {
    load_block_scales(tile, scales, stored);
    for (size_t block = 0; block < stored.count; block++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): just loaded
        const float scale = tile->block_scales[block];
        if (!fp8_is_moderate_scale(scale) || !fp8_is_finite(scale * REBIAS))
            return false;
        if (tile->tables[block].scale != scale)
            make_table(&tile->tables[block], scale);
    }
    return true;
}

// False, with nothing added, if the span is not such a job or a value saturates or is extreme.
static bool store_by_table(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t width = scales->block_cols;
    if (op->out.codec.format != FP8_E4M3 || span.count % VECTOR_BYTES ||
        (uint64_t)width * scales->block_rows < FEWEST_THAT_REPAY_A_TABLE || !suits_pairs(op, span))
        return false;
    if (tile->spans_without_tables) {
        tile->spans_without_tables--;
        return false;
    }
    const uint32_t lead = (span.col + scales->col_offset) % width;
    const StoredScales stored = scales_at(scales, span);
    if (stored.count > CARRY_TABLES || (stored.count > 1 && (width | lead) % VECTOR_BYTES) ||
        !load_tables(tile, scales, stored))
        return false;
    LaneSums sums = {0};
    Strays strays;
    strays.count = 0;
    const CarryTable *table = tile->tables;
    uint64_t block_end = width - lead;
    for (uint32_t start = 0, end; start < span.count; start = end) {
        end = smaller(start + RUN, block_end < span.count ? (uint32_t)block_end : span.count);
        uint8_t *bytes = output_at(&op->out, span);
        const Fp8Word16 *words = halves_at(&op->in, span);
        // Most blocks can set no record for the error, and a short scale's products need no
        // rounding.
        if (scales->codec.width <= 16 && !scales->has_global &&
            LARGEST_ERROR * table->scale <= total->max_error)
            round_by_table(true, &sums, &strays, bytes, words, start, end, table);
        else
            round_by_table(false, &sums, &strays, bytes, words, start, end, table);
        table += end == block_end;
        block_end += end == block_end ? width : 0;
    }
    // Weights that are pruned, or dwarfed by an outlier, would go both ways.
    if (strays.count > span.count / VECTOR_BYTES / 4 * 3)
        tile->spans_without_tables = SPANS_BETWEEN_TRIES;
    Fp8Stats stats = {.error_squares = total_of(sums.error_squares),
                      .signal_squares = total_of(sums.signal_squares),
                      .max_error = fp8_float(largest_word((Words)sums.max_error))};
    if (!store_strays(&stats, tile, op, span, &strays, lead, width) || !fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}
#else
static bool store_by_table(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    (void)total, (void)tile, (void)op, (void)span;
    return false;
}
#endif
