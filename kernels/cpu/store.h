// From f32 values to stored elements, and the error that this causes.
#pragma once

#include "kernels/cpu/amax.h"
#include "kernels/cpu/sums.h"

typedef struct {
    bool scaled, stochastic, signed_zero;
} Encoding;

// The loop that most time goes to: fills tile->codes, and measures in the same pass.
FP8_INLINE void encode_run(Fp8Stats *stats, Tile *restrict tile, const Fp8Op *op, Fp8Family family,
                           Encoding how, const float *restrict values, uint64_t first_index,
                           size_t start, size_t end) {
    Fp8Codec codec = op->out.codec;
    const uint64_t key = op->noise_key;
    DECLARE_SUMS;
    codec.zero_sign_code = how.signed_zero ? codec.sign_code : codec.zero_sign_code;
    VECTORISE_SUMS
    for (size_t i = start; i < end; i++) {
        const float original = fabsf(values[i]);
        const bool has_sign = family == FP8_FAMILY_INTEGER;
        const float dividend = has_sign ? values[i] : original;
        const float quotient = how.scaled ? dividend / tile->scales[i] : dividend;
        const uint32_t magnitude = has_sign ? fp8_magnitude_bits(quotient) : fp8_bits(quotient);
        const uint32_t noise = how.stochastic ? fp8_noise(key, first_index, (uint32_t)i) : 0;
        const Fp8Rounded rounded =
            has_sign         ? fp8_round(&codec, family, quotient, how.stochastic, noise)
            : how.stochastic ? fp8_round_magnitude_randomly(&codec, family, magnitude, noise)
                             : fp8_round_magnitude(&codec, family, magnitude);
        tile->codes[i] = has_sign ? rounded.code : fp8_signed_code(&codec, rounded.code, values[i]);
        saturated += fp8_above(magnitude, codec.overflow_bits);
        const float unsigned_value = has_sign ? fabsf(rounded.value) : rounded.value;
        const float stored = how.scaled ? unsigned_value * tile->scales[i] : unsigned_value;
        ADD_TO_SUMS(original, original - stored, underflows(original, stored));
    }
    MERGE_SUMS(stats);
}

FP8_INLINE void encode_as(Fp8Family family, Encoding how, Fp8Stats *stats, Tile *tile,
                          const Fp8Op *op, const float *values, Span span) {
    for (uint32_t start = 0; start < span.count; start += RUN)
        encode_run(stats, tile, op, family, how, values, first_noise_index(op, span), start,
                   smaller(start + RUN, span.count));
}

static void load_unit_scales(Tile *tile, size_t count) {
    fill(tile->scales, 1.0F, count);
    tile->only_scale = NULL;
}

// Treats every value as finite, and counts NaN and Inf as saturated.
static Fp8Stats encode(Tile *tile, const Fp8Op *op, const float *values, Span span) {
    const Fp8Codec *codec = &op->out.codec;
    const bool scaled = op->out.scales.data != NULL;
    Fp8Stats stats = {0};
#define ENCODE(family, ...) \
    encode_as(FP8_FAMILY_##family, (Encoding){__VA_ARGS__}, &stats, tile, op, values, span)
    if (scaled)
        load_scales(tile, &op->out.scales, span);
    else if (codec->family == FP8_FAMILY_INTEGER)
        load_unit_scales(tile, span.count);
    if (codec->family == FP8_FAMILY_INTEGER && op->stochastic)
        ENCODE(INTEGER, .scaled = true, .stochastic = true);
    else if (codec->family == FP8_FAMILY_INTEGER)
        ENCODE(INTEGER, .scaled = true);
    else if (codec->family != FP8_FAMILY_SMALL && op->stochastic)
        ENCODE(TRUNCATED, .stochastic = true, .signed_zero = true);
    else if (codec->family != FP8_FAMILY_SMALL)
        ENCODE(TRUNCATED, .signed_zero = true);
    else if (op->stochastic && scaled)
        ENCODE(SMALL, .scaled = true, .stochastic = true);
    else if (op->stochastic)
        ENCODE(SMALL, .stochastic = true);
    else if (codec->zero_sign_code && scaled)
        ENCODE(SMALL, .scaled = true, .signed_zero = true);
    else if (codec->zero_sign_code)
        ENCODE(SMALL, .signed_zero = true);
    else if (scaled)
        ENCODE(SMALL, .scaled = true);
    else
        ENCODE(SMALL, .scaled = false);
#undef ENCODE
    return stats;
}

static uint32_t count_nonfinite(const float *values, size_t count) {
    uint32_t nonfinite = 0;
    for (size_t i = 0; i < count; i++)
        nonfinite += !fp8_is_finite(values[i]);
    return nonfinite;
}

// Corrects the codes of NaN, Inf and overflow, and leaves what all codes stand for in tile->others.
FP8_INLINE void encode_specials(Fp8Family family, Tile *restrict tile, const Fp8Op *op,
                                const float *restrict values, size_t count) {
    const Fp8Codec codec = op->out.codec;
    const Fp8SpecialCodes specials = fp8_special_codes(&codec, op->overflow);
    if (!op->out.scales.data)
        load_unit_scales(tile, count);
    for (size_t i = 0; i < count; i++) {
        tile->codes[i] =
            fp8_encode_special(&codec, specials, values[i] / tile->scales[i], tile->codes[i]);
        tile->others[i] = fp8_decode(&codec, family, tile->codes[i]) * tile->scales[i];
    }
}

static Fp8Stats measure_exactly(const Tile *tile, const Fp8Op *op, const float *values, Span span) {
    Fp8Stats stats = {0};
    if (!fp8_measures_doubles(op)) {
        for (size_t i = 0; i < span.count; i++)
            fp8_measure_exactly(&stats, values[i], tile->others[i]);
        return stats;
    }
    const Fp8Double *originals = doubles_at(&op->in, span);

    for (size_t i = 0; i < span.count; i++) {
        fp8_measure_exactly(&stats, originals[i], tile->others[i]);
        stats.saturated += fp8_overflows_f32(originals[i]) &&
                           !fp8_saturates(&op->out.codec, values[i], values[i] / tile->scales[i]);
    }
    return stats;
}

static void store(Fp8OpResult *result, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8View *out = &op->out;
    const float *values = load(tile, op, span);
    Fp8Stats stats = encode(tile, op, values, span);
    const bool all_zeros = stats.signal_squares == 0 && stats.max_error == 0 &&
                           largest_magnitude(values, span.count) == 0;
    if (!(all_zeros || fp8_fast_sums_hold(&stats)) || fp8_measures_doubles(op) ||
        op->sums_exactly || (stats.saturated && op->overflow == FP8_OVERFLOW_NONFINITE)) {
        const uint64_t saturated = stats.saturated - count_nonfinite(values, span.count);
        WITH_ELEMENT_FAMILY(out->codec.family, encode_specials, tile, op, values, span.count);
        stats = measure_exactly(tile, op, values, span);
        stats.saturated += saturated;
    }
    for (size_t i = 0; op->sums_exactly && i < span.count; i++)
        fp8_sum_exactly(&result->exact,
                        fp8_measures_doubles(op) ? doubles_at(&op->in, span)[i] : values[i],
                        tile->others[i]);
    pack(output_at(out, span), tile->codes, span.count, out->codec.width, out->high_first);
    fp8_stats_merge(&result->stats, &stats);
}
