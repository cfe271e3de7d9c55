// Dequantizing 8 or 4 bits to bf16 in one loop: a lane takes a pair of codes, and gives a pair of
// elements as they are stored.
#pragma once

#include "kernels/cpu/pairs.h"
#include "kernels/cpu/widen_x86.h"

static bool suits_widening(const Fp8Op *op, Span span) {
    const Fp8View *in = &op->in;
    return op->out.codec.format == FP8_BF16 && in->scales.data && !in->interleaved &&
           !op->swiglu.enabled && !op->stochastic &&
           (in->codec.width == 8 || in->codec.width == 4) &&
           in->codec.family != FP8_FAMILY_EXPONENT && in->skip % 2 == 0 &&
           keeps_pairs(op, &in->scales, span);
}

// Veltkamp's split, which rounds to nearest even while nothing is subnormal or overflows.
FP8_INLINE float nearest_bf16(float value) {
    const float spread = value * 0x1.0001p16F;
    return spread - (spread - value);
}

// Without its sign, unless it is an integer.
FP8_INLINE float decode_half_of(Fp8Family family, const Fp8Codec *codec, uint32_t bits) {
    return family == FP8_FAMILY_INTEGER
               ? fp8_decode_integer(codec, bits & (2 * codec->sign_code - 1))
               : fp8_decode_magnitude(codec, family, bits & (codec->sign_code - 1));
}

// tile->codes has a code in each half of a lane.
FP8_INLINE void widen_run(Fp8Family family, Fp8Stats *stats, Fp8WordPair *restrict out,
                          const Tile *restrict tile, Fp8Codec codec, size_t start, size_t end) {
    const uint32_t sign_shift = codec.sign_shift - 16;
    DECLARE_SUMS;
    VECTORISE_SUMS
    for (size_t i = start; i < end; i++) {
        const uint32_t pair = tile->codes[i];
        const float even = decode_half_of(family, &codec, pair) * tile->scales[i];
        const float odd = decode_half_of(family, &codec, pair >> 16) * tile->scales[i];
        const float first = nearest_bf16(even);
        const float second = nearest_bf16(odd);
        const uint32_t signs = family == FP8_FAMILY_INTEGER ? 0 : pair << sign_shift & 0x80008000U;
        out[i] = fp8_bits(first) >> 16 | fp8_bits(second) | signs;
        ADD_PAIR_TO_SUMS(even, even - first, odd, odd - second);
    }
    MERGE_SUMS(stats);
}

static void spread_pairs(uint32_t *restrict pairs, const uint8_t *restrict bytes, size_t count,
                         const Fp8View *view) {
    if (view->codec.width == 8)
        for (size_t i = 0; i < 2 * count; i++)
            ((Fp8Word16 *)pairs)[i] = bytes[i];
    else if (view->high_first)
        for (size_t i = 0; i < count; i++)
            pairs[i] = (uint32_t)bytes[i] >> 4 | (uint32_t)bytes[i] << 16;
    else
        for (size_t i = 0; i < count; i++)
            pairs[i] = (bytes[i] | (uint32_t)bytes[i] << 12) & 0x000F000FU;
}

// False if a code or scale is extreme.
static bool widen_in_lanes(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8View *in = &op->in;
    const uint32_t pairs = span.count / 2;
    const uint8_t *bytes = input_at(in, span);
    if (in->codec.nan_code && !are_finite_bytes(&in->codec, bytes, span.count))
        return false;
    load_scales_of_pairs(tile, &in->scales, span);
    if (!are_moderate(tile->scales, tile->only_scale ? 1 : pairs))
        return false;
    spread_pairs(tile->codes, bytes, pairs, in);
    for (uint32_t start = 0; start < pairs; start += RUN)
        WITH_SCALED_FAMILY(in->codec.family, widen_run, stats,
                           (Fp8WordPair *)output_at(&op->out, span), tile, in->codec, start,
                           smaller(start + RUN, pairs));
    return true;
}

// False, with nothing added, if the span is not such a job or a value is extreme.
static bool widen_pairs(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    Fp8Stats stats = {0};
    if (!suits_widening(op, span) ||
        !(widen_through_f16(&stats, tile, op, span) || widen_in_lanes(&stats, tile, op, span)) ||
        !fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}
