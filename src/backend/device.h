// An open GPU, as its slots see it.
#pragma once

#include <stdatomic.h>

#include "backend/driver.h"
#include "backend/gpu.h"
#include "backend/launch.h"

// The compiled kernels; the first word is 0 if there are none.
extern const unsigned long long fp8_gpu_image[];

// Constant once open, but for the atomics.
struct Fp8Gpu {
    Fp8Driver driver;
    int device;
    Fp8Handle context, module;
    bool hardware_fp8; // where the GPU has it
    char name[256];
    _Atomic(Fp8Handle) functions[FP8_KERNEL_COUNT]; // loaded when first used
    _Atomic uint64_t held_bytes, peak_bytes;
};

// The GPU's context must be the thread's.
int fp8_gpu_function(Fp8Handle *function, Fp8Gpu *gpu, uint32_t kernel);

void fp8_gpu_count_bytes(Fp8Gpu *gpu, int64_t change);
