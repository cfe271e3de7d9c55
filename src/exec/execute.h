// Runs a plan on the pool's threads. Each takes a work unit, reads it, computes it and writes it,
// so these stages overlap from one thread to the next.
#pragma once

#include "exec/pool.h"
#include "io/sink.h"
#include "plan/results.h"

typedef struct {
    Fp8Pool *pool;
    Fp8Cancel *cancel;
    Fp8Progress *progress; // may be NULL
    void *progress_context;
} Fp8Runner;

// Makes the outputs that the results have as yet to do. Without sinks nothing is written, and only
// the errors are measured.
bool fp8_execute(Fp8Results *results, const Fp8Runner *runner, Fp8Arena *arena, const Fp8Plan *plan,
                 Fp8SinkSet *sinks);
