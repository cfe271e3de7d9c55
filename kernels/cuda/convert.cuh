// What the fast kernels do to a fragment: decoding, SwiGLU, encoding and measuring.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/hardware.cuh"
#include "kernels/cuda/totals.cuh"
#include "kernels/divide.h"
#include "kernels/noise.h"
#include "kernels/swiglu.h"

// The codec, with as much of it constant as the width settles.
template <int Width> FP8_INLINE Fp8Codec codec_of_width(const Fp8Codec &given) {
    if (Width == 4 || Width == 12)
        return fp8_codec(Width == 4 ? FP8_E2M1 : FP8_E4M7);
    Fp8Codec codec = given;
    codec.sign_shift = 32 - Width;
    codec.sign_code = 1U << (Width - 1);
    if (Width != 8)
        codec.zero_sign_code = codec.sign_code;
    return codec;
}

// Integers of this width whose codes count up from the lowest, so that all is constant.
template <int Width> FP8_INLINE Fp8Codec counting_codec() {
    return fp8_codec_from_row(FP8_NO_FORMAT, Width, 0, 1U << (Width - 1), FP8_SPECIALS_NONE,
                              FP8_FAMILY_INTEGER);
}

template <int Width> FP8_INLINE bool is_integer(const Fp8Codec &codec) {
    return (Width == 4 || Width == 8) && codec.family == FP8_FAMILY_INTEGER;
}

FP8_INLINE bool in_hardware(const Task &task, const Fp8Codec &codec, Fp8Format format) {
    return HAS_HARDWARE_FP8 && task.geometry.hardware_fp8 && codec.format == format;
}

template <Fp8Format Format, int Width, int Count>
FP8_INLINE void decode_pairs(float (&values)[Count], const Fragment<Width, Count> &fragment) {
    for (int i = 0; i < Count; i += 2) {
        const float2 pair = decode_pair<Format>(fragment.pair(i));
        values[i] = pair.x;
        values[i + 1] = pair.y;
    }
}

template <int Width, int Count>
FP8_INLINE void decode(float (&values)[Count], Tally &tally, const Task &task,
                       Fragment<Width, Count> fragment) {
    const Fp8Codec codec = codec_of_width<Width>(task.op.in.codec);
    fragment.order_nibbles(task.op.in);
    if constexpr (Width == 32) {
        memcpy(values, fragment.words, sizeof values);
    } else if constexpr (Width == 16) {
        if (codec.format == FP8_BF16)
            decode_pairs<FP8_BF16>(values, fragment);
        else
            decode_pairs<FP8_F16>(values, fragment);
    } else if (is_integer<Width>(task.op.in.codec)) {
        const Fp8Codec counting = counting_codec<Width>();
        fragment.flip(fp8_integer_flip(&task.op.in.codec));
        for (int i = 0; i < Count; i++)
            values[i] = fp8_decode_integer(
                &counting, fragment.words[i * Width / 32] >> i * Width % 32 & ((1U << Width) - 1));
    } else if constexpr (Width != 8) {
        for (int i = 0; i < Count; i++)
            values[i] = decode_top_bits(codec, fragment.on_top(i));
    } else if (in_hardware(task, codec, FP8_E4M3)) {
        decode_pairs<FP8_E4M3>(values, fragment);
    } else if (in_hardware(task, codec, FP8_E5M2)) {
        decode_pairs<FP8_E5M2>(values, fragment);
    } else {
        if (holds_specials(fragment, codec))
            decline(tally);
        for (int i = 0; i < Count; i++)
            values[i] = decode_top_bits(codec, fragment.on_top(i));
    }
}

template <Fp8Format Format> FP8_INLINE uint32_t gate_pair(uint32_t gates, uint32_t ups) {
    const float2 gate = decode_pair<Format>(gates);
    const float2 up = decode_pair<Format>(ups);
    const float2 silu =
        decode_pair<Format>(encode_pair<Format>(fp8_silu(gate.x), fp8_silu(gate.y)));
    return encode_pair<Format>(silu.x * up.x, silu.y * up.y);
}

// Plain SwiGLU with every step rounded to the input's type, in place.
template <int Width, int Count>
FP8_INLINE void apply_swiglu(Fragment<Width, Count> &gate, const Task &task,
                             const Fragment<Width, Count> &up) {
    constexpr int WORDS = Width * Count / 32;
    if (Width == 32)
        for (int i = 0; i < WORDS; i++)
            gate.words[i] = fp8_bits(fp8_silu(fp8_float(gate.words[i])) * fp8_float(up.words[i]));
    else if (task.op.in.codec.format == FP8_BF16)
        for (int i = 0; i < WORDS; i++)
            gate.words[i] = gate_pair<FP8_BF16>(gate.words[i], up.words[i]);
    else
        for (int i = 0; i < WORDS; i++)
            gate.words[i] = gate_pair<FP8_F16>(gate.words[i], up.words[i]);
}

template <Fp8Format Format> FP8_INLINE float2 through(float first, float second) {
    return decode_pair<Format>(encode_pair<Format>(first, second));
}

