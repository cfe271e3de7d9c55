// Branch-free rounding to and decoding from every format, for CPU and GPU.
// `family` repeats codec->family so that a loop can make it a constant.
#pragma once

#include "kernels/integer.h"

// Decodes a code that is known to be finite and to have no sign.
FP8_INLINE float fp8_decode_magnitude(const Fp8Codec *codec, Fp8Family family, uint32_t code) {
    const uint32_t shifted = code << codec->dropped;
    if (family == FP8_FAMILY_TRUNCATED)
        return fp8_float(shifted);
    if (family == FP8_FAMILY_EXPONENT)
        return fp8_float(fp8_max31(shifted, 0x00400000U));
    // Read as a normal number, a subnormal code has a hidden bit too many and half the step.
    const float normal = fp8_float(shifted + codec->rebias_bits);
    const float subnormal = (normal + normal) - fp8_float(codec->min_normal_bits);
    return fp8_float(fp8_min31(fp8_bits(normal), fp8_bits(subnormal)));
}

FP8_INLINE float fp8_decode_finite(const Fp8Codec *codec, Fp8Family family, uint32_t code) {
    if (family == FP8_FAMILY_INTEGER)
        return fp8_decode_integer(codec, code);
    if (family == FP8_FAMILY_TRUNCATED)
        return fp8_float(code << codec->dropped);
    const uint32_t sign = code & codec->sign_code;
    const float magnitude = fp8_decode_magnitude(codec, family, code ^ sign);
    return fp8_float(fp8_bits(magnitude) | sign << codec->sign_shift);
}

FP8_INLINE float fp8_decode(const Fp8Codec *codec, Fp8Family family, uint32_t code) {
    const float finite = fp8_decode_finite(codec, family, code);
    if (family == FP8_FAMILY_TRUNCATED || family == FP8_FAMILY_INTEGER)
        return finite;
    const uint32_t magnitude = code & ~codec->sign_code;
    const uint32_t infinity = (fp8_bits(finite) & FP8_SIGN_BIT) | FP8_INFINITY_BITS;
    const uint32_t special = fp8_select(magnitude == codec->infinity_code, infinity, FP8_NAN_BITS);
    const uint32_t bits =
        fp8_select(fp8_above(magnitude, codec->max_code), special, fp8_bits(finite));
    const uint32_t nan_code = codec->nan_code ? codec->nan_code : UINT32_MAX;
    return fp8_float(fp8_select(code == nan_code, FP8_NAN_BITS, bits));
}

// The exponent field that sets a magnitude's step: its own, or that of the smallest normal.
FP8_INLINE uint32_t fp8_step_exponent(const Fp8Codec *codec, uint32_t magnitude_bits) {
    return fp8_max31(magnitude_bits & FP8_INFINITY_BITS, codec->min_normal_bits);
}

// Saturating round-to-nearest-even of a magnitude.
FP8_INLINE Fp8Rounded fp8_round_magnitude(const Fp8Codec *codec, Fp8Family family,
                                          uint32_t magnitude_bits) {
    const uint32_t clamped = fp8_min31(magnitude_bits, codec->max_bits);
    Fp8Rounded rounded;
    if (family != FP8_FAMILY_SMALL) {
        const uint32_t below = (1U << codec->dropped) - 1;
        const uint32_t odd = (clamped >> codec->dropped) & 1 & below;
        rounded.code = (clamped + (below >> 1) + odd) >> codec->dropped;
        rounded.value = fp8_decode_magnitude(codec, family, rounded.code);
        return rounded;
    }
    // Adding a number whose last place is the format's step makes the FPU do the rounding. Its
    // mantissa counts the codes of the binades below, so the sum's mantissa is the code.
    const uint32_t exponent = fp8_max31(clamped >> 23, codec->min_normal_bits >> 23);
    const uint32_t anchor = exponent * codec->anchor_step + codec->anchor_base;
    const float sum = fp8_float(clamped) + fp8_float(anchor);
    rounded.code = fp8_bits(sum) & FP8_MANTISSA_MASK;
    rounded.value = sum - fp8_float(anchor);
    return rounded;
}

