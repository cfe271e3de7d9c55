// Rules out most of a search's candidates cheaply, for CPU and GPU. FP8 rounds alike in every
// binade, and bf16 has 128 mantissas, so a histogram of them gives each candidate's error within
// known bounds. Those that may be best are then summed exactly, so no byte depends on this.
#pragma once

#include "kernels/scale.h"

// The last bin is for values that may round as subnormals.
enum { FP8_MANTISSAS = 128, FP8_BINS = FP8_MANTISSAS + 1 };

// The candidates fill the binade above the plain scale, so none clips.
FP8_INLINE bool fp8_searches_fp8_upwards(const Fp8Op *op) {
    return op->out.codec.width == 8 && op->out.codec.family == FP8_FAMILY_SMALL &&
           op->choice.candidates == FP8_MAX_CANDIDATES && !op->choice.candidates_below;
}

FP8_INLINE bool fp8_rounds_by_mantissa(const Fp8Op *op) {
    return op->in.codec.format == FP8_BF16 && !op->in.scales.data && !op->in.interleaved &&
           !op->swiglu.enabled && fp8_searches_fp8_upwards(op);
}

// Beyond this the bounds are too wide to help.
enum { FP8_LARGEST_SCREENED_BLOCK = 1 << 20 };

// On the GPU, where smaller blocks do not repay a histogram.
FP8_INLINE bool fp8_can_screen(const Fp8Op *op, uint64_t block_elements) {
    return fp8_rounds_by_mantissa(op) && block_elements > 512 &&
           block_elements <= FP8_LARGEST_SCREENED_BLOCK;
}

// Else the scales are subnormal, and so coarse that values may clip.
FP8_INLINE bool fp8_scales_suit_screen(float plain_scale, float largest_scale) {
    return plain_scale >= FP8_SMALLEST_SEARCHED_SCALE && largest_scale < 4 * plain_scale &&
           largest_scale > plain_scale;
}

FP8_INLINE float fp8_binade_of(float magnitude) {
    return fp8_float(fp8_bits(magnitude) & FP8_INFINITY_BITS);
}

typedef struct {
    uint32_t bin;
    float weight;
} Fp8Binned;

// `per_unit` is 1 over the plain scale's binade.
FP8_INLINE Fp8Binned fp8_bin(const Fp8Codec *codec, float magnitude, float importance,
                             float per_unit) {
    const float min_normal = fp8_float(codec->min_normal_bits);
    const float binade = fp8_binade_of(magnitude) * per_unit;
    const bool is_small = binade < 8 * min_normal;
    // For a small value, a bound on its error.
    const float size =
        fp8_select_float(is_small, fp8_select_float(magnitude != 0, min_normal, 0), binade);
    Fp8Binned binned;
    binned.bin =
        fp8_select(is_small, FP8_MANTISSAS, fp8_bits(magnitude) >> 16 & (FP8_MANTISSAS - 1));
    binned.weight = size * size * importance;
    return binned;
}

// The squared error of a mantissa. `reciprocal` is the candidate's, times the plain scale's binade.
FP8_INLINE float fp8_bin_error(const Fp8Codec *codec, uint32_t bin, float reciprocal) {
    // The quotient is in the normal range, and a tie is as far from either neighbour.
    const float quotient = fp8_float(fp8_bits(1.0F) | bin << 16) * reciprocal;
    const uint32_t step = 1U << codec->dropped;
    const float error = quotient - fp8_float((fp8_bits(quotient) + step / 2) & (0U - step));
    return error * error;
}

typedef struct {
    float low, high;
} Fp8Bounds;

// On a candidate's exact total, from its sum over the mantissas and the last bin. They allow for
// sums in any order, and for each unit's lost fraction.
FP8_INLINE Fp8Bounds fp8_error_bounds(float sum, float small, float weight,
                                      uint32_t block_elements) {
    const float slack = (float)(block_elements + 2 * FP8_MANTISSAS) * 0x1.2p-24F;
    Fp8Bounds bounds;
    bounds.low = sum * weight * (1 - slack) - (float)block_elements;
    bounds.high = (sum + small) * weight * (1 + slack) + 1;
    return bounds;
}
