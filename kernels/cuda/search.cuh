// Choosing scales on the GPU, for any format, shape and value. A team of threads shares a block,
// and each keeps its first units in registers while the candidates pass.
#pragma once

#include "kernels/cuda/screen.cuh"

FP8_INLINE uint64_t candidate_error(const Fp8Op &op, const UnitShare &share, Scale scale,
                                    float plain) {
    const float weight = fp8_candidate_weight(&op.choice, scale.value, plain);
    uint64_t error = 0;
    share.each(op, [&](const Unit &unit) {
        const auto error_as = [&](Fp8Family family, const float *importance) {
            return fp8_candidate_error(&op.out.codec, family, op.choice.error_ceiling, unit.values,
                                       importance, 1, scale.reciprocal, weight);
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
            candidate_error(op, share, with_reciprocal(candidate_scale(op, plain_code, k)), plain),
            FP8_THREADS);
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
    // Each of NVFP4's few scales takes two divisions, so the thread block shares them.
    __shared__ Scale table[INT8_MAX];
    const bool is_tabulated =
        scales.has_global && scales.codec.format == FP8_E4M3 && op.choice.candidates;
    if (is_tabulated) {
        for (uint32_t i = threadIdx.x; i < INT8_MAX; i += blockDim.x)
            table[i] = with_reciprocal(scale_value(scales, i));
        __syncthreads();
    }
    const auto scale_of = [&](uint32_t code) {
        return is_tabulated ? table[code] : with_reciprocal(scale_value(scales, code));
    };
    uint32_t amax = 0;
    share.each(op, [&](const Unit &unit) {
        for (float value : unit.values)
            amax = max(amax, fp8_magnitude_bits(value));
    });
    uint32_t code = plain_scale_code(op, team_max(amax, lanes));
    if (op.choice.candidates) {
        const float plain = scale_of(code).value;
        uint64_t least = 0;
        uint32_t best = 0;
// The teams of a warp shuffle together, so those that are done go through the motions.
#pragma unroll 1
        for (uint64_t left = screen(op, share, code, plain);
             lanes == 1 ? left != 0 : __any_sync(WHOLE_WARP, left != 0); left &= left - 1) {
            const uint32_t k = left ? __ffsll((long long)left) - 1 : 0;
            const Scale scale = scale_of(fp8_candidate_code(&op.choice, code, k));
            const uint64_t error = team_sum(candidate_error(op, share, scale, plain), lanes);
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
