// A team of threads that shares a block of elements, of any format and shape.
#pragma once

#include "kernels/cuda/generic.cuh"

struct Region {
    uint32_t row, col, rows, cols;
};

// Filled up with zeros, which have no error.
struct Unit {
    float values[FP8_UNIT], importance[FP8_UNIT];
};

FP8_INLINE uint32_t units_across(Region region) {
    return (region.cols + FP8_UNIT - 1) / FP8_UNIT;
}

FP8_INLINE Unit load_unit(const Fp8Op &op, Region region, uint32_t index) {
    const uint32_t down = region.rows > 1 ? index / units_across(region) : 0;
    const uint32_t within = (index - down * units_across(region)) * FP8_UNIT;
    const uint32_t count =
        down < region.rows && within < region.cols ? min(region.cols - within, FP8_UNIT) : 0;
    const uint32_t row = region.row + down, col = region.col + within;
    const uint16_t *halves =
        (const uint16_t *)(op.in.data + row * op.in.pitch_bytes) + op.in.skip + col;
    Unit unit = {};
    if (op.in.codec.format == FP8_BF16 && !op.in.scales.data && !op.in.interleaved &&
        !op.swiglu.enabled && count == FP8_UNIT && (uintptr_t)halves % 16 == 0) {
        const uint4 loaded = __ldg((const uint4 *)halves);
        const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
        for (int i = 0; i < FP8_UNIT; i++)
            unit.values[i] = fp8_float(i % 2 ? words[i / 2] & 0xFFFF0000U : words[i / 2] << 16);
    } else {
        // They move up one by one, since a computed index would take them out of the registers.
#pragma unroll 1
        for (uint32_t i = count; i-- > 0;) {
            for (int k = FP8_UNIT - 1; k > 0; k--)
                unit.values[k] = unit.values[k - 1];
            unit.values[0] = value_at(op, row, col + i);
        }
    }
    for (int i = 0; i < FP8_UNIT; i++) {
        unit.values[i] = fp8_searched_value(&op.out.codec, unit.values[i]);
        unit.importance[i] = 1;
    }
    for (int i = 0; op.statistics.data && i < FP8_UNIT; i++)
        if (i < count)
            unit.importance[i] = __ldg(fp8_statistics_vector(&op.statistics, FP8_IMPORTANCE) +
                                       op.statistics.first_col + col + i);
    return unit;
}

// One thread's units of a region, which `lanes` threads share.
struct UnitShare {
    Region region;
    uint32_t lane, lanes;
    Unit held[FP8_HELD_UNITS];

    __device__ void load(const Fp8Op &op) {
#pragma unroll
        for (int k = 0; k < FP8_HELD_UNITS; k++)
            held[k] = load_unit(op, region, lane + k * lanes);
    }

    template <typename Visit> __device__ void each(const Fp8Op &op, Visit visit) const {
#pragma unroll
        for (const Unit &unit : held)
            visit(unit);
#pragma unroll 1
        for (uint32_t i = lane + FP8_HELD_UNITS * lanes; i < region.rows * units_across(region);
             i += lanes)
            visit(load_unit(op, region, i));
    }
};

// A team lies within a warp, or is the whole thread block. Each of its threads gets the result.
template <typename T, typename Combine>
FP8_INLINE T over_team(T value, uint32_t lanes, Combine combine) {
    __shared__ T of_warps[FP8_THREADS / FP8_WARP];
#pragma unroll 1
    for (uint32_t distance = 1; distance < min(lanes, FP8_WARP); distance *= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    if (lanes <= FP8_WARP)
        return value;
    if (threadIdx.x % FP8_WARP == 0)
        of_warps[threadIdx.x / FP8_WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (uint32_t warp = 1; warp < lanes / FP8_WARP; warp++)
        value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
}

template <typename T> FP8_INLINE T team_sum(T value, uint32_t lanes) {
    return over_team(value, lanes, [](T a, T b) { return a + b; });
}

FP8_INLINE uint32_t team_max(uint32_t value, uint32_t lanes) {
    return over_team(value, lanes, [](uint32_t a, uint32_t b) { return max(a, b); });
}

FP8_INLINE float candidate_scale(const Fp8Op &op, uint32_t plain_code, uint32_t index) {
    return scale_value(op.out.scales, fp8_candidate_code(&op.choice, plain_code, index));
}
