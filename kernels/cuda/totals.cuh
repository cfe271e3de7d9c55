// From each thread's statistics to the operation's totals.
#pragma once

#include "kernels/cuda/task.cuh"
#include "kernels/measure.h"

template <typename T> FP8_INLINE T warp_sum(T value) {
    for (int distance = FP8_WARP / 2; distance; distance /= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

template <typename T> FP8_INLINE T warp_max(T value) {
    for (int distance = FP8_WARP / 2; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

#if __CUDA_ARCH__ >= 800
FP8_INLINE uint32_t warp_sum(uint32_t value) {
    return __reduce_add_sync(WHOLE_WARP, value);
}

FP8_INLINE uint32_t warp_max(uint32_t value) {
    return __reduce_max_sync(WHOLE_WARP, value);
}
#endif

FP8_INLINE void add_count(uint64_t *total, uint64_t count) {
    if (count)
        atomicAdd((unsigned long long *)total, count);
}

FP8_INLINE void add_to_totals(Fp8DeviceSums *totals, const Fp8Stats &stats) {
    __builtin_assume(__isGlobal(totals));
    Fp8DeviceSumsPart *part = &totals->parts[blockIdx.x % FP8_TOTALS_PARTS];
    atomicAdd(&part->error_squares, stats.error_squares);
    atomicAdd(&part->signal_squares, stats.signal_squares);
    atomicMax((unsigned long long *)&part->max_error_bits, __double_as_longlong(stats.max_error));
    add_count(&part->saturated, stats.saturated);
    add_count(&part->underflowed, stats.underflowed);
    add_count(&part->nonfinite, stats.nonfinite);
    if (stats.output_error_squares + stats.output_signal_squares > 0) {
        atomicAdd(&part->output_error_squares, stats.output_error_squares);
        atomicAdd(&part->output_signal_squares, stats.output_signal_squares);
    }
}

// Every thread of the warp calls this.
FP8_INLINE void report_exactly(Fp8DeviceSums *totals, const Fp8Stats &own) {
    const Fp8Stats stats = {warp_sum(own.error_squares),
                            warp_sum(own.signal_squares),
                            warp_max(own.max_error),
                            warp_sum((uint32_t)own.saturated),
                            warp_sum((uint32_t)own.underflowed),
                            warp_sum((uint32_t)own.nonfinite),
                            warp_sum(own.output_error_squares),
                            warp_sum(own.output_signal_squares)};
    if (threadIdx.x % FP8_WARP == 0)
        add_to_totals(totals, stats);
}

// A fast kernel's statistics. The signal is always summed, since it also reveals NaN, Inf and
// values too large for the short cuts.
struct Tally {
    float error_squares, signal_squares, max_error;
    uint32_t saturated, underflowed;
};

FP8_INLINE void tally_signal(Tally &tally, float original) {
    tally.signal_squares = fmaf(original, original, tally.signal_squares);
}

FP8_INLINE void tally_error(Tally &tally, float original, float stored) {
    const float error = original - stored;
    tally.error_squares = fmaf(error, error, tally.error_squares);
    tally.max_error = fmaxf(tally.max_error, fabsf(error));
}

FP8_INLINE void decline(Tally &tally) {
    tally.signal_squares = INFINITY;
}

// Halves of the warp take a sum each, which halves the shuffles. Lane 0 has the result.
FP8_INLINE Tally warp_tally(const Tally &own) {
    const bool upper = threadIdx.x & FP8_WARP / 2;
    float sum = upper ? own.signal_squares : own.error_squares;
    sum +=
        __shfl_xor_sync(WHOLE_WARP, upper ? own.error_squares : own.signal_squares, FP8_WARP / 2);
    for (int distance = FP8_WARP / 4; distance; distance /= 2)
        sum += __shfl_xor_sync(WHOLE_WARP, sum, distance);
    return {sum, __shfl_xor_sync(WHOLE_WARP, sum, FP8_WARP / 2),
            fp8_float(warp_max(fp8_bits(own.max_error))), warp_sum(own.saturated),
            warp_sum(own.underflowed)};
}

// Every thread of the block calls this.
FP8_INLINE void report(const Task &task, const Tally &own) {
    __shared__ Tally of_warps[FP8_MAX_THREADS / FP8_WARP];
    if (!(own.signal_squares <= FP8_LARGEST_FAST_SUM))
        task.totals->declined = 1;
    if (!task.op.measure)
        return;
    const Tally of_warp = warp_tally(own);
    if (threadIdx.x % FP8_WARP == 0)
        of_warps[threadIdx.x / FP8_WARP] = of_warp;
    __syncthreads();
    if (threadIdx.x >= FP8_WARP)
        return;
    const Tally all =
        warp_tally(threadIdx.x < blockDim.x / FP8_WARP ? of_warps[threadIdx.x] : Tally{});
    if (threadIdx.x == 0)
        add_to_totals(task.totals, {all.error_squares, all.signal_squares, all.max_error,
                                    all.saturated, all.underflowed, 0, 0, 0});
}