// The steps of fp8_swiglu_product.
template <Fp8Format Format>
FP8_INLINE uint32_t gate_pair(const Fp8Swiglu &how, uint32_t gates, uint32_t ups) {
    const bool sigmoid = how.gated_by_sigmoid;
    const auto biased = [&](float up) {
        return fp8_at_least(fp8_at_most(up, how.limit), -how.limit) + how.up_bias;
    };
    const auto quotient = [&](float gate, float scaled) {
        return (sigmoid ? 1.0F : gate) / fp8_silu_denominator(scaled);
    };
    float2 gate = decode_pair<Format>(gates), up = decode_pair<Format>(ups);
    gate = {fp8_at_most(gate.x, how.limit), fp8_at_most(gate.y, how.limit)};
    up = through<Format>(biased(up.x), biased(up.y));
    const float2 scaled = through<Format>(gate.x * how.alpha, gate.y * how.alpha);
    float2 gated = through<Format>(quotient(gate.x, scaled.x), quotient(gate.y, scaled.y));
    if (sigmoid)
        gated = through<Format>(gate.x * gated.x, gate.y * gated.y);
    return encode_pair<Format>(gated.x * up.x, gated.y * up.y);
}

// Any SwiGLU with every step rounded to the input's type, in place.
template <int Count>
FP8_INLINE void apply_any_swiglu(Fragment<16, Count> &gate, const Task &task,
                                 const Fragment<16, Count> &up) {
    if (task.op.in.codec.format == FP8_BF16)
        for (int i = 0; i < Count / 2; i++)
            gate.words[i] = gate_pair<FP8_BF16>(task.op.swiglu, gate.words[i], up.words[i]);
    else
        for (int i = 0; i < Count / 2; i++)
            gate.words[i] = gate_pair<FP8_F16>(task.op.swiglu, gate.words[i], up.words[i]);
}

FP8_INLINE float decode_half(const Fp8Codec &codec, uint32_t code) {
    return codec.format == FP8_BF16 ? decode_pair<FP8_BF16>(code).x : decode_pair<FP8_F16>(code).x;
}

template <Fp8Format Format, int Count>
FP8_INLINE void encode_halves(Fragment<16, Count> &fragment, Tally &tally, const Task &task,
                              const float (&values)[Count]) {
    for (int i = 0; i < Count; i += 2)
        fragment.words[i / 2] = encode_pair<Format>(values[i], values[i + 1]);
    if (Format == FP8_F16 && largest_code(fragment) > fp8_codec(Format).max_code)
        decline(tally);
    if (!task.op.measure)
        return;
    float stored[Count];
    decode_pairs<Format>(stored, fragment);
    for (int i = 0; i < Count; i++) {
        tally_error(tally, values[i], stored[i]);
        tally.underflowed += values[i] != 0;
    }
    tally.underflowed -= fragment.count_nonzero();
}

FP8_INLINE void tally_scaled(Tally &tally, float original, float rounded, Scale scale) {
    tally_error(tally, fabsf(original), fabsf(rounded) * scale.value);
}

// Saturation is rare, and a bound on the magnitudes tells when to look for it.
template <int Count>
FP8_INLINE void count_saturated(Tally &tally, const Task &task, const float (&values)[Count],
                                float largest, Scale scale) {
    const auto saturates = [&](float value) {
        return fp8_divide(fabsf(value), scale.value, scale.reciprocal) >
               fp8_float(task.op.out.codec.overflow_bits);
    };
    if (!saturates(largest))
        return;
    for (float value : values)
        tally.saturated += saturates(value);
    if (task.op.overflow == FP8_OVERFLOW_NONFINITE)
        decline(tally);
}

template <Fp8Format Format, int Count>
FP8_INLINE void encode_in_hardware(Fragment<8, Count> &fragment, Tally &tally, const Task &task,
                                   const float (&values)[Count], Scale scale) {
    for (int i = 0; i < Count; i += 2)
        fragment.put(i,
                     encode_pair<Format>(fp8_divide(values[i], scale.value, scale.reciprocal),
                                         fp8_divide(values[i + 1], scale.value, scale.reciprocal)));
    if (!task.op.measure)
        return;
    float rounded[Count];
    decode_pairs<Format>(rounded, fragment);
    for (int i = 0; i < Count; i++)
        tally_scaled(tally, values[i], rounded[i], scale);
}

template <bool Measure, int Width, int Count>
FP8_INLINE void encode_integers(Fragment<Width, Count> &fragment, Tally &tally, const Task &task,
                                const float (&values)[Count], Scale scale) {
    const Fp8Codec counting = counting_codec<Width>();
    for (int i = 0; i < Count; i++) {
        const Fp8Rounded rounded =
            fp8_round_integer(&counting, fp8_divide(values[i], scale.value, scale.reciprocal));
        fragment.put(i, rounded.code);
        if (Measure)
            tally_error(tally, values[i], rounded.value * scale.value);
    }
    fragment.flip(counting.sign_code);
    if (Measure)
        tally.underflowed -= fragment.count_nonzero_integers();
    fragment.flip(task.op.out.codec.zero_code);
}

