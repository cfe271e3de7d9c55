// The commonest job of all, bf16 to FP8 under a scale that many elements share, with no division.
// FP8 rounds alike in every normal binade, and eight neighbouring mantissas of bf16 span at most
// one of its steps. So adding one of 16 numbers, which a byte shuffle finds, carries into the right
// code.
#pragma once

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/pairs.h"
#include "kernels/divide.h"

#if FP8_CPU_LANES > 1 && (defined(__AVX2__) || defined(__aarch64__))
#include "kernels/cpu/shuffle.h"

enum { BUCKET = 8, BUCKETS = 16, CENTRE = 128, FEWEST_THAT_REPAY_A_TABLE = 512 };

// Far enough for the next row to be there when its amax is sought.
enum { PREFETCH_BYTES = 32 << 10 };

static void make_table(CarryTable *table, const Fp8Codec *codec, float scale) {
    const uint32_t first = (fp8_bits(scale) & FP8_INFINITY_BITS) >> 16;
    const uint32_t shift = codec->dropped - 16;
    uint32_t sums[BUCKETS] = {0}, lowest[BUCKETS];
    for (uint32_t i = BUCKET; i-- > 0;)
#pragma omp simd
        for (uint32_t bucket = 0; bucket < BUCKETS; bucket++) {
            const float quotient = fp8_float((first + bucket * BUCKET + i) << 16) / scale;
            lowest[bucket] = fp8_round_magnitude(codec, FP8_FAMILY_SMALL, fp8_bits(quotient)).code;
            sums[bucket] += lowest[bucket];
        }
    // Those of a bucket that round up must be the ones that reach the next code.
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        sums[bucket] += ((lowest[bucket] + 1) << shift) - (lowest[bucket] + bucket + 1) * BUCKET;
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        table->addends[bucket] = (uint8_t)(sums[bucket] - sums[0] + CENTRE);
    table->scale = scale;
    // The shuffle also puts the first addend in each upper byte.
    table->base = (uint16_t)(sums[0] - first - CENTRE - (CENTRE << 8));
    table->lowest = (uint16_t)((fp8_bits(fp8_float(codec->min_normal_bits) * scale) >> 16) + 1);
    table->highest = (uint16_t)((fp8_bits(fp8_float(codec->overflow_bits) * scale) >> 16) - 1);
}

typedef struct {
    Lanes error_squares[2], signal_squares[2];
    Words max_error;
} LaneSums;

FP8_INLINE void measure_lanes(LaneSums *sums, bool odd, Halves originals, Halves rounded,
                              float scale) {
    const Lanes original = (Lanes)(odd ? (Words)originals & 0xFFFF0000U : (Words)originals << 16);
    const Lanes value = (Lanes)(odd ? (Words)rounded & 0xFFFF0000U : (Words)rounded << 16);
    const Lanes error = original - value * scale;
    add_square(&sums->error_squares[odd], error);
    add_square(&sums->signal_squares[odd], original);
    sums->max_error = larger_words(sums->max_error, (Words)error & FP8_MAGNITUDE_MASK);
}

FP8_INLINE Fp8Stats stats_of_lanes(const LaneSums *sums) {
    return (Fp8Stats){.error_squares = total_of(sums->error_squares[0] + sums->error_squares[1]),
                      .signal_squares = total_of(sums->signal_squares[0] + sums->signal_squares[1]),
                      .max_error = fp8_float(largest_word(sums->max_error))};
}

// Vectors with a value that is not normal in FP8, which are left to the way of pairs.
typedef struct {
    uint32_t count;
    uint16_t starts[TILE / HALVES];
} Strays;

