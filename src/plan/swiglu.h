// Decides where SwiGLU's gate and up lie, the shape of its result, and its formula.
#pragma once

#include "plan/decision.h"
#include "plan/request.h"

bool fp8_swiglu_decide(Fp8Decision *decision, Fp8Arena *arena, const Fp8Request *request,
                       bool excluded);

// Follows that for all of a checkpoint's weights, and applies --gate and --up.
bool fp8_swiglu_pair(Fp8Decisions *decisions, Fp8Arena *arena, const Fp8Request *request);
