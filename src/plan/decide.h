// The second pass: a recipe for each weight, or the reason why it stays as it is.
#pragma once

#include "plan/choices.h"
#include "plan/describe.h"

bool fp8_decide(Fp8Choices *choices, const Fp8Planning *planning, const Fp8Descriptions *layers,
                const Fp8Target *target);
