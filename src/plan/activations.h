// Calibrated scales for the layers' inputs and for the key-value cache.
#pragma once

#include "plan/choices.h"
#include "plan/describe.h"
#include "plan/product.h"

// Completes the second pass: gives each decision its scales, or fails if one cannot be known.
bool fp8_decide_activation_scales(Fp8Choices *choices, const Fp8Planning *planning,
                                  const Fp8Descriptions *layers);

// Adds them to the decision's product, after its weights.
bool fp8_emit_activation_scales(const Fp8Emitter *emitter, const Fp8Decision *decision);
