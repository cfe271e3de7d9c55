// The kernels that take any format, shape, alignment and value, an element at a time.
#pragma once

#include "kernels/cuda/totals.cuh"
#include "kernels/measure.h"
#include "kernels/noise.h"
#include "kernels/swiglu.h"

FP8_INLINE uint32_t noise_at(const Fp8Op &op, uint32_t row, uint32_t col) {
    return fp8_noise(op.noise_key, op.first_index + row * op.index_pitch, col);
}

FP8_INLINE uint32_t scale_code_at(const Fp8Scales &scales, uint32_t row, uint32_t col) {
    const uint32_t index = (row + scales.row_offset) / scales.block_rows * scales.pitch +
                           (col + scales.col_offset) / scales.block_cols;
    return load_word(scales.data, scales.codec.width, index);
}

FP8_INLINE float scale_at(const Fp8Scales &scales, uint32_t row, uint32_t col) {
    return scale_value(scales, scale_code_at(scales, row, col));
}

FP8_INLINE double double_at(const Fp8View &view, uint32_t row, uint32_t col) {
    return __ldg((const double *)(view.data + row * view.pitch_bytes) + view.skip + col);
}

FP8_INLINE uint32_t code_at(const Fp8View &view, uint32_t row, uint32_t col) {
    const uint8_t *bytes = view.data + row * view.pitch_bytes;
    const uint32_t width = view.codec.width;
    const uint32_t index = view.skip + (view.interleaved ? 2 * col : col);
    if (width % 8 == 0)
        return load_word(bytes, width, index);
    const uint64_t bit = (uint64_t)(index ^ (view.high_first && width == 4)) * width;
    const uint32_t pair = __ldg(bytes + bit / 8) | __ldg(bytes + bit / 8 + 1) << 8;
    return pair >> bit % 8 & ((1U << width) - 1);
}

FP8_INLINE float view_value(const Fp8Op &op, const Fp8View &view, uint32_t row, uint32_t col) {
    const float value = view.codec.format == FP8_F64
                            ? fp8_narrow(double_at(view, row, col), fp8_narrowing(&op),
                                         fp8_narrowing_may_overflow(&op), noise_at(op, row, col))
                            : fp8_decode(&view.codec, view.codec.family, code_at(view, row, col));
    return view.scales.data ? value * scale_at(view.scales, row, col) : value;
}

// The value that the operation encodes.
FP8_INLINE float value_at(const Fp8Op &op, uint32_t row, uint32_t col) {
    const float value = view_value(op, op.in, row, col);
    const Fp8Swiglu &swiglu = op.swiglu;
    if (!swiglu.enabled)
        return value;
    const float product =
        fp8_swiglu_product(&swiglu, swiglu.step.family, fp8_swiglu_is_plain(&swiglu), value,
                           view_value(op, op.second, row, col));
    return fp8_round_through(&swiglu.result, swiglu.result.family, product);
}

FP8_INLINE uint32_t encode_at(Fp8Stats &stats, const Fp8Op &op, uint32_t row, uint32_t col) {
    const Fp8Codec &codec = op.out.codec;
    const float value = value_at(op, row, col);
    const float scale = op.out.scales.data ? scale_at(op.out.scales, row, col) : 1.0F;
    const float quotient = op.out.scales.data ? value / scale : value;
    const uint32_t noise = op.stochastic ? noise_at(op, row, col) : 0;
    const uint32_t code =
        fp8_encode_special(&codec, fp8_special_codes(&codec, op.overflow), quotient,
                           fp8_round(&codec, codec.family, quotient, op.stochastic, noise).code);

    const double original = fp8_measures_doubles(&op) ? double_at(op.in, row, col) : value;
    fp8_measure_exactly(&stats, original, fp8_decode(&codec, codec.family, code) * scale);
    stats.saturated += fp8_saturates(&codec, value, quotient) || fp8_overflows_f32(original);
    return code;
}

// Encodes the unit that starts at `col`; the bits after a row's last code are zeros.
FP8_INLINE void encode_unit(Fp8Stats &stats, const Fp8Op &op, uint32_t row, uint32_t col) {
    const uint32_t width = op.out.codec.width;
    const uint32_t count = min(op.cols - col, FP8_UNIT);
    uint8_t *bytes = op.out.data + row * op.out.pitch_bytes + (uint64_t)col * width / 8;
    uint32_t pending = 0;
    uint32_t pending_bits = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t code = encode_at(stats, op, row, col + i);
        if (width == 64) {
            ((uint64_t *)bytes)[i] = fp8_widen_to_f64(code);
        } else if (width % 8 == 0) {
            store_word(bytes, width, i, code);
        } else {
            pending |= code << (op.out.high_first && width == 4 ? 4 - pending_bits : pending_bits);
#pragma unroll 1
            for (pending_bits += width; pending_bits >= 8; pending_bits -= 8, pending >>= 8)
                *bytes++ = (uint8_t)pending;
        }
    }
    if (pending_bits)
        *bytes = (uint8_t)pending;
}

FP8_INLINE void walk_units(const Task &task) {
    const Fp8Op &op = task.op;
    const uint32_t across = (op.cols + FP8_UNIT - 1) / FP8_UNIT;
    const uint32_t unit = blockIdx.x * FP8_THREADS + threadIdx.x;
    Fp8Stats stats = {};
    if (unit / across < op.rows)
        encode_unit(stats, op, unit / across, unit % across * FP8_UNIT);
    report_exactly(task.totals, stats);
}