// Saturating; rounds up with a probability equal to the fraction of a step that is dropped.
FP8_INLINE Fp8Rounded fp8_round_magnitude_randomly(const Fp8Codec *codec, Fp8Family family,
                                                   uint32_t magnitude_bits, uint32_t noise) {
    const uint32_t clamped = fp8_min31(magnitude_bits, codec->max_bits);
    Fp8Rounded rounded;
    if (family != FP8_FAMILY_SMALL) {
        rounded.code = (clamped + (noise & ((1U << codec->dropped) - 1))) >> codec->dropped;
    } else {
        // The magnitude in steps, as a fixed-point number with 20 fraction bits.
        const uint32_t exponent = fp8_step_exponent(codec, clamped);
        const float to_fixed = fp8_float(((127 + 127 + 23 + 20 - codec->dropped) << 23) - exponent);
        const uint32_t fixed = (uint32_t)(int32_t)(fp8_float(clamped) * to_fixed);
        rounded.code = ((fixed + (noise >> 12)) >> 20) +
                       ((exponent - codec->min_normal_bits) >> codec->dropped);
    }
    rounded.value = fp8_decode_magnitude(codec, family, rounded.code);
    return rounded;
}

// Gives a magnitude's code the sign of `value`.
FP8_INLINE uint32_t fp8_signed_code(const Fp8Codec *codec, uint32_t code, float value) {
    const uint32_t allowed = fp8_select(code == 0, codec->zero_sign_code, codec->sign_code);
    return code | (fp8_bits(value) >> codec->sign_shift & allowed);
}

// Saturating rounding of a number; NaN needs fp8_encode_special afterwards.
FP8_INLINE Fp8Rounded fp8_round(const Fp8Codec *codec, Fp8Family family, float value,
                                bool stochastic, uint32_t noise) {
    if (family == FP8_FAMILY_INTEGER)
        return stochastic ? fp8_round_integer_randomly(codec, value, noise)
                          : fp8_round_integer(codec, value);
    const uint32_t magnitude = fp8_magnitude_bits(value);
    Fp8Rounded rounded = stochastic ? fp8_round_magnitude_randomly(codec, family, magnitude, noise)
                                    : fp8_round_magnitude(codec, family, magnitude);
    rounded.code = fp8_signed_code(codec, rounded.code, value);
    rounded.value = fp8_float(fp8_bits(rounded.value) | (fp8_bits(value) & FP8_SIGN_BIT));
    return rounded;
}

// What happens to values that a format's finite codes do not cover.
typedef enum {
    FP8_OVERFLOW_SATURATE,  // NaN stays; so does Inf in 16 bits and wider; the rest saturates
    FP8_OVERFLOW_NONFINITE, // Inf, or NaN where the format has no Inf
    FP8_OVERFLOW_FINITE,    // Inf saturates and NaN becomes zero
} Fp8Overflow;

typedef struct {
    uint32_t saturates_up_to; // an f32 pattern
    uint32_t beyond_code, nan_code;
} Fp8SpecialCodes;

FP8_INLINE Fp8SpecialCodes fp8_special_codes(const Fp8Codec *codec, Fp8Overflow overflow) {
    Fp8SpecialCodes specials;
    specials.saturates_up_to = FP8_INFINITY_BITS;
    if (overflow == FP8_OVERFLOW_NONFINITE)
        specials.saturates_up_to = codec->overflow_bits;
    else if (overflow == FP8_OVERFLOW_SATURATE && codec->width >= 16)
        specials.saturates_up_to = FP8_LARGEST_BITS;
    specials.beyond_code = codec->infinity_code ? codec->infinity_code : codec->nan_code;
    specials.nan_code =
        overflow == FP8_OVERFLOW_FINITE || !codec->nan_code ? codec->zero_code : codec->nan_code;
    return specials;
}

// Corrects the code that fp8_round gave for `value`. Ordinary values keep theirs.
FP8_INLINE uint32_t fp8_encode_special(const Fp8Codec *codec, Fp8SpecialCodes specials, float value,
                                       uint32_t code) {
    const uint32_t magnitude = fp8_magnitude_bits(value);
    code = fp8_select(fp8_above(magnitude, specials.saturates_up_to),
                      specials.beyond_code | (code & codec->sign_code), code);
    return fp8_select(fp8_above(magnitude, FP8_INFINITY_BITS), specials.nan_code, code);
}

// The value after a cast to the codec's type and back, as IEEE 754 defines it.
FP8_INLINE float fp8_round_through(const Fp8Codec *codec, Fp8Family family, float value) {
    const uint32_t magnitude = fp8_magnitude_bits(value);
    const uint32_t finite = fp8_bits(fp8_round_magnitude(codec, family, magnitude).value);
    const uint32_t rounded = fp8_select(fp8_above(magnitude, codec->overflow_bits),
                                        fp8_max31(magnitude, FP8_INFINITY_BITS), finite);
    return fp8_float(rounded | (fp8_bits(value) & FP8_SIGN_BIT));
}
