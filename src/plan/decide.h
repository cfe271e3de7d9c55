// The second pass: a recipe for each weight, or the reason why it stays as it is.
#pragma once

#include "plan/decision.h"
#include "plan/describe.h"

typedef struct {
    Fp8Decisions decisions;  // one for each description
    const Fp8Layout *layout; // NULL unless the request has a recipe
    Fp8Recipe recipe;        // the request's, completed as for the last weight
    Fp8Findings notes;
} Fp8Choices;

bool fp8_decide(Fp8Choices *choices, const Fp8Planning *planning, const Fp8Descriptions *layers);
