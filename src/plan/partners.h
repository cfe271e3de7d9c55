// The part of deciding that looks at fused sets. Engines fail on a set whose layers differ in
// recipe, or misread it.
#pragma once

#include "plan/choices.h"
#include "plan/describe.h"

void fp8_leave_wide(Fp8Decision *decision, Fp8Reason reason);

// Gives a quantized weight the recipe that it has, if the target's layout can hold that beside the
// target's own. Else it becomes wide.
bool fp8_keep_codes(Fp8Decision *decision, Fp8Arena *arena, const Fp8Target *target,
                    Fp8Reason reason);

// A member that keeps its codes or stays wide makes its partners do the same.
bool fp8_align_partners(Fp8Choices *choices, Fp8Arena *arena, const Fp8Descriptions *layers);

// For dequantize, over one checkpoint's decisions: an excluded member keeps its partners quantized.
bool fp8_spare_partners(Fp8Choices *choices, Fp8Arena *arena, Fp8Decisions *own);
