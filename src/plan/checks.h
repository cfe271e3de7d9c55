// Plans that write nothing, and what their results mean.
#ifndef FP8_PLAN_CHECKS_H
#define FP8_PLAN_CHECKS_H

#include "plan/plan.h"

// One item for each weight, and no tasks.
bool fp8_plan_listing(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input, Fp8Request *request);

// Each `conclude` follows the run of its plan.
bool fp8_plan_verify(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input);
bool fp8_conclude_verify(Fp8Findings *findings, Fp8Arena *arena, const Fp8Plan *plan,
                         const Fp8Input *input);

bool fp8_plan_compare(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input inputs[2],
                      Fp8Request *request);
bool fp8_conclude_compare(Fp8Findings *findings, Fp8Arena *arena, Fp8Plan *plan);

#endif
