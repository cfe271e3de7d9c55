// What the second pass aims at, and what it comes to.
#pragma once

#include "arch/verdict.h"
#include "plan/decision.h"
#include "plan/request.h"

// What to decide for.
typedef struct {
    const Fp8Layout *layout; // NULL unless the request has a recipe
    Fp8Recipe recipe;
    Fp8ExpertForm experts; // FP8_NO_EXPERTS for each checkpoint's usual form
    Fp8Engines engines;    // whose needs count
    // What --target-size gives each uniform set that no --recipe names. Any may be NULL.
    const Fp8Override *const *by_set;
} Fp8Target;

typedef struct {
    Fp8Decisions decisions; // one for each description
    Fp8Target target;       // with its recipe completed as for the last weight
    Fp8Findings notes;
} Fp8Choices;
