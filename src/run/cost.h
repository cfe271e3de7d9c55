// Estimates whether a job repays a GPU's start. docs/performance.md has the method.
#ifndef FP8_RUN_COST_H
#define FP8_RUN_COST_H

#include "backend/cpu.h"
#include "plan/plan.h"

// Of computing on one thread, without reading and writing.
double fp8_cost_cpu_seconds(const Fp8Task *task);

typedef struct {
    const Fp8Cpu *cpu;
    unsigned threads;
    double seconds_per_element; // 0 until a trial was needed
} Fp8Cores;

bool fp8_cost_repays_gpu(Fp8Cores *cores, double cpu_seconds);

// Busy cores delay a GPU's start, which costs more than they get done of work that suits them ill.
bool fp8_cost_repays_waiting(double cpu_seconds, uint64_t bytes);

#endif
