// SwiGLU from + - * / and fused multiply-add alone, which every CPU and GPU rounds alike.
#pragma once

#include "kernels/op.h"

// Keeps NaN, as PyTorch's clamp does.
FP8_INLINE float fp8_at_most(float value, float limit) {
    return fp8_select_float(value > limit, limit, value);
}

FP8_INLINE float fp8_at_least(float value, float limit) {
    return fp8_select_float(value < limit, limit, value);
}

// Within 1 ulp from -80 up; overflows to Inf as expf does. Results below exp(-80) are raised to
// it, which 1 + exp(x) cannot tell.
FP8_INLINE float fp8_exp(float x) {
    const float integer_anchor = 0x1.8p23F;
    const float ln2_high = 0x1.62E430p-1F;
    const float ln2_low = -0x1.05C610p-29F;
    x = fp8_at_least(fp8_at_most(x, 89.0F), -80.0F);
    const float anchored = fmaf(x, 0x1.715476p0F, integer_anchor);
    const float power = anchored - integer_anchor;
    const float rest = fmaf(power, -ln2_low, fmaf(power, -ln2_high, x));
    // Twice the Taylor series, times 2^(power - 1): 2^power itself overflows too early.
    float series = 2.0F / 5040;
    series = fmaf(series, rest, 2.0F / 720);
    series = fmaf(series, rest, 2.0F / 120);
    series = fmaf(series, rest, 2.0F / 24);
    series = fmaf(series, rest, 2.0F / 6);
    series = fmaf(series, rest, 1.0F);
    series = fmaf(series, rest, 2.0F);
    series = fmaf(series, rest, 2.0F);
    return series * fp8_float((fp8_bits(anchored) + 126) << 23);
}

FP8_INLINE float fp8_silu_denominator(float gate) {
    return 1.0F + fp8_exp(-gate);
}

FP8_INLINE float fp8_silu(float gate) {
    return gate / fp8_silu_denominator(gate);
}

// The product before its rounding to swiglu->result. `plain` promises no limit, bias or alpha.
FP8_INLINE float fp8_swiglu_product(const Fp8Swiglu *swiglu, Fp8Family step_family, bool plain,
                                    float gate, float up) {
    const Fp8Codec *step = &swiglu->step;
    if (plain)
        return fp8_round_through(step, step_family, fp8_silu(gate)) * up;
    gate = fp8_at_most(gate, swiglu->limit);
    up = fp8_at_least(fp8_at_most(up, swiglu->limit), -swiglu->limit);
    // The bias is -0 when unused, since +0 would change the sign of a zero.
    up = fp8_round_through(step, step_family, up + swiglu->up_bias);
    const bool sigmoid = swiglu->gated_by_sigmoid;
    const float scaled = fp8_round_through(step, step_family, gate * swiglu->alpha);
    const float quotient = fp8_round_through(
        step, step_family, fp8_select_float(sigmoid, 1.0F, gate) / fp8_silu_denominator(scaled));
    return fp8_round_through(step, step_family, fp8_select_float(sigmoid, gate, 1.0F) * quotient) *
           up;
}

FP8_INLINE bool fp8_swiglu_is_plain(const Fp8Swiglu *swiglu) {
    return !swiglu->gated_by_sigmoid && swiglu->up_bias == 0 && !fp8_is_finite(swiglu->limit);
}
