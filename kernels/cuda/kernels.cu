// The entry points: one for each row of the lists of kernels.
#include "kernels/cuda/fast.cuh"
#include "kernels/cuda/feedback.cuh"
#include "kernels/cuda/merge.cuh"
#include "kernels/cuda/recode.cuh"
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
    else if constexpr (Walk == FP8_WALK_RECODE)
        walk_recode(task);
    else
        walk_blocks<In, Out, Swiglu>(task);
}

template <int In, Fp8Known Known> FP8_INLINE Task assuming(Task task) {
    fp8_assume(&task.op, In, Known);
    if (Known == FP8_KNOWN_NVFP4 && In == 16)
        task.geometry.lanes = 1;
    return task;
}

constexpr int most_threads(Fp8Walk walk) {
    return walk == FP8_WALK_BLOCKS   ? FP8_MAX_THREADS
           : walk == FP8_WALK_RECODE ? FP8_RECODE_THREADS
                                     : FP8_THREADS;
}

// These kernels are bound by latency, and gain from more blocks to a processor. 0 sets no limit.
constexpr int blocks_at_once(Fp8Walk walk, int out_bits) {
    if (__CUDA_ARCH__ < 800) // a processor has room for only four
        return 0;
    return walk == FP8_WALK_GROUPS && out_bits == 4 ? 5
           : walk == FP8_WALK_RECODE                ? 7
           : walk == FP8_WALK_SCALES                ? (out_bits ? 3 : 2)
                                                    : 0;
}

#define DEFINE_ENTRY(name, kind, in, out, swiglu, known)                                        \
    extern "C" __global__ void __launch_bounds__(most_threads(kind), blocks_at_once(kind, out)) \
        name(const __grid_constant__ Fp8Launch launch) {                                        \
        walk<kind, in, out, swiglu>(assuming<in, known>(this_task(launch)));                    \
    }
#define DEFINE_KERNEL(kind, in, out, swiglu)                                               \
    DEFINE_ENTRY(FP8_KERNEL_NAME(kind, in, out, swiglu), FP8_WALK_##kind, in, out, swiglu, \
                 FP8_KNOWN_NOTHING)
#define DEFINE_KNOWN_KERNEL(kind, in, out, recipe)                                    \
    DEFINE_ENTRY(FP8_KERNEL_NAME(kind, in, out, recipe), FP8_WALK_##kind, in, out, 0, \
                 FP8_KNOWN_##recipe)

FP8_KERNEL_LIST(DEFINE_KERNEL)
FP8_KNOWN_KERNEL_LIST(DEFINE_KNOWN_KERNEL)
