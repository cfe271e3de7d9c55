// Plans that write nothing, and what their results mean.
#pragma once

#include "plan/results.h"

// A decision for each weight, and no tasks.
bool fp8_plan_listing(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                      const Fp8Request *request);

// Each `conclude` follows the run of its plan.
bool fp8_plan_verify(Fp8Plan *plan, const Fp8Planning *planning);

// Reads each g_idx, and zeros that are said to be symmetric. It comes before the plan's tasks,
// which take a stream to its end.
bool fp8_verify_packings(Fp8Findings *findings, Fp8Arena *arena, const Fp8Plan *plan);

bool fp8_conclude_verify(Fp8Findings *findings, const Fp8Planning *planning, const Fp8Plan *plan,
                         const Fp8Results *results);

// The conclusion amends the decisions on tensors whose bytes differ.
bool fp8_plan_compare(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input inputs[2],
                      const Fp8Request *request);
bool fp8_conclude_compare(Fp8Findings *findings, Fp8Arena *arena, Fp8Plan *plan,
                          const Fp8Results *results);

// Gives such a plan its one output, with all of its tasks.
bool fp8_plan_gather_tasks(Fp8Plan *plan, Fp8Arena *arena);
