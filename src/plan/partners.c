#include "plan/partners.h"

#include "arch/fusion.h"
#include "plan/recipes.h"
#include "plan/repack.h"

void fp8_leave_wide(Fp8Decision *decision, Fp8Reason reason) {
    decision->action = decision->weight->layout ? FP8_DEQUANTIZED : FP8_COPIED;
    decision->reason = reason;
    decision->recipe = &fp8_no_recipe;
    decision->left_wide = true;
}

bool fp8_keep_codes(Fp8Decision *decision, Fp8Arena *arena, const Fp8Target *target,
                    Fp8Reason reason) {
    const Fp8Layout *layout = target->layout;
    const Fp8Weight *weight = decision->weight;
    const Fp8Shape shape = fp8_decision_slice_shape(decision);
    Fp8Recipe recipe = fp8_recipe_of(weight);
    fp8_leave_wide(decision, reason);
    // Only ComfyUI's files say which layers have scales. Elsewhere a plain cast would pass for a
    // weight that has lost its scale.
    if (!weight->scales.tensor && layout->marker)
        decision->action = FP8_COPIED;
    if (!recipe.scheme)
        return true;
    recipe.layout = layout->name;
    recipe.scale_format = weight->scales.format;
    if (!recipe.scheme->group &&
        (recipe.scale_format == FP8_E8M0 || !fp8_layout_holds(layout, &recipe)))
        recipe.scale_format = FP8_F32;
    // MLA's down-projections are wide only by default, and DeepSeek publishes them quantized.
    const bool is_loadable = !layout->for_engines || decision->kind == FP8_LAYER_LINEAR ||
                             (decision->kind == FP8_LAYER_MLA_DOWN && reason == FP8_REASON_KEPT) ||
                             fp8_equal(weight->layout, layout->name);
    if (is_loadable && (layout->mixes_recipes || fp8_recipes_alike(&recipe, &target->recipe)) &&
        (!layout->only_stacks || decision->stack->projections) &&
        fp8_layout_holds(layout, &recipe) && fp8_layout_fits_shape(layout, &recipe, &shape) &&
        fp8_can_repack(weight, &shape, &recipe)) {
        decision->action = FP8_REPACKED;
        decision->recipe = fp8_recipe_keep(arena, &recipe);
        decision->left_wide = false;
    }
    return decision->recipe;
}

static bool is_rounded(const Fp8Decision *decision) {
    return decision->action == FP8_QUANTIZED || decision->action == FP8_REQUANTIZED;
}

static bool note_mixture(Fp8Choices *choices, Fp8Arena *arena, const Fp8Decision *decision,
                         const Fp8Decision *partner) {
    return !choices->target.layout->for_engines ||
           fp8_findings_add(&choices->notes, arena, FP8_NOTE, NULL, decision->name,
                            "its fused partner %s %s, and vLLM refuses such a mixture; --include "
                            "both, or neither",
                            partner->name, partner->left_wide ? "stays wide" : "keeps its codes");
}

static bool keep_partners(Fp8Choices *choices, Fp8Arena *arena, const Fp8Descriptions *layers) {
    Fp8Decision *decisions = choices->decisions.items;
    const Fp8Decision **kept = FP8_NEW(arena, const Fp8Decision *, layers->count);
    for (size_t i = layers->count; kept && i-- > 0;)
        if (decisions[i].action == FP8_REPACKED)
            kept[layers->items[i].uniform_set] = &decisions[i];
    for (size_t i = 0; kept && i < layers->count; i++) {
        const Fp8Decision *partner = kept[layers->items[i].uniform_set];
        if (!partner || !is_rounded(&decisions[i]))
            continue;
        if (decisions[i].by_user
                ? !note_mixture(choices, arena, &decisions[i], partner)
                : !fp8_keep_codes(&decisions[i], arena, &choices->target, FP8_REASON_KEPT_PARTNER))
            return false;
    }
    // Engines apply one global scale to the layers that they fuse.
    for (size_t i = 0; kept && choices->target.layout->fuses_layers && i < layers->count; i++)
        if (decisions[i].action == FP8_REPACKED &&
            layers->items[i].global_scale_bits !=
                layers->items[layers->items[i].fused_set].global_scale_bits)
            fp8_leave_wide(&decisions[i], decisions[i].reason);
    return kept;
}

