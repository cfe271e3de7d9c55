// The part of deciding that fills in the layout, the blocks and the types of scales.
#pragma once

#include "plan/decision.h"
#include "plan/describe.h"

const Fp8Layout *fp8_layout_for(const Fp8Request *request); // NULL if it has no recipe

// With the layout and the blocks filled in, unless `layout` is NULL.
Fp8Recipe fp8_recipe_in(const Fp8Layout *layout, const Fp8Recipe *wanted,
                        const Fp8Descriptions *descriptions);

// What a weight is quantized with. It has no scheme if the weight has no scales.
Fp8Recipe fp8_recipe_of(const Fp8Weight *weight);

// Gives each weight that is to be quantized a complete recipe, and finds which can keep their codes
// and which share a scale. The type of scales can vary by weight; `recipe`, which is for those that
// have none yet, gets that of the last one like it.
bool fp8_assign_recipes(Fp8Decisions *decisions, Fp8Arena *arena,
                        const Fp8Descriptions *descriptions, const Fp8Layout *layout,
                        Fp8Recipe *recipe);

// The same rounding and search in another format, with its scales and layout left open.
Fp8Recipe fp8_recipe_with_format(Fp8Recipe recipe, const char *format);
