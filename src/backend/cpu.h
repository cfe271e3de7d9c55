// Picks the CPU kernels: the widest that this processor runs, or those that $FP8CONV_CPU names.
#pragma once

#include "base/error.h"
#include "kernels/cpu/cpu.h"

typedef struct {
    const char *name;
    Fp8CpuKernel *run;
} Fp8Cpu;

// A name that is unknown, that this processor cannot run, or that was not built, is misuse.
bool fp8_cpu_choose(Fp8Cpu *cpu, Fp8Error *error);

// The same without the environment. NULL names the fastest.
bool fp8_cpu_named(Fp8Cpu *cpu, const char *name, Fp8Error *error);
