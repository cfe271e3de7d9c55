// The entry points: one for each row of FP8_KERNEL_LIST.
#include "kernels/cuda/fast.cuh"
#include "kernels/cuda/feedback.cuh"
#include "kernels/cuda/merge.cuh"
#include "kernels/cuda/search.cuh"

template <Fp8Walk Walk, int In, int Out, int Swiglu> FP8_INLINE void walk(const Task &task) {
    if constexpr (Walk == FP8_WALK_SCALES)
        walk_scales(task);
    else if constexpr (Walk == FP8_WALK_SEARCH)
        walk_search(task);
    else if constexpr (Walk == FP8_WALK_UNITS)
        walk_units(task);
    else if constexpr (Walk == FP8_WALK_FEEDBACK)
        walk_feedback(task);
    else if constexpr (Walk == FP8_WALK_MERGE)
        walk_merge(task);
    else if constexpr (Walk == FP8_WALK_FRAGMENTS)
        walk_fragments<In, Out, Swiglu>(task);
    else if constexpr (Walk == FP8_WALK_GROUPS)
        walk_groups<In, Out, Swiglu>(task);
    else
        walk_blocks<In, Out, Swiglu>(task);
}

// Groups of 4 bits are bound by latency, and gain from five blocks to a processor.
#define DEFINE_KERNEL(kind, in, out, swiglu)                                               \
    extern "C" __global__ void __launch_bounds__(                                          \
        FP8_WALK_##kind == FP8_WALK_BLOCKS ? FP8_MAX_THREADS : FP8_THREADS,                \
        FP8_WALK_##kind == FP8_WALK_GROUPS && (out) == 4 ? 5 : 0)                          \
        FP8_KERNEL_NAME(kind, in, out, swiglu)(const __grid_constant__ Fp8Launch launch) { \
        walk<FP8_WALK_##kind, in, out, swiglu>(this_task(launch));                         \
    }

FP8_KERNEL_LIST(DEFINE_KERNEL)
