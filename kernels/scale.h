// From amax to a stored scale, and the search for a better one; for CPU and GPU.
#pragma once

#include "kernels/op.h"

// The factor that a stored scale stands for.
FP8_INLINE float fp8_scale_value(const Fp8Scales *scales, Fp8Family family, uint32_t code) {
    const float stored = fp8_decode(&scales->codec, family, code);
    return scales->has_global ? stored * scales->global_multiplier / scales->global_divisor
                              : stored;
}

FP8_INLINE uint32_t fp8_scale_code(const Fp8Op *op, Fp8ScaleRule rule, Fp8Family family,
                                   uint32_t amax_bits) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t max_bits = op->out.codec.max_bits;
    uint32_t wanted;
    if (rule == FP8_SCALE_MICROSCALE) {
        const uint32_t exponent = (amax_bits + 0x00200000U) & FP8_INFINITY_BITS;
        const uint32_t top = (max_bits & FP8_INFINITY_BITS) - fp8_bits(1.0F);
        wanted = fp8_max31(exponent, top) - top;
    } else {
        float quotient = fp8_float(amax_bits) / fp8_float(max_bits);
        if (scales->has_global)
            quotient = quotient * scales->global_divisor / scales->global_multiplier;
        wanted = fp8_bits(quotient);
        if (rule == FP8_SCALE_POW2)
            wanted = (wanted + 0x007FFFFFU) & FP8_INFINITY_BITS;
    }
    const uint32_t code = fp8_round_magnitude(&scales->codec, family, wanted).code;
    const uint32_t usable = fp8_min31(fp8_max31(code, op->choice.min_code), op->choice.max_code);
    return fp8_select(amax_bits == 0, op->choice.zero_code, usable);
}

// Candidate 0 is the plain scale; then come those below it, then those above.
FP8_INLINE uint32_t fp8_candidate_code(const Fp8ScaleChoice *choice, uint32_t plain_code,
                                       uint32_t index) {
    const uint32_t down = fp8_min31(index * choice->candidate_step, plain_code - choice->min_code);
    const uint32_t up = fp8_min31((index - choice->candidates_below) * choice->candidate_step,
                                  choice->max_code - plain_code);
    return plain_code + fp8_select(fp8_above(index, choice->candidates_below), up, 0U - down);
}

// Below this a scale's reciprocal could overflow, and the plain scale is kept.
#define FP8_SMALLEST_SEARCHED_SCALE 0x1p-100F

FP8_INLINE float fp8_candidate_weight(const Fp8ScaleChoice *choice, float scale,
                                      float plain_scale) {
    const float ratio = scale / plain_scale;
    return ratio * ratio * choice->error_weight;
}

// What the search takes for a value: 0 unless it is finite, and its sign only where that matters.
FP8_INLINE float fp8_searched_value(const Fp8Codec *codec, float value) {
    const uint32_t kept = codec->family == FP8_FAMILY_INTEGER ? UINT32_MAX : FP8_MAGNITUDE_MASK;
    return fp8_float(fp8_select(fp8_is_finite(value), fp8_bits(value) & kept, 0));
}

// Of such a value over a scale.
FP8_INLINE float fp8_rounding_error(const Fp8Codec *codec, Fp8Family family, float quotient) {
    if (family == FP8_FAMILY_INTEGER)
        return quotient - fp8_round_integer(codec, quotient).value;
    // As fp8_round_magnitude does, but for the code.
    const uint32_t clamped = fp8_min31(fp8_bits(quotient), codec->max_bits);
    const float anchor = fp8_float(fp8_step_exponent(codec, clamped) + (codec->dropped << 23));
    return quotient - (fp8_float(clamped) + anchor - anchor);
}

FP8_INLINE float fp8_weighted_error(float sum, float weight, float ceiling) {
    return fp8_float(fp8_min31(fp8_bits(sum * weight), fp8_bits(ceiling)));
}

// The squared error of one unit of such values under a candidate scale. Eight terms are summed in
// this order and the rest as integers, so every back end gets the same total. `importance` may be
// NULL.
FP8_INLINE float fp8_candidate_error(const Fp8Codec *codec, Fp8Family family, float ceiling,
                                     const float *values, const float *importance, size_t stride,
                                     float reciprocal, float weight) {
    float sum = 0;
    for (size_t i = 0; i < FP8_UNIT; i++) {
        const float error = fp8_rounding_error(codec, family, values[i * stride] * reciprocal);
        sum += importance ? error * error * importance[i * stride] : error * error;
    }
    return fp8_weighted_error(sum, weight, ceiling);
}

FP8_INLINE uint64_t fp8_summable_error(float unit_error) {
    return (uint64_t)(int64_t)unit_error;
}

// The error that a candidate must stay under to replace the plain scale. The margin is wider than
// the inexactness of the sums, so no block gets worse.
FP8_INLINE uint64_t fp8_error_to_beat(const Fp8ScaleChoice *choice, uint64_t plain_error) {
    const uint64_t margin = (plain_error >> 10) + choice->error_margin;
    return plain_error > margin ? plain_error - margin : 0;
}

// The later candidates come in their order. Those that cannot win may be left out.
FP8_INLINE void fp8_consider(uint64_t *least, uint32_t *best, uint32_t index, uint64_t error) {
    *best = error < *least ? index : *best;
    *least = error < *least ? error : *least;
}

// A scale at its ceiling may clip by more than the sums can tell.
FP8_INLINE uint32_t fp8_best_code(const Fp8ScaleChoice *choice, uint32_t plain_code,
                                  uint32_t best) {
    return fp8_candidate_code(choice, plain_code, plain_code == choice->max_code ? 0 : best);
}

FP8_INLINE uint32_t fp8_best_candidate_code(const Fp8ScaleChoice *choice, uint32_t plain_code,
                                            const uint64_t *errors) {
    uint64_t least = fp8_error_to_beat(choice, errors[0]);
    uint32_t best = 0;
    for (uint32_t index = 1; index < choice->candidates; index++)
        fp8_consider(&least, &best, index, errors[index]);
    return fp8_best_code(choice, plain_code, best);
}