template <bool Stochastic, bool Measure, int Width, int Count>
FP8_INLINE void encode_in_software(Fragment<Width, Count> &fragment, Tally &tally, const Task &task,
                                   const float (&values)[Count], Scale scale, uint32_t index) {
    const Fp8Op &op = task.op;
    const Fp8Codec codec = codec_of_width<Width>(op.out.codec);
    [[maybe_unused]] float quotients[Count];
    for (int i = 0; i < Count; i++) {
        const float quotient = fp8_divide(values[i], scale.value, scale.reciprocal);
        // One instruction takes the magnitude and clamps it.
        const uint32_t magnitude = fp8_bits(fminf(fabsf(quotient), fp8_float(codec.max_bits)));
        __builtin_assume(magnitude <= codec.max_bits);
        const Fp8Rounded rounded =
            Stochastic ? fp8_round_magnitude_randomly(
                             &codec, FP8_FAMILY_SMALL, magnitude,
                             fp8_noise(op.noise_key, op.first_index, index * Count + i))
                       : fp8_round_magnitude(&codec, FP8_FAMILY_SMALL, magnitude);
        if constexpr (Width == 4) {
            // One funnel shift each, with no masking until the word is full.
            fragment.words[i / 8] = fragment.words[i / 8] >> 4 | rounded.code << 28;
            quotients[i] = quotient;
        } else {
            fragment.put(i, fp8_signed_code(&codec, rounded.code, quotient));
        }
        if (Measure)
            tally_scaled(tally, values[i], rounded.value, scale);
    }
    if constexpr (Width == 4)
        fragment.add_signs(quotients);
}

template <int Width, int Count>
FP8_INLINE void encode_narrow(Fragment<Width, Count> &fragment, Tally &tally, const Task &task,
                              const float (&values)[Count], Scale scale, uint32_t index) {
    const Fp8Op &op = task.op;
    if constexpr (Width == 8) {
        if (!op.stochastic && in_hardware(task, op.out.codec, FP8_E4M3))
            return encode_in_hardware<FP8_E4M3>(fragment, tally, task, values, scale);
        if (!op.stochastic && in_hardware(task, op.out.codec, FP8_E5M2))
            return encode_in_hardware<FP8_E5M2>(fragment, tally, task, values, scale);
    }
    if (op.stochastic && op.measure)
        encode_in_software<true, true>(fragment, tally, task, values, scale, index);
    else if (op.stochastic)
        encode_in_software<true, false>(fragment, tally, task, values, scale, index);
    else if (op.measure)
        encode_in_software<false, true>(fragment, tally, task, values, scale, index);
    else
        encode_in_software<false, false>(fragment, tally, task, values, scale, index);
}

template <int Width, int Count>
FP8_INLINE float largest_magnitude(const Task &task, const Fragment<Width, Count> &fragment) {
    float largest = 0;
    if constexpr (Width == 16)
        largest = decode_half(task.op.in.codec, largest_code(fragment));
    else
        for (uint32_t word : fragment.words)
            largest = fmaxf(largest, fabsf(fp8_float(word)));
    return largest;
}

// Converts and stores the region's fragment number `index`. `factor` is the narrow side's scale,
// and `amax` that of the fragment's block, if it is at hand.
template <int Out, int In, int Count>
FP8_INLINE void convert(Tally &tally, const Task &task, const Fragment<In, Count> &source,
                        float factor, uint32_t index, const float *amax = nullptr) {
    const Fp8Op &op = task.op;
    Fragment<Out, Count> fragment = {};
    float values[Count];
    decode(values, tally, task, source);
    for (float &value : values) {
        value = In < 16 ? value * factor : value;
        tally_signal(tally, value);
    }
    if constexpr (Out == 32) {
        memcpy(fragment.words, values, sizeof values);
    } else if constexpr (Out == 16) {
        if (op.out.codec.format == FP8_BF16)
            encode_halves<FP8_BF16>(fragment, tally, task, values);
        else
            encode_halves<FP8_F16>(fragment, tally, task, values);
    } else {
        const Scale scale = with_reciprocal(factor);
        if (!fp8_is_moderate_scale(factor))
            decline(tally);
        if (op.measure)
            tally.underflowed += source.count_nonzero();
        if (op.measure || op.overflow == FP8_OVERFLOW_NONFINITE)
            count_saturated(tally, task, values, amax ? *amax : largest_magnitude(task, source),
                            scale);
        if (!is_integer<Out>(op.out.codec)) {
            encode_narrow(fragment, tally, task, values, scale, index);
            if (op.measure)
                tally.underflowed -= fragment.count_nonzero();
        } else if (op.measure) {
            encode_integers<true>(fragment, tally, task, values, scale);
        } else {
            encode_integers<false>(fragment, tally, task, values, scale);
        }
    }
    fragment.order_nibbles(op.out);
    fragment.store(op.out.data, index);
}