FP8_INLINE void round_by_table(LaneSums *sums, Strays *strays, uint8_t *restrict bytes,
                               const Fp8Word16 *restrict words, size_t start, size_t end,
                               const CarryTable *table, const Fp8Codec *codec) {
    const Halves addends = spread_table(table->addends);
    const uint32_t shift = codec->dropped - 16;
    const uint16_t rebias = (uint16_t)(codec->rebias_bits >> 16);
    const uint16_t kept = (uint16_t)(UINT16_MAX << shift);
    const uint16_t base = table->base, lowest = table->lowest;
    const uint16_t range = table->highest - lowest;
    const float scale = table->scale;
    for (size_t i = start; i < end; i += HALVES) {
        Halves stored;
        memcpy(&stored, words + i, sizeof stored);
        __builtin_prefetch((const void *)((uintptr_t)(words + i) + PREFETCH_BYTES), 0, 2);
        const Halves magnitudes = stored & INT16_MAX;
        if (__builtin_expect(any_above(magnitudes - lowest, range), 0)) {
            strays->starts[strays->count++] = (uint16_t)i;
            continue;
        }
        const Halves sum = magnitudes + base + shuffle(addends, stored / BUCKET % BUCKETS);
        store_low_bytes(bytes + i, sum >> shift | (stored >> 8 & 0x80));
        const Halves rounded = (sum & kept) + rebias;
        measure_lanes(sums, false, magnitudes, rounded, scale);
        measure_lanes(sums, true, magnitudes, rounded, scale);
    }
}

// Element i has the block scale (lead + i) / width.
static bool store_strays(Fp8Stats *stats, Tile *tile, const Fp8View *out, const Strays *strays,
                         uint8_t *bytes, const Fp8Word16 *words, uint32_t lead, uint32_t width) {
    Fp8Word16 *gathered = (Fp8Word16 *)tile->others;
    uint8_t *codes = (uint8_t *)tile->picked;
    tile->only_scale = NULL;
    for (size_t k = 0; k < strays->count; k++) {
        memcpy(gathered + k * HALVES, words + strays->starts[k], sizeof(Halves));
        fill(tile->scales + k * HALVES / 2, tile->block_scales[(lead + strays->starts[k]) / width],
             HALVES / 2);
    }
    if (!encode_pairs(stats, tile, out, codes, gathered, strays->count * HALVES))
        return false;
    for (size_t k = 0; k < strays->count; k++)
        memcpy(bytes + strays->starts[k], codes + k * HALVES, HALVES);
    return true;
}

// The span suits pairs. False if it does not suit this way, or a value saturates.
static bool store_by_table(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8View *out = &op->out;
    const uint32_t width = out->scales.block_cols;
    if (out->codec.width != 8 || span.count % HALVES ||
        (uint64_t)width * out->scales.block_rows < FEWEST_THAT_REPAY_A_TABLE)
        return false;
    const uint32_t lead = (span.col + out->scales.col_offset) % width;
    const StoredScales stored = scales_at(&out->scales, span);
    if (stored.count > CARRY_TABLES || (stored.count > 1 && (width | lead) % HALVES))
        return false;
    load_block_scales(tile, &out->scales, stored);
    for (size_t block = 0; block < stored.count; block++) {
        if (!fp8_is_moderate_scale(tile->block_scales[block]))
            return false;
        if (tile->tables[block].scale != tile->block_scales[block])
            make_table(&tile->tables[block], &out->codec, tile->block_scales[block]);
    }
    const Fp8Word16 *words = halves_at(&op->in, span);
    uint8_t *bytes = output_at(out, span);
    LaneSums sums = {0};
    Strays strays;
    strays.count = 0;
    for (size_t block = 0, start = 0, end = width - lead; block < stored.count;
         block++, start = end, end += width)
        round_by_table(&sums, &strays, bytes, words, start, end < span.count ? end : span.count,
                       &tile->tables[block], &out->codec);
    *stats = stats_of_lanes(&sums);
    return !strays.count || store_strays(stats, tile, out, &strays, bytes, words, lead, width);
}
#else
static bool store_by_table(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    (void)stats, (void)tile, (void)op, (void)span;
    return false;
}
#endif

// False, with nothing added, if the span is not such a job or a value saturates or is extreme.
static bool store_pairs(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    Fp8Stats stats = {0};
    if (!suits_pairs(op, span) ||
        !(store_by_table(&stats, tile, op, span) || store_in_lanes(&stats, tile, op, span)) ||
        !fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}
