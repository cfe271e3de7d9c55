// What an element adds to the error statistics, and the way of f64 into f32; for CPU and GPU.
#pragma once

#include "kernels/op.h"

#define FP8_LARGEST_FAST_SUM 0x1p100F

// Whether squares that were summed in f32 can be trusted: none overflowed, none that matters
// vanished, and there was no NaN or Inf. If not, fp8_measure_exactly measures again.
FP8_INLINE bool fp8_fast_sums_hold(const Fp8Stats *stats) {
    return stats->signal_squares >= 0x1p-80 &&
           stats->signal_squares + stats->error_squares <= FP8_LARGEST_FAST_SUM &&
           (stats->max_error == 0 || stats->max_error >= 0x1p-40);
}

// Errors are taken against f64 originals, not the f32 values that they passed through.
FP8_INLINE bool fp8_measures_doubles(const Fp8Op *op) {
    return op->in.codec.format == FP8_F64 && !op->in.scales.data && !op->swiglu.enabled;
}

FP8_INLINE bool fp8_is_finite_double(double value) {
    return fabs(value) <= 0x1.FFFFFFFFFFFFFp1023;
}

// An original that is not finite has no error. A finite one that was stored as NaN or Inf has an
// infinite error.
FP8_INLINE double fp8_exact_error(double original, double stored) {
    const double error = fp8_is_finite_double(stored) ? fabs(original - stored) : (double)INFINITY;
    return fp8_is_finite_double(original) ? error : 0;
}

FP8_INLINE void fp8_measure_exactly(Fp8Stats *stats, double original, double stored) {
    const bool finite = fp8_is_finite_double(original);
    const double error = fp8_exact_error(original, stored);
    stats->error_squares += error * error;
    stats->signal_squares += finite ? original * original : 0;
    stats->max_error = error > stats->max_error ? error : stats->max_error;
    stats->underflowed += finite & (original != 0) & (stored == 0);
    stats->nonfinite += !finite;
}

FP8_INLINE void fp8_sum_exactly(Fp8ExactStats *sums, double original, double stored) {
    const double error = fp8_exact_error(original, stored);
    fp8_exact_sum_add(&sums->error_squares, error * error);
    fp8_exact_sum_add(&sums->signal_squares,
                      fp8_is_finite_double(original) ? original * original : 0);
}

FP8_INLINE bool fp8_saturates(const Fp8Codec *codec, float original, float quotient) {
    return fp8_is_finite(original) && fp8_above(fp8_magnitude_bits(quotient), codec->overflow_bits);
}

typedef enum {
    FP8_NARROW_NEAREST,
    FP8_NARROW_ODD, // keeps what a second rounding needs to be as good as a single one
    FP8_NARROW_RANDOMLY,
} Fp8Narrowing;

FP8_INLINE Fp8Narrowing fp8_narrowing(const Fp8Op *op) {
    if (op->out.codec.format == FP8_F32)
        return op->stochastic ? FP8_NARROW_RANDOMLY : FP8_NARROW_NEAREST;
    const bool cast = op->kind == FP8_OP_CONVERT && !op->out.scales.data && !op->swiglu.enabled;
    return cast ? FP8_NARROW_ODD : FP8_NARROW_NEAREST;
}

FP8_INLINE bool fp8_overflows_f32(double value) {
    return (int)fp8_is_finite_double(value) & (int)!fp8_is_finite((float)value);
}

// A finite value stays finite unless `may_overflow`.
FP8_INLINE float fp8_narrow(double value, Fp8Narrowing how, bool may_overflow, uint32_t noise) {
    const float nearest = (float)value;
    const double magnitude = fabs(value);
    uint32_t bits = fp8_magnitude_bits(nearest);
    if (how != FP8_NARROW_NEAREST) {
        bits -= (double)fp8_float(bits) > magnitude;
        const double rest = magnitude - fp8_float(bits);
        const double step = (double)fp8_float(bits + 1) - fp8_float(bits);
        if (how == FP8_NARROW_ODD)
            bits |= rest > 0;
        else
            bits += rest > step * ((int32_t)(noise >> 1) * 0x1p-31);
    }
    bits = fp8_select(fp8_overflows_f32(value), may_overflow ? FP8_INFINITY_BITS : FP8_LARGEST_BITS,
                      bits);
    return fp8_float(bits | (fp8_bits(nearest) & FP8_SIGN_BIT));
}

FP8_INLINE bool fp8_narrowing_may_overflow(const Fp8Op *op) {
    return op->overflow == FP8_OVERFLOW_NONFINITE && op->out.codec.format == FP8_F32;
}

// Exact, with one canonical NaN.
FP8_INLINE uint64_t fp8_widen_to_f64(uint32_t f32_code) {
    const double wide = fp8_float(f32_code);
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    return f32_code == FP8_NAN_BITS ? UINT64_MAX >> 1 : bits;
}
