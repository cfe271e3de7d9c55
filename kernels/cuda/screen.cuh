// The screening of a search's candidates on the GPU.
#pragma once

#include "kernels/cuda/team.cuh"
#include "kernels/screen.h"

FP8_INLINE float team_min(float value, uint32_t lanes) {
    return fp8_float(~team_max(~fp8_bits(value), lanes));
}

// For a team that is a thread block.
FP8_INLINE uint64_t screen_by_histogram(const Fp8Op &op, const UnitShare &share,
                                        uint32_t plain_code, float plain) {
    __shared__ float bins[FP8_BINS];
    const uint32_t elements = share.region.rows * share.region.cols;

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
    const float least = team_min(bounds.high, share.lanes);
    const bool survives = share.lane < FP8_MAX_CANDIDATES && bounds.low <= least;
    return team_sum(survives ? UINT64_C(1) << share.lane : 0, share.lanes);
}

// For a team within a warp, whose block is too small to repay a histogram. Each thread sums a batch
// of candidates over its neighbours' values. For FP8 that takes four instructions a term, and
// leaves out the importance.
template <Fp8Family Family>
FP8_INLINE uint64_t screen_by_sums(const Fp8Op &op, const UnitShare &share, uint32_t plain_code,
                                   float plain) {
    constexpr uint32_t BATCH = 8;
    constexpr bool IS_FP8 = Family == FP8_FAMILY_SMALL;
    const uint32_t crew = min(share.lanes, FP8_MAX_CANDIDATES / BATCH);
    const float min_normal = fp8_float(op.out.codec.min_normal_bits);
    // What the product with this loses is what rounding a normal number does.
    const float factor = fp8_float(fp8_bits(1.0F) + (op.out.codec.dropped << 23)) - 1;
    float values[FP8_HELD_UNITS * FP8_UNIT];
    uint32_t smalls = 0;
    for (int i = 0; i < FP8_HELD_UNITS * FP8_UNIT; i++) {
        const float value = share.held[i / FP8_UNIT].values[i % FP8_UNIT];
        values[i] = IS_FP8 && value < 4 * min_normal * plain ? 0 : value;
        smalls += values[i] != value;
    }
    const float small = IS_FP8 ? (float)team_sum(smalls, share.lanes) * min_normal * min_normal : 0;
    float least = INFINITY;
    uint64_t survivors = 0;
#pragma unroll 1
    for (uint32_t first = share.lane % crew * BATCH; first < FP8_MAX_CANDIDATES;
         first += crew * BATCH) {
        float reciprocals[BATCH], sums[BATCH] = {}, lows[BATCH];
        for (uint32_t k = 0; k < BATCH; k++)
            reciprocals[k] = 1.0F / candidate_scale(op, plain_code, first + k);
#pragma unroll 1
        for (uint32_t owner = 0; owner < crew; owner++)
#pragma unroll
            for (int i = 0; i < FP8_HELD_UNITS * FP8_UNIT; i++) {
                const float value = __shfl_sync(WHOLE_WARP, values[i], owner, crew);
                const float importance =
                    IS_FP8
                        ? 1
                        : __shfl_sync(WHOLE_WARP, share.held[i / FP8_UNIT].importance[i % FP8_UNIT],
                                      owner, crew);
                for (uint32_t k = 0; k < BATCH; k++) {
                    const float quotient = value * reciprocals[k];
                    const float error = IS_FP8
                                            ? fmaf(quotient, factor, -(quotient * factor))
                                            : fp8_rounding_error(&op.out.codec, Family, quotient);
                    sums[k] = fmaf(error * importance, error, sums[k]);
                }
            }
#pragma unroll 1
        for (uint32_t distance = crew; distance < share.lanes; distance *= 2)
            for (float &sum : sums)
                sum += __shfl_xor_sync(WHOLE_WARP, sum, distance);
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            const float scale = candidate_scale(op, plain_code, first + k);
            const Fp8Bounds bounds =
                fp8_error_bounds(sums[k], small, fp8_candidate_weight(&op.choice, scale, plain),
                                 share.lanes * FP8_HELD_UNITS * FP8_UNIT);
            lows[k] = bounds.low;
            least = fminf(least, bounds.high);
        }
        least = team_min(least, crew);
        for (uint32_t k = 0; k < BATCH; k++)
            survivors |= (uint64_t)(lows[k] <= least) << (first + k);
    }
    return team_sum(survivors, crew);
}

// A bit for each candidate that may be the best, and for the plain one.
FP8_INLINE uint64_t screen(const Fp8Op &op, const UnitShare &share, uint32_t plain_code,
                           float plain) {
    const uint64_t all = UINT64_MAX >> (FP8_MAX_CANDIDATES - op.choice.candidates);
    if (share.lanes <= FP8_WARP && op.choice.candidates == FP8_MAX_CANDIDATES &&
        op.out.codec.family == FP8_FAMILY_INTEGER)
        return screen_by_sums<FP8_FAMILY_INTEGER>(op, share, plain_code, plain) | 1;
    if (!fp8_searches_fp8_upwards(&op))
        return all;
    const bool suits =
        fp8_scales_suit_screen(plain, candidate_scale(op, plain_code, FP8_MAX_CANDIDATES - 1));
    if (share.lanes <= FP8_WARP && !op.statistics.data) {
        // The teams of a warp shuffle together, so each must take part.
        const uint64_t survivors = screen_by_sums<FP8_FAMILY_SMALL>(op, share, plain_code, plain);
        return suits ? survivors | 1 : all;
    }
    return share.lanes >= FP8_MAX_CANDIDATES && suits &&
                   fp8_can_screen(&op, share.region.rows * share.region.cols)
               ? screen_by_histogram(op, share, plain_code, plain) | 1
               : all;
}
