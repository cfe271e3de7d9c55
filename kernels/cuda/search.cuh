// Choosing scales on the GPU, for any format, shape and value. A team of threads shares a block,
// and each keeps its first units in registers while the candidates pass.
#pragma once

#include "kernels/cuda/generic.cuh"
#include "kernels/screen.h"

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

FP8_INLINE uint64_t team_sum(uint64_t value, uint32_t lanes) {
    return over_team(value, lanes, [](uint64_t a, uint64_t b) { return a + b; });
}

FP8_INLINE uint32_t team_max(uint32_t value, uint32_t lanes) {
    return over_team(value, lanes, [](uint32_t a, uint32_t b) { return max(a, b); });
}

FP8_INLINE float candidate_scale(const Fp8Op &op, uint32_t plain_code, uint32_t index) {
    return scale_value(op.out.scales, fp8_candidate_code(&op.choice, plain_code, index));
}

FP8_INLINE uint64_t candidate_error(const Fp8Op &op, const UnitShare &share, float scale,
                                    float plain) {
    const float reciprocal = 1.0F / scale;
    const float weight = fp8_candidate_weight(&op.choice, scale, plain);
    uint64_t error = 0;
    share.each(op, [&](const Unit &unit) {
        const auto error_as = [&](Fp8Family family, const float *importance) {
            return fp8_candidate_error(&op.out.codec, family, op.choice.error_ceiling, unit.values,
                                       importance, 1, reciprocal, weight);
        };
        error +=
            fp8_summable_error(op.out.codec.family == FP8_FAMILY_INTEGER
                                   ? error_as(FP8_FAMILY_INTEGER, unit.importance)
                               : op.statistics.data ? error_as(FP8_FAMILY_SMALL, unit.importance)
                                                    : error_as(FP8_FAMILY_SMALL, nullptr));
    });
    return plain >= FP8_SMALLEST_SEARCHED_SCALE ? error : 0;
}

// A bit for each candidate that may be the best, and for the plain one. The team is a thread block.
FP8_INLINE uint64_t screen(const Fp8Op &op, const UnitShare &share, uint32_t plain_code,
                           float plain) {
    __shared__ float bins[FP8_BINS];
    const uint32_t elements = share.region.rows * share.region.cols;
    if (share.lanes < FP8_MAX_CANDIDATES || !fp8_can_screen(&op, elements) ||
        !fp8_scales_suit_screen(plain, candidate_scale(op, plain_code, FP8_MAX_CANDIDATES - 1)))
        return UINT64_MAX >> (FP8_MAX_CANDIDATES - op.choice.candidates);
    for (uint32_t bin = share.lane; bin < FP8_BINS; bin += share.lanes)
        bins[bin] = 0;
    __syncthreads();
    const float per_unit = 1 / fp8_binade_of(plain);
    share.each(op, [&](const Unit &unit) {
        for (int i = 0; i < FP8_UNIT; i++) {
            const Fp8Binned binned =
                fp8_bin(&op.out.codec, unit.values[i], unit.importance[i], per_unit);
            if (binned.weight > 0)
                atomicAdd(&bins[binned.bin], binned.weight);
        }
    });
    __syncthreads();
    Fp8Bounds bounds = {INFINITY, INFINITY};
    if (share.lane < FP8_MAX_CANDIDATES) {
        const float scale = candidate_scale(op, plain_code, share.lane);
        const float reciprocal = 1.0F / scale * fp8_binade_of(plain);
        float sum = 0;
#pragma unroll 8
        for (uint32_t bin = 0; bin < FP8_MANTISSAS; bin++)
            sum = fmaf(bins[bin], fp8_bin_error(&op.out.codec, bin, reciprocal), sum);
        bounds = fp8_error_bounds(sum, bins[FP8_MANTISSAS],
                                  fp8_candidate_weight(&op.choice, scale, plain), elements);
    }
    const float least = fp8_float(~team_max(~fp8_bits(bounds.high), share.lanes));
    const bool survives = share.lane < FP8_MAX_CANDIDATES && bounds.low <= least;
    return team_sum(survives ? UINT64_C(1) << share.lane : 0, share.lanes) | 1;
}

// The whole grid shares the region.
FP8_INLINE void walk_search(const Task &task) {
    const Fp8Op &op = task.op;
    const uint32_t plain_code = load_word(op.out.scales.data, op.out.scales.codec.width, 0);
    const float plain = scale_value(op.out.scales, plain_code);
    UnitShare share = {
        {0, 0, op.rows, op.cols}, blockIdx.x * FP8_THREADS + threadIdx.x, gridDim.x * FP8_THREADS};
    share.load(op);
#pragma unroll 1
    for (uint32_t k = 0; k < op.choice.candidates; k++) {
        const uint64_t error = team_sum(
            candidate_error(op, share, candidate_scale(op, plain_code, k), plain), FP8_THREADS);
        if (threadIdx.x == 0)
            add_count(&task.totals->candidate_errors[k], error);
    }
}

// geometry.lanes threads share a block: a power of two.
FP8_INLINE void walk_scales(const Task &task) {
    const Fp8Op &op = task.op;
    const Fp8Scales &scales = op.out.scales;
    const uint32_t lanes = task.geometry.lanes;
    const uint32_t block = (blockIdx.x * blockDim.x + threadIdx.x) >> (__ffs(lanes) - 1);
    const uint32_t block_row = block / task.geometry.by_blocks_across;
    const uint32_t block_col = block - block_row * task.geometry.blocks_across;
    UnitShare share = {{block_row * scales.block_rows, block_col * scales.block_cols, 0, 0},
                       threadIdx.x & (lanes - 1),
                       lanes};
    if ((uint64_t)block_row * scales.block_rows < op.rows) {
        share.region.rows = min(scales.block_rows, op.rows - share.region.row);
        share.region.cols = min(scales.block_cols, op.cols - share.region.col);
    }
    share.load(op);
    uint32_t amax = 0;
    share.each(op, [&](const Unit &unit) {
        for (float value : unit.values)
            amax = max(amax, fp8_magnitude_bits(value));
    });
    uint32_t code = plain_scale_code(op, team_max(amax, lanes));
    if (op.choice.candidates) {
        const float plain = scale_value(scales, code);
        uint64_t least = 0;
        uint32_t best = 0;
#pragma unroll 1
        for (uint64_t left = screen(op, share, code, plain); left; left &= left - 1) {
            const uint32_t k = __ffsll((long long)left) - 1;
            const uint64_t error =
                team_sum(candidate_error(op, share, candidate_scale(op, code, k), plain), lanes);
            if (k)
                fp8_consider(&least, &best, k, error);
            else
                least = fp8_error_to_beat(&op.choice, error);
        }
        code = fp8_best_code(&op.choice, code, best);
    }
    if (share.lane == 0 && share.region.rows)
        store_word(scales.data, scales.codec.width, block_row * scales.pitch + block_col, code);
}
