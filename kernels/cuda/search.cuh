// Choosing scales on the GPU, for any format, shape and value. A team of threads shares a block,
// and each keeps its first units in registers while the candidates pass.
#pragma once

#include "kernels/cuda/screen.cuh"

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
// The teams of a warp shuffle together, so those that are done go through the motions.
#pragma unroll 1
        for (uint64_t left = screen(op, share, code, plain); __any_sync(WHOLE_WARP, left != 0);
             left &= left - 1) {
            const uint32_t k = left ? __ffsll((long long)left) - 1 : 0;
            const uint64_t error =
                team_sum(candidate_error(op, share, candidate_scale(op, code, k), plain), lanes);
            if (k)
                fp8_consider(&least, &best, k, error);
            else if (left)
                least = fp8_error_to_beat(&op.choice, error);
        }
        code = fp8_best_code(&op.choice, code, best);
    }
    if (share.lane == 0 && share.region.rows)
        store_word(scales.data, scales.codec.width, block_row * scales.pitch + block_col, code);
}
