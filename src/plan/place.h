// The last pass: a file and an offset for each tensor, and the headers and documents around them.
#pragma once

#include "plan/plan.h"

// Fills in the plan's outputs, and the file and offset of each of its products' tensors.
bool fp8_place(Fp8Plan *plan, const Fp8Planning *planning);
