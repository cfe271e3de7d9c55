// From f32 values to stored elements, and the error that this causes.
#ifndef FP8_KERNELS_CPU_STORE_H
#define FP8_KERNELS_CPU_STORE_H

#include "kernels/cpu/load.h"

// Fills tile->codes and tile->others, and adds to the count of values beyond the maximum.
FP8_INLINE void encode_as(Fp8Family family, bool scaled, bool stochastic, uint32_t *beyond_count,
                          Tile *restrict tile, const Fp8Op *op, const float *restrict values,
                          Span span) {
    const Fp8Codec codec = op->out.codec;
    const uint64_t key = op->noise_key;
    const uint64_t first = first_noise_index(op, span);
    uint32_t beyond = 0;
#pragma omp simd reduction(+ : beyond)
    for (uint32_t i = 0; i < span.count; i++) {
        const float quotient = scaled ? values[i] / tile->scales[i] : values[i];
        const uint32_t noise = stochastic ? fp8_noise(key, first, i) : 0;
        const Fp8Rounded rounded = fp8_round(&codec, family, quotient, stochastic, noise);
        tile->codes[i] = rounded.code;
        tile->others[i] = scaled ? rounded.value * tile->scales[i] : rounded.value;
        beyond += fp8_above(fp8_magnitude_bits(quotient), codec.overflow_bits);
    }
    *beyond_count = beyond;
}

static uint32_t encode(Tile *tile, const Fp8Op *op, const float *values, Span span) {
    uint32_t beyond = 0;
    if (op->out.scales.data) {
        load_scales(tile, &op->out.scales, span);
        if (op->stochastic)
            encode_as(FP8_FAMILY_SMALL, true, true, &beyond, tile, op, values, span);
        else
            encode_as(FP8_FAMILY_SMALL, true, false, &beyond, tile, op, values, span);
    } else if (op->stochastic) {
        WITH_FAMILY(op->out.codec.family, encode_as, false, true, &beyond, tile, op, values, span);
    } else {
        WITH_FAMILY(op->out.codec.family, encode_as, false, false, &beyond, tile, op, values, span);
    }
    return beyond;
}

static uint32_t count_nonfinite(const float *values, size_t count) {
    uint32_t nonfinite = 0;
    for (size_t i = 0; i < count; i++)
        nonfinite += !fp8_is_finite(values[i]);
    return nonfinite;
}

static void encode_specials(Tile *tile, const Fp8Op *op, const float *values, size_t count) {
    const Fp8Codec codec = op->out.codec;
    for (size_t i = 0; i < count; i++) {
        const float scale = op->out.scales.data ? tile->scales[i] : 1.0F;
        tile->codes[i] =
            fp8_encode_special(&codec, op->overflow, values[i] / scale, tile->codes[i]);
        tile->others[i] = fp8_decode(&codec, codec.family, tile->codes[i]) * scale;
    }
}

// False, with nothing added, if f32 cannot hold the sums.
static bool measure_fast(Fp8Stats *stats, const float *originals, const float *stored,
                         size_t count) {
    double error_squares = 0;
    double signal_squares = 0;
    int32_t max_error = 0;
    uint32_t underflowed = 0;
#pragma omp simd reduction(+ : error_squares, signal_squares, underflowed) reduction(max : max_error)
    for (size_t i = 0; i < count; i++) {
        const float error = originals[i] - stored[i];
        const int32_t error_bits = (int32_t)fp8_magnitude_bits(error);
        error_squares += error * error;
        signal_squares += originals[i] * originals[i];
        max_error = error_bits > max_error ? error_bits : max_error;
        underflowed += (originals[i] != 0) & (stored[i] == 0);
    }
    const Fp8Stats part = {.error_squares = error_squares,
                           .signal_squares = signal_squares,
                           .max_error = fp8_float((uint32_t)max_error),
                           .underflowed = underflowed};
    if (!fp8_fast_sums_hold(&part))
        return false;
    fp8_stats_merge(stats, &part);
    return true;
}

static void measure(Fp8Stats *stats, const float *originals, const float *stored, size_t count) {
    if (measure_fast(stats, originals, stored, count))
        return;
    Fp8Stats part = {0};
    for (size_t i = 0; i < count; i++)
        fp8_measure_exactly(&part, originals[i], stored[i]);
    fp8_stats_merge(stats, &part);
}

static void measure_doubles(Fp8Stats *stats, const Fp8Op *op, const Fp8Double *originals,
                            const float *stored, size_t count) {
    const bool to_f32 = op->out.codec.format == FP8_F32;
    Fp8Stats part = {0};
    for (size_t i = 0; i < count; i++) {
        fp8_measure_exactly(&part, originals[i], stored[i]);
        part.saturated += to_f32 & fp8_overflows_f32(originals[i]);
    }
    fp8_stats_merge(stats, &part);
}

static void store(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8View *out = &op->out;
    const float *values = load(tile, op, span);
    const uint32_t beyond = encode(tile, op, values, span);
    const uint32_t nonfinite = beyond ? count_nonfinite(values, span.count) : 0;
    if (nonfinite || (beyond && op->overflow == FP8_OVERFLOW_NONFINITE))
        encode_specials(tile, op, values, span.count);
    pack(out->data + span.row * out->pitch_bytes + (size_t)span.col * out->codec.width / 8,
         tile->codes, span.count, out->codec.width, out->high_first);
    stats->saturated += beyond - nonfinite;
    if (fp8_measures_doubles(op))
        measure_doubles(stats, op, doubles_at(&op->in, span), tile->others, span.count);
    else if (op->measure)
        measure(stats, values, tile->others, span.count);
    else
        stats->nonfinite += nonfinite;
}

#endif
