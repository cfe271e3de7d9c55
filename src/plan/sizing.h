// --target-size: a recipe for each uniform set, so that the weight files fit and the estimated
// damage is least. It reads no weights, so every device and every part comes to the same choice.
#pragma once

#include "plan/plan.h"

// Fills in the target's `by_set`. Fails if nothing fits.
bool fp8_fit_target(Fp8Target *target, const Fp8Planning *planning, const Fp8Descriptions *layers);
