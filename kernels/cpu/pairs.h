// The commonest job, bf16 to scaled 8 or 4 bits, in two thirds of the instructions: a lane takes a
// pair of elements as they are stored, and signs and counts are left to 16-bit lanes.
#pragma once

#include "kernels/cpu/load.h"
#include "kernels/cpu/sums.h"

// Whether both of each pair have one scale.
static bool keeps_pairs(const Fp8Op *op, const Fp8Scales *scales, Span span) {
    const bool splits_pairs =
        scales->block_cols % 2 && scales->block_cols < op->cols + scales->col_offset;
    return (span.col | span.count | scales->col_offset) % 2 == 0 && !splits_pairs;
}

static void load_scales_of_pairs(Tile *tile, const Fp8Scales *scales, Span span) {
    Fp8Scales of_pairs = *scales;
    of_pairs.block_cols /= 2;
    of_pairs.col_offset /= 2;
    load_scales(tile, &of_pairs, (Span){span.row, span.col / 2, span.count / 2});
}

static bool suits_pairs(const Fp8Op *op, Span span) {
    const Fp8View *in = &op->in;
    const Fp8View *out = &op->out;
    return in->codec.format == FP8_BF16 && !in->scales.data && !in->interleaved &&
           !op->swiglu.enabled && !op->stochastic && out->scales.data &&
           (out->codec.width == 8 || out->codec.width == 4) && out->codec.zero_sign_code &&
           keeps_pairs(op, &out->scales, span);
}

// Leaves the codes of the magnitudes in tile->codes, two to a lane. One beyond the format's maximum
// tells of saturation.
FP8_INLINE void round_pairs(Fp8Stats *stats, Tile *restrict tile, Fp8Codec codec,
                            const Fp8WordPair *restrict pairs, size_t start, size_t end) {
    codec.max_bits += 1U << codec.dropped;
    DECLARE_SUMS;
    VECTORISE_SUMS
    for (size_t i = start; i < end; i++) {
        const uint32_t magnitudes = pairs[i] & 0x7FFF7FFFU;
        const float even = fp8_float(magnitudes << 16);
        const float odd = fp8_float(pairs[i] & 0x7FFF0000U);
        const float scale = tile->scales[i];
        const Fp8Rounded first =
            fp8_round_magnitude(&codec, FP8_FAMILY_SMALL, fp8_bits(even / scale));
        const Fp8Rounded second =
            fp8_round_magnitude(&codec, FP8_FAMILY_SMALL, fp8_bits(odd / scale));
        tile->codes[i] = (first.code & UINT16_MAX) | second.code << 16;
        ADD_PAIR_TO_SUMS(even, even - first.value * scale, odd, odd - second.value * scale);
    }
    MERGE_SUMS(stats);
}

typedef struct {
    int16_t smallest, largest;
} CodeRange;

// Writes a byte for each code.
FP8_INLINE CodeRange add_signs(uint8_t *restrict bytes, const Fp8Word16 *restrict codes,
                               const Fp8Word16 *restrict words, size_t count, uint32_t width) {
    int16_t smallest = INT16_MAX;
    int16_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const int16_t code = (int16_t)codes[i];
        smallest = (int16_t)(code < smallest ? code : smallest);
        largest = (int16_t)(code > largest ? code : largest);
        bytes[i] = (uint8_t)(code + ((words[i] & 0x8000) >> (16 - width)));
    }
    return (CodeRange){smallest, largest};
}

FP8_INLINE int16_t at_most_one(int16_t value) {
    return (int16_t)(value < 1 ? value : 1);
}

static uint32_t count_underflows(const Fp8Word16 *codes, const Fp8Word16 *words, size_t count) {
    uint16_t underflowed = 0;
    for (size_t i = 0; i < count; i++)
        underflowed +=
            at_most_one((int16_t)(words[i] & INT16_MAX)) - at_most_one((int16_t)codes[i]);
    return underflowed;
}

// tile->scales has the scale of each pair. False if a value saturates.
static bool encode_pairs(Fp8Stats *stats, Tile *tile, const Fp8View *out, uint8_t *bytes,
                         const Fp8Word16 *words, uint32_t count) {
    const uint32_t pairs = count / 2;
    for (uint32_t start = 0; start < pairs; start += RUN)
        round_pairs(stats, tile, out->codec, (const Fp8WordPair *)words, start,
                    smaller(start + RUN, pairs));
    const Fp8Word16 *codes = (const Fp8Word16 *)tile->codes;
    CodeRange range;
    if (out->codec.width == 8) {
        range = add_signs(bytes, codes, words, count, 8);
    } else {
        range = add_signs((uint8_t *)tile->picked, codes, words, count, 4);
        join_nibbles(bytes, (const Fp8Word16 *)tile->picked, pairs, out->high_first);
    }
    if (range.smallest == 0)
        stats->underflowed += count_underflows(codes, words, count);
    return (uint32_t)range.largest <= out->codec.max_code;
}

// False, with nothing added, if the span is not such a job or a value saturates or is extreme.
static bool store_pairs(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    if (!suits_pairs(op, span))
        return false;
    Fp8Stats stats = {0};
    load_scales_of_pairs(tile, &op->out.scales, span);
    if (!encode_pairs(&stats, tile, &op->out, output_at(&op->out, span), halves_at(&op->in, span),
                      span.count) ||
        !fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}
