// FP8_OP_MERGE on the GPU. A warp takes a patch of rows and strips, with a column of each strip to
// a lane. Neighbouring warps share their strips, and so find the down factors in the cache.
#pragma once

#include "kernels/cuda/generic.cuh"

constexpr int PATCH_SUMS = FP8_PATCH_ROWS * FP8_PATCH_STRIPS;
static_assert(FP8_STRIP == FP8_WARP, "a lane has a column of the strip");

// Rows and strips past the region repeat its last.
FP8_INLINE void multiply_patch(float (&sums)[PATCH_SUMS], const Fp8Op &op, uint32_t row,
                               uint32_t strip) {
    const Fp8LowRank &update = op.update;
    const uint32_t last_strip = (update.first_col + op.cols - 1) / FP8_STRIP;
    const float *ups[FP8_PATCH_ROWS];
    const float *downs[FP8_PATCH_STRIPS];
    for (int i = 0; i < FP8_PATCH_ROWS; i++)
        ups[i] = update.data + update.ups + (uint64_t)min(row + i, op.rows - 1) * update.rank;
    for (int i = 0; i < FP8_PATCH_STRIPS; i++)
        downs[i] = update.data +
                   fp8_down_index(update.rank, 0,
                                  min(strip + i, last_strip) * FP8_STRIP + threadIdx.x % FP8_WARP);
#pragma unroll 4
    for (uint32_t k = 0; k < update.rank; k++)
#pragma unroll
        for (int i = 0; i < PATCH_SUMS; i++)
            sums[i] = fmaf(__ldg(downs[i % FP8_PATCH_STRIPS] + k * FP8_STRIP),
                           __ldg(ups[i / FP8_PATCH_STRIPS] + k), sums[i]);
}

FP8_INLINE void walk_merge(const Task &task) {
    // Registers cannot be indexed, and decoding is too much code to unroll.
    __shared__ float products[PATCH_SUMS][FP8_THREADS];
    const Fp8Op &op = task.op;
    const uint32_t bands = (op.rows + FP8_PATCH_ROWS - 1) / FP8_PATCH_ROWS;
    const uint32_t patch = (blockIdx.x * FP8_THREADS + threadIdx.x) / FP8_WARP;
    const uint32_t first_row = patch % bands * FP8_PATCH_ROWS;
    const uint32_t strip = op.update.first_col / FP8_STRIP + patch / bands * FP8_PATCH_STRIPS;
    float sums[PATCH_SUMS] = {};
    multiply_patch(sums, op, first_row, strip);
#pragma unroll
    for (int i = 0; i < PATCH_SUMS; i++)
        products[i][threadIdx.x] = sums[i];

    uint32_t amax = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < PATCH_SUMS; i++) {
        const uint32_t row = first_row + i / FP8_PATCH_STRIPS;
        // A column before the region wraps around.
        const uint32_t col = (strip + i % FP8_PATCH_STRIPS) * FP8_STRIP + threadIdx.x % FP8_WARP -
                             op.update.first_col;
        if (row < op.rows && col < op.cols) {
            const float sum = fp8_merged(view_value(op, op.in, row, col), products[i][threadIdx.x]);
            ((float *)(op.out.data + row * op.out.pitch_bytes))[col] = sum;
            amax = max(amax, fp8_finite_magnitude_bits(sum));
        }
    }
    amax = warp_max(amax);
    if (threadIdx.x % FP8_WARP == 0)
        atomicMax((unsigned long long *)&task.totals->amax_bits, amax);
}
