// Estimates whether a job repays a GPU's start.
#pragma once

#include "plan/task.h"

// Of computing on one thread, without reading and writing.
double fp8_cost_cpu_seconds(const Fp8Task *task);

bool fp8_cost_repays_gpu(double cpu_seconds, unsigned threads);

// Busy cores delay a GPU's start, which costs more than they get done of work that suits them ill.
bool fp8_cost_repays_waiting(double cpu_seconds, uint64_t bytes);
