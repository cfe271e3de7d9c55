// What running a plan has found, kept apart from the plan. All zero before the run.
#pragma once

#include "plan/plan.h"

typedef struct {
    Fp8Stats stats;
    uint64_t flagged; // values that a scan found not positive, or bytes that differ
    uint64_t elements;
    uint32_t amax_bits;
    bool skipped; // its output is another part's
} Fp8TaskResult;

typedef enum {
    FP8_OUTPUT_TO_DO,
    FP8_OUTPUT_SKIPPED, // left to another part
    FP8_OUTPUT_RESUMED, // finished by an earlier run
} Fp8OutputState;

typedef struct {
    Fp8TaskResult *tasks; // by the task's index
    Fp8ExactStats *exact; // likewise; whoever has tasks sum exactly provides it
    Fp8OutputState *outputs;
} Fp8Results;

bool fp8_results_start(Fp8Results *results, Fp8Arena *arena, const Fp8Plan *plan);

// The sum over the tasks of the plan's decision number `index`.
Fp8TaskResult fp8_results_of(const Fp8Results *results, const Fp8Plan *plan, size_t index);

// Adds to the plan's notes, of each kind of trouble with values, the first weight that has it.
bool fp8_results_note_values(Fp8Plan *plan, Fp8Arena *arena, const Fp8Results *results);
