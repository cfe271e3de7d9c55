// Dequantizing 8 or 4 bits to bf16 in one loop: a lane takes a pair of codes, and gives a pair of
// elements as they are stored.
#pragma once

#include "kernels/cpu/pairs.h"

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

FP8_INLINE void widen_run(Fp8Family family, Fp8Codec codec, uint32_t width, Fp8Stats *stats,
                          Fp8WordPair *restrict out, const uint8_t *restrict bytes,
                          const float *restrict scales, size_t start, size_t end) {
    codec.sign_code = 1U << (width - 1);
    codec.sign_shift = 32 - width;
    DECLARE_SUMS;
    VECTORISE_SUMS
    for (size_t i = start; i < end; i++) {
        const uint32_t pair = width == 8 ? ((const Fp8Word16 *)bytes)[i] : bytes[i];
        const float even =
            fp8_decode_finite(&codec, family, pair & ((1U << width) - 1)) * scales[i];
        const float odd = fp8_decode_finite(&codec, family, pair >> width) * scales[i];
        const float first = nearest_bf16(even);
        const float second = nearest_bf16(odd);
        out[i] = fp8_bits(first) >> 16 | fp8_bits(second);
        ADD_TO_SUMS(even, even - first, 0);
        ADD_TO_SUMS(odd, odd - second, 0);
    }
    MERGE_SUMS(stats);
}

FP8_INLINE void widen_as(Fp8Family family, Fp8Stats *stats, Fp8WordPair *out, const uint8_t *bytes,
                         const Tile *tile, const Fp8Codec *codec, uint32_t pairs) {
    for (uint32_t start = 0; start < pairs; start += RUN) {
        const uint32_t end = smaller(start + RUN, pairs);
        if (codec->width == 8)
            widen_run(family, *codec, 8, stats, out, bytes, tile->scales, start, end);
        else
            widen_run(family, fp8_codec(family == FP8_FAMILY_INTEGER ? FP8_INT4 : FP8_E2M1), 4,
                      stats, out, bytes, tile->scales, start, end);
    }
}

static bool are_moderate(const float *scales, size_t count) {
    int32_t smallest = INT32_MAX;
    for (size_t i = 0; i < count; i++)
        smallest = (int32_t)fp8_min31((uint32_t)smallest, fp8_bits(scales[i]));
    return smallest > (int32_t)fp8_bits(0x1p-100F);
}

// False, with nothing added, if the span is not such a job or a value is extreme.
static bool widen_pairs(Fp8Stats *total, Tile *tile, const Fp8Op *op, Span span) {
    if (!suits_widening(op, span))
        return false;
    const Fp8View *in = &op->in;
    const uint32_t pairs = span.count / 2;
    const uint8_t *bytes =
        in->data + span.row * in->pitch_bytes + (size_t)(in->skip + span.col) * in->codec.width / 8;
    if ((in->codec.width == 8 && (uintptr_t)bytes % 2) ||
        (in->codec.nan_code && !are_finite_bytes(&in->codec, bytes, span.count)))
        return false;
    load_scales_of_pairs(tile, &in->scales, span);
    if (!are_moderate(tile->scales, tile->only_scale ? 1 : pairs))
        return false;
    if (in->codec.width == 4 && in->high_first) {
        uint8_t *swapped = (uint8_t *)tile->picked;
        for (size_t i = 0; i < pairs; i++)
            swapped[i] = (uint8_t)(bytes[i] << 4 | bytes[i] >> 4);
        bytes = swapped;
    }
    Fp8Stats stats = {0};
    WITH_SCALED_FAMILY(in->codec.family, widen_as, &stats, (Fp8WordPair *)output_at(&op->out, span),
                       bytes, tile, &in->codec, pairs);
    if (!fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}
