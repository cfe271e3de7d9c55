// The part of deciding that gives some weights another recipe than --format's.
#pragma once

#include "plan/choices.h"
#include "plan/describe.h"

static inline bool fp8_overrides_equal(const Fp8Override *a, const Fp8Override *b) {
    return a->scheme == b->scheme && fp8_block_equal(a->block, b->block);
}

// With the same rounding, search and layout, and the same type of scales if both have wide ones.
Fp8Recipe fp8_recipe_overridden(Fp8Recipe recipe, const Fp8Override *override);

// Whether it holds this recipe beside all that the request mixes with it.
bool fp8_layout_holds_mix(const Fp8Layout *layout, const Fp8Request *request,
                          const Fp8Recipe *recipe);

// Gives each uniform set the last --recipe that matches any of its members.
bool fp8_share_patterns(Fp8Descriptions *layers, Fp8Arena *arena);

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
