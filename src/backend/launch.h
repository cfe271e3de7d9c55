// Which GPU kernels run an operation, and on what grid.
#pragma once

#include "kernels/cuda/launch.h"

#define FP8_KERNEL_ENUM(walk, in, out, swiglu) FP8_KERNEL_##walk##_##in##_##out##_##swiglu,
enum { FP8_KERNEL_LIST(FP8_KERNEL_ENUM) FP8_KNOWN_KERNEL_LIST(FP8_KERNEL_ENUM) FP8_KERNEL_COUNT };
#undef FP8_KERNEL_ENUM

typedef struct {
    const char *name;
    Fp8Walk walk;
    uint32_t in_bits, out_bits;
    uint32_t swiglu;
    Fp8Known known;
} Fp8Kernel;

extern const Fp8Kernel fp8_kernels[FP8_KERNEL_COUNT];

typedef struct {
    uint32_t kernel; // in fp8_kernels
    uint32_t blocks, threads;
    Fp8Geometry geometry;
} Fp8Step;

typedef struct {
    uint32_t count; // 0 for an empty region
    Fp8Step steps[2];
} Fp8Steps;

// Fast kernels where they fit and `may_be_fast`, else generic ones.
void fp8_launch_plan(Fp8Steps *steps, const Fp8Op *op, bool may_be_fast);

bool fp8_launch_is_fast(const Fp8Steps *steps);
