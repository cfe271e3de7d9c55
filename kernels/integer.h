// Rounding to and decoding from integers, for CPU and GPU. Codes count up from the lowest value,
// and two's complement differs from that in the top bit alone.
#pragma once

#include "kernels/formats.h"

// The last place of this f32 is 1, so adding it makes the FPU round.
#define FP8_INTEGER_ANCHOR 0x1p23F

FP8_INLINE uint32_t fp8_integer_flip(const Fp8Codec *codec) {
    return codec->zero_code ^ codec->sign_code;
}

FP8_INLINE float fp8_decode_integer(const Fp8Codec *codec, uint32_t code) {
    return fp8_float((code ^ fp8_integer_flip(codec)) | fp8_bits(FP8_INTEGER_ANCHOR)) -
           (FP8_INTEGER_ANCHOR + fp8_float(codec->overflow_bits));
}

FP8_INLINE float fp8_clamp_to_integers(const Fp8Codec *codec, float value) {
    const float half = fp8_float(codec->overflow_bits);
    return fp8_clamp(value, -half, half - 1);
}

// Saturating, to nearest even.
FP8_INLINE Fp8Rounded fp8_round_integer(const Fp8Codec *codec, float value) {
    const float anchor = FP8_INTEGER_ANCHOR + fp8_float(codec->overflow_bits);
    const float sum = fp8_clamp_to_integers(codec, value) + anchor;
    Fp8Rounded rounded;
    rounded.code = (fp8_bits(sum) - fp8_bits(FP8_INTEGER_ANCHOR)) ^ fp8_integer_flip(codec);
    rounded.value = sum - anchor;
    return rounded;
}

// In fixed point, with 20 fraction bits.
FP8_INLINE Fp8Rounded fp8_round_integer_randomly(const Fp8Codec *codec, float value,
                                                 uint32_t noise) {
    const uint32_t fixed = (uint32_t)(int32_t)(fp8_clamp_to_integers(codec, value) * 0x1p20F);
    Fp8Rounded rounded;
    rounded.code =
        (fixed + (codec->sign_code << 20) + (noise >> 12)) >> 20 ^ fp8_integer_flip(codec);
    rounded.value = fp8_decode_integer(codec, rounded.code);
    return rounded;
}