static bool widen_partners(Fp8Choices *choices, Fp8Arena *arena, const Fp8Descriptions *layers) {
    Fp8Decision *decisions = choices->decisions.items;
    const Fp8Decision **wide = FP8_NEW(arena, const Fp8Decision *, layers->count);
    for (size_t i = layers->count; wide && i-- > 0;)
        if (decisions[i].left_wide && fp8_layer_role(decisions[i].kind) != FP8_ROLE_NOT_LINEAR)
            wide[layers->items[i].uniform_set] = &decisions[i];
    for (size_t i = 0; wide && i < layers->count; i++) {
        Fp8Decision *decision = &decisions[i];
        const Fp8Decision *partner = wide[layers->items[i].uniform_set];
        if (partner && decision->action == FP8_REPACKED && partner->weight->scales.tensor)
            fp8_leave_wide(decision, decision->reason);
        else if (!partner || !is_rounded(decision))
            continue;
        else if (!decision->by_user || partner->reason == FP8_REASON_OVER_LIMIT)
            fp8_leave_wide(decision, FP8_REASON_WIDE_PARTNER);
        else if (!note_mixture(choices, arena, decision, partner))
            return false;
    }
    return wide;
}

static bool note_lost_codes(Fp8Choices *choices, Fp8Arena *arena) {
    const Fp8Decision *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < choices->decisions.count; i++) {
        const Fp8Decision *decision = &choices->decisions.items[i];
        if (decision->action == FP8_DEQUANTIZED && !decision->weight->delta &&
            (decision->reason == FP8_REASON_EXCLUDED || decision->reason == FP8_REASON_KEPT) &&
            !count++)
            first = decision;
    }
    if (!first)
        return true;
    const bool may_be_native =
        !first->weight->codes.packing && choices->target.layout != &fp8_native;
    return fp8_findings_add(&choices->notes, arena, FP8_NOTE, NULL, first->name,
                            "the layout %s cannot hold its codes beside %s, so %s writes it "
                            "wide (%zu such weights)%s",
                            choices->target.layout->name,
                            fp8_recipe_label(&choices->target.recipe).text,
                            first->reason == FP8_REASON_KEPT ? "--recipe" : "--exclude", count,
                            may_be_native ? "; try --layout native" : "");
}

bool fp8_align_partners(Fp8Choices *choices, Fp8Arena *arena, const Fp8Descriptions *layers) {
    return keep_partners(choices, arena, layers) && widen_partners(choices, arena, layers) &&
           note_lost_codes(choices, arena);
}

static bool is_fusable(const Fp8Decision *decision) {
    return decision->weight->scales.tensor && fp8_may_be_fused(decision->weight);
}

bool fp8_spare_partners(Fp8Choices *choices, Fp8Arena *arena, Fp8Decisions *own) {
    Fp8Strings sets = {0};
    Fp8Names excluded = {0};
    bool ok = fp8_fused_sets_start(&sets, arena);
    for (size_t i = 0; ok && i < own->count; i++)
        ok = own->items[i].reason != FP8_REASON_EXCLUDED || !is_fusable(&own->items[i]) ||
             fp8_fusion_join(&excluded, arena, fp8_uniform_key(&sets, own->items[i].name),
                             &own->items[i]);
    bool told[2] = {false, false};
    for (size_t i = 0; ok && excluded.count && i < own->count; i++) {
        Fp8Decision *decision = &own->items[i];
        if (decision->action != FP8_DEQUANTIZED || !is_fusable(decision))
            continue;
        const Fp8FusionKey key = fp8_uniform_key(&sets, decision->name);
        const Fp8Decision *partner =
            key.label ? fp8_names_get_joined(&excluded, key.name, key.prefix_length, key.label)
                      : NULL;
        if (!partner)
            continue;
        const bool by_user = decision->by_user;
        if (!by_user) {
            if (!fp8_decision_start(decision, arena, decision->weight, decision->checkpoint))
                return false;
            decision->reason = FP8_REASON_KEPT_PARTNER;
        }
        ok =
            told[by_user] ||
            fp8_findings_add(&choices->notes, arena, FP8_NOTE, NULL, decision->name,
                             "its fused partner %s stays quantized, %s", partner->name,
                             by_user ? "and vLLM refuses such a mixture; --exclude both, or neither"
                                     : "so it does too, since engines need both alike; --include "
                                       "overrides that");
        told[by_user] = true;
    }
    return ok;
}
