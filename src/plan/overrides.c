#include "plan/overrides.h"

#include "base/checked.h"
#include "plan/recipes.h"

const Fp8Override *fp8_override_for(const Fp8Description *layer, const Fp8Target *target) {
    return layer->pattern   ? &layer->pattern->override
           : target->by_set ? target->by_set[layer->uniform_set]
                            : NULL;
}

const Fp8Override *fp8_override_of_experts(const Fp8Descriptions *layers) {
    for (size_t i = 0; i < layers->count; i++) {
        const Fp8Description *layer = &layers->items[i];
        if (layer->is_expert && layer->pattern && layer->pattern->override.scheme)
            return &layer->pattern->override;
    }
    return NULL;
}

Fp8Recipe fp8_complete_override(Fp8RecipeCache *cache, const Fp8Override *override,
                                const Fp8Target *target, const Fp8Request *request,
                                const Fp8Descriptions *layers) {
    for (size_t i = 0; !override->block.rows && i < cache->count; i++)
        if (cache->recipes[i].scheme == override->scheme)
            return cache->recipes[i];
    const Fp8Recipe wanted = fp8_recipe_overridden(request->recipe, override);
    const Fp8Recipe recipe = fp8_recipe_in(target->layout, &wanted, layers);
    if (!override->block.rows && cache->count < FP8_COUNT(cache->recipes))
        cache->recipes[cache->count++] = recipe;
    return recipe;
}

typedef struct {
    const Fp8Decision *joined; // the first that it covers only for a partner's sake
    const Fp8Decision *wide;   // the largest that it fails to quantize
    size_t joined_count;
    bool quantizes;
} Reach;

static void add_to_reach(Reach *reach, const Fp8Description *layer, const Fp8Decision *decision) {
    const Fp8Pattern *own = layer->own_pattern;
    if ((decision->recipe->scheme || decision->reason == FP8_REASON_KEPT) &&
        (!own || !fp8_overrides_equal(&own->override, &layer->pattern->override)) &&
        !reach->joined_count++)
        reach->joined = decision;
    reach->quantizes |= decision->recipe->scheme != NULL;
    if (decision->left_wide && (!reach->wide || fp8_weight_bytes(decision->weight) >
                                                    fp8_weight_bytes(reach->wide->weight)))
        reach->wide = decision;
}

bool fp8_note_overrides(Fp8Choices *choices, const Fp8Planning *planning,
                        const Fp8Descriptions *layers) {
    const Fp8Pattern *patterns = planning->request->patterns.items;
    const size_t count = planning->request->patterns.count;
    Reach *reaches = FP8_NEW(planning->arena, Reach, count);
    bool ok = reaches;
    for (size_t i = 0; ok && i < layers->count; i++)
        if (layers->items[i].pattern)
            add_to_reach(&reaches[layers->items[i].pattern - patterns], &layers->items[i],
                         &choices->decisions.items[i]);
    for (size_t i = 0; ok && i < count; i++) {
        const Reach *reach = &reaches[i];
        if (reach->joined)
            ok = fp8_findings_add(&choices->notes, planning->arena, FP8_NOTE, NULL,
                                  reach->joined->name,
                                  "--recipe '%s' covers it too (%zu such weights), since fused "
                                  "layers and a layer's experts need one recipe",
                                  patterns[i].glob, reach->joined_count);
        else if (patterns[i].override.scheme && reach->wide && !reach->quantizes)
            ok = fp8_findings_add(
                &choices->notes, planning->arena, FP8_NOTE, NULL, reach->wide->name,
                "--recipe '%s' quantizes nothing; this tensor stays wide because: %s%s",
                patterns[i].glob, fp8_reason_text(reach->wide),
                reach->wide->reason == FP8_REASON_LAYER_KIND ? ". --include overrides that" : "");
    }
    return ok;
}
