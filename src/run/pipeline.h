// Runs a plan on the engine's threads. Each takes a load, reads it, computes it and writes it, so
// these stages overlap from one thread to the next.
#ifndef FP8_RUN_PIPELINE_H
#define FP8_RUN_PIPELINE_H

#include "run/engine.h"
#include "run/stage.h"

typedef struct {
    Fp8Engine *engine;
    Fp8Cancel *cancel;
    Fp8Progress *progress; // may be NULL
    void *progress_context;
} Fp8Runner;

// Without a stage nothing is written, and only the errors are measured. The items have their
// figures afterwards.
bool fp8_pipeline_run(const Fp8Runner *runner, Fp8Arena *arena, Fp8Plan *plan, Fp8Stage *stage);

#endif
