// The part of deciding that gives some weights another recipe than --format's.
#pragma once

#include "plan/choices.h"
#include "plan/describe.h"

// These may be NULL.
const Fp8Override *fp8_override_for(const Fp8Description *layer, const Fp8Target *target);
const Fp8Override *
fp8_override_of_experts(const Fp8Descriptions *layers); // the first with a format

// Finding a format's default blocks takes a pass over the model. Empty when zeroed.
typedef struct {
    Fp8Recipe recipes[2 * FP8_MOST_OVERRIDES];
    size_t count;
} Fp8RecipeCache;

Fp8Recipe fp8_complete_override(Fp8RecipeCache *cache, const Fp8Override *override,
                                const Fp8Target *target, const Fp8Request *request,
                                const Fp8Descriptions *layers);

// Tells of each --recipe that reaches further than its pattern, or has no effect.
bool fp8_note_overrides(Fp8Choices *choices, const Fp8Planning *planning,
                        const Fp8Descriptions *layers);
