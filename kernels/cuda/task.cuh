// What a thread knows of its operation, and how it reaches scales.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/scale.h"

constexpr uint32_t WHOLE_WARP = 0xFFFFFFFFU;

// The copy costs nothing: every use is inlined, and fields stay in the constant bank.
struct Task {
    Fp8Op op;
    Fp8Geometry geometry;
    Fp8DeviceSums *totals;
};

FP8_INLINE Task this_task(const Fp8Launch &launch) {
    const Fp8LaunchRegion &region = launch.regions[blockIdx.y];
    Task task = {launch.op, launch.geometry, region.totals};
    fp8_region_apply(&task.op, &region);
    return task;
}

FP8_INLINE uint32_t operator/(uint32_t n, Fp8Divisor divisor) {
    return (uint32_t)((uint64_t)n * divisor.multiplier >> divisor.shift);
}

// For widths of 8, 16 and 32 bits.
FP8_INLINE uint32_t load_word(const uint8_t *data, uint32_t width, uint32_t index) {
    if (width == 8)
        return __ldg(data + index);
    return width == 16 ? __ldg((const uint16_t *)data + index)
                       : __ldg((const uint32_t *)data + index);
}

FP8_INLINE void store_word(uint8_t *data, uint32_t width, uint32_t index, uint32_t word) {
    __builtin_assume(__isGlobal(data));
    if (width == 8)
        data[index] = (uint8_t)word;
    else if (width == 16)
        ((uint16_t *)data)[index] = (uint16_t)word;
    else
        ((uint32_t *)data)[index] = word;
}

struct Scale {
    float value, reciprocal;
};

FP8_INLINE Scale with_reciprocal(float scale) {
    return {scale, 1.0F / scale};
}

FP8_INLINE float scale_value(const Fp8Scales &scales, uint32_t code) {
    // With its constants known, a format decodes in a third of the instructions.
    const auto value_as = [&](Fp8Format format) {
        Fp8Scales known = scales;
        known.codec = fp8_codec(format);
        return fp8_scale_value(&known, known.codec.family, code);
    };
    if (scales.codec.family == FP8_FAMILY_EXPONENT)
        return value_as(FP8_E8M0);
    if (scales.codec.format == FP8_E4M3)
        return value_as(FP8_E4M3);
    return scales.codec.family == FP8_FAMILY_SMALL
               ? fp8_scale_value(&scales, FP8_FAMILY_SMALL, code)
               : fp8_scale_value(&scales, FP8_FAMILY_TRUNCATED, code);
}

// Leaves the compiler two cases of four.
FP8_INLINE Fp8Family scaled_family(const Fp8Codec &codec) {
    return codec.family == FP8_FAMILY_INTEGER ? FP8_FAMILY_INTEGER : FP8_FAMILY_SMALL;
}

FP8_INLINE uint32_t plain_scale_code(const Fp8Op &op, uint32_t amax_bits) {
    return fp8_scale_code(&op, op.choice.rule, op.out.scales.codec.family, amax_bits);
}
