// Estimates whether a job repays a GPU's start. docs/performance.md has the method.
#ifndef FP8_RUN_COST_H
#define FP8_RUN_COST_H

#include "backend/cpu.h"
#include "plan/plan.h"

// Of computing on one thread, without reading and writing.
double fp8_cost_cpu_seconds(const Fp8Task *task);

bool fp8_cost_repays_gpu(double cpu_seconds, unsigned threads, const Fp8Cpu *cpu);

// Busy cores delay a GPU's start, which costs more than they get done of work that suits them ill.
bool fp8_cost_repays_waiting(double cpu_seconds, uint64_t bytes);

#endif
