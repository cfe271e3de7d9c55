// The one list of number formats. Everything else about a format is derived from its row.
#pragma once

#include "kernels/bits.h"

typedef enum {
    FP8_SPECIALS_NONE,          // every code is finite
    FP8_SPECIALS_IEEE,          // the top exponent holds Inf and NaN
    FP8_SPECIALS_TOP_NAN,       // only the all-ones magnitude is NaN
    FP8_SPECIALS_UNSIGNED_ZERO, // the code of -0 is NaN
} Fp8Specials;

typedef enum {
    FP8_FAMILY_SMALL,     // a narrower exponent range than f32
    FP8_FAMILY_TRUNCATED, // the upper bits of an f32; f64 passes through f32 and counts as one
    FP8_FAMILY_EXPONENT,  // an f32 exponent field and nothing else
    FP8_FAMILY_INTEGER,   // -2^(bits - 1) to 2^(bits - 1) - 1; the bias is the code of 0
} Fp8Family;

// name, stored bits, mantissa bits, bias, specials, family
#define FP8_FORMAT_LIST(X)                      \
    X(F64, 64, 23, 127, IEEE, TRUNCATED)        \
    X(F32, 32, 23, 127, IEEE, TRUNCATED)        \
    X(BF16, 16, 7, 127, IEEE, TRUNCATED)        \
    X(F16, 16, 10, 15, IEEE, SMALL)             \
    X(E4M7, 12, 7, 7, NONE, SMALL)              \
    X(E4M3, 8, 3, 7, TOP_NAN, SMALL)            \
    X(E5M2, 8, 2, 15, IEEE, SMALL)              \
    X(E4M3FNUZ, 8, 3, 8, UNSIGNED_ZERO, SMALL)  \
    X(E5M2FNUZ, 8, 2, 16, UNSIGNED_ZERO, SMALL) \
    X(E3M2, 6, 2, 3, NONE, SMALL)               \
    X(E2M3, 6, 3, 1, NONE, SMALL)               \
    X(E2M1, 4, 1, 1, NONE, SMALL)               \
    X(E8M0, 8, 0, 127, TOP_NAN, EXPONENT)       \
    X(INT8, 8, 0, 0, NONE, INTEGER)             \
    X(INT4, 4, 0, 8, NONE, INTEGER)

typedef enum {
    FP8_NO_FORMAT,
#define FP8_FORMAT_ENUM(name, ...) FP8_##name,
    FP8_FORMAT_LIST(FP8_FORMAT_ENUM)
#undef FP8_FORMAT_ENUM
        FP8_FORMAT_COUNT
} Fp8Format;

// A format's constants, in the form that the encoder and decoder use. "_bits" are f32 patterns.
typedef struct {
    Fp8Format format;
    Fp8Family family;
    uint32_t width;      // stored bits per element
    uint32_t dropped;    // f32 mantissa bits that the format lacks
    uint32_t sign_shift; // from f32's sign bit down to the code's
    uint32_t sign_code;
    uint32_t zero_sign_code; // the sign bit that a zero may carry
    uint32_t zero_code;
    uint32_t max_code;
    uint32_t infinity_code; // 0 if there is none
    uint32_t nan_code;      // the one NaN that is written; 0 if there is none
    uint32_t rebias_bits;   // added to a shifted code, gives a normal number's f32 pattern
    uint32_t min_normal_bits;
    uint32_t max_bits;
    uint32_t overflow_bits;            // larger magnitudes round beyond the maximum
    uint32_t anchor_step, anchor_base; // see fp8_round_magnitude
} Fp8Codec;

typedef struct {
    uint32_t code;
    float value; // what the code decodes to
} Fp8Rounded;

FP8_INLINE Fp8Codec fp8_codec_from_row(Fp8Format format, uint32_t width, uint32_t mantissa,
                                       uint32_t bias, Fp8Specials specials, Fp8Family family) {
    const uint32_t code_width = width > 32 ? 32 : width;
    const uint32_t sign = family == FP8_FAMILY_EXPONENT ? 0 : 1U << (code_width - 1);
    const uint32_t ones = family == FP8_FAMILY_EXPONENT ? 0xFF : sign - 1;
    Fp8Codec codec;
    codec.format = format;
    codec.family = family;
    codec.width = width;
    codec.dropped = 23 - mantissa;
    codec.sign_shift = 32 - code_width;
    codec.sign_code = sign;
    codec.zero_sign_code = specials == FP8_SPECIALS_UNSIGNED_ZERO ? 0 : sign;
    codec.zero_code = family == FP8_FAMILY_INTEGER ? bias : 0;
    codec.infinity_code = specials == FP8_SPECIALS_IEEE ? ones >> mantissa << mantissa : 0;
    codec.max_code = specials == FP8_SPECIALS_IEEE      ? codec.infinity_code - 1
                     : specials == FP8_SPECIALS_TOP_NAN ? ones - 1
                                                        : ones;
    codec.nan_code = specials == FP8_SPECIALS_NONE            ? 0
                     : specials == FP8_SPECIALS_UNSIGNED_ZERO ? sign
                                                              : ones;
    codec.rebias_bits = (127 - bias) << 23;
    codec.min_normal_bits = (128 - bias) << 23;
    codec.max_bits = (codec.max_code << codec.dropped) + codec.rebias_bits;
    // The tie above the maximum stays in range only if the maximum's code is even.
    const uint32_t half_step = (1U << codec.dropped) >> 1;
    codec.overflow_bits = codec.max_bits + (half_step ? half_step - (codec.max_code & 1) : 0);
    const uint32_t codes_per_binade = 1U << mantissa;
    codec.anchor_step = (1U << 23) + codes_per_binade;
    codec.anchor_base = (codec.dropped << 23) - (128 - bias) * codes_per_binade;
    if (family == FP8_FAMILY_INTEGER) {
        // Half-way between the two ends, so that a plain scale leaves no error above half a step.
        codec.max_bits = fp8_bits((float)sign - 0.5F);
        codec.overflow_bits = fp8_bits((float)sign);
        codec.zero_sign_code = 0;
    }
    return codec;
}

// FP8_NO_FORMAT gives f32's constants under that name.
FP8_INLINE Fp8Codec fp8_codec(Fp8Format format) {
    switch (format) {
#define FP8_FORMAT_CASE(name, width, mantissa, bias, specials, family)                        \
    case FP8_##name:                                                                          \
        return fp8_codec_from_row(FP8_##name, width, mantissa, bias, FP8_SPECIALS_##specials, \
                                  FP8_FAMILY_##family);
        FP8_FORMAT_LIST(FP8_FORMAT_CASE)
#undef FP8_FORMAT_CASE
    default:
        return fp8_codec_from_row(FP8_NO_FORMAT, 32, 23, 127, FP8_SPECIALS_IEEE,
                                  FP8_FAMILY_TRUNCATED);
    }
}
