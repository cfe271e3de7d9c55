// The third pass: the output's tensors, and the tasks that fill them.
#pragma once

#include "plan/decide.h"
#include "plan/product.h"

// A product for each decision, and then one for each of the model's extra files.
bool fp8_emit(Fp8Products *products, const Fp8Planning *planning, const Fp8Choices *choices);
