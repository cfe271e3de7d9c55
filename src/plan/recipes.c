#include "plan/recipes.h"

#include "plan/repack.h"

const Fp8Layout *fp8_layout_for(const Fp8Request *request) {
    const Fp8Recipe *recipe = &request->recipe;
    if (!recipe->scheme || recipe->layout)
        return recipe->scheme ? fp8_layout_named(recipe->layout) : NULL;
    // Scripts rely on plain MXFP6 being native.
    const bool is_plain_mxfp6 = recipe->scheme->element == FP8_E2M3 && !request->engines &&
                                !request->overrides.count && !request->target_bytes;
    return fp8_layout_holds_mix(&fp8_compressed_tensors, request, recipe) && !is_plain_mxfp6 &&
                   request->container != &fp8_npz
               ? &fp8_compressed_tensors
               : &fp8_native;
}

// The largest that divides every row, or else the most of them.
static Fp8Block int4_group_for(const Fp8Descriptions *descriptions) {
    uint64_t best = FP8_LARGEST_INT4_GROUP;
    size_t most = 0;
    for (uint64_t group = best; group >= FP8_SMALLEST_INT4_GROUP; group /= 2) {
        size_t fitting = 0;
        for (size_t i = 0; i < descriptions->count; i++) {
            const Fp8Description *layer = &descriptions->items[i];
            const Fp8Weight *weight = layer->weight;
            const Fp8Shape shape = layer->stack->projections
                                       ? fp8_stack_slice_shape(weight, layer->stack)
                                       : *weight->shape;
            fitting += (layer->kind == FP8_LAYER_LINEAR || layer->is_expert ||
                        weight->codes.tensor->file->lone) &&
                       fp8_shape_cols(&shape) % group == 0;
        }
        if (fitting > most) {
            most = fitting;
            best = group;
        }
    }
    return (Fp8Block){1, best};
}

// An input's own blocks are the default where its codes can then be kept.
Fp8Recipe fp8_recipe_in(const Fp8Layout *layout, const Fp8Recipe *wanted,
                        const Fp8Descriptions *descriptions) {
    Fp8Recipe recipe = *wanted;
    recipe.layout = layout ? layout->name : NULL;
    if (!layout || recipe.block.rows)
        return recipe;
    for (size_t i = 0; i < descriptions->count; i++) {
        const Fp8Weight *weight = descriptions->items[i].weight;
        recipe.block = weight->stated_block;
        if (fp8_can_keep_codes(weight, &recipe) && weight->scales.format != FP8_E8M0 &&
            fp8_layout_holds(layout, &recipe))
            return recipe;
    }
    recipe.block = recipe.scheme->element == FP8_INT4   ? int4_group_for(descriptions)
                   : recipe.scheme->element == FP8_INT8 ? FP8_PER_ROW
                                                        : layout->usual_block;
    // Engines take static activations for experts only with a scale per tensor.
    for (size_t i = 0; recipe.has_input_scale && i < descriptions->count; i++)
        if (descriptions->items[i].is_expert)
            recipe.block = FP8_PER_TENSOR;
    return recipe;
}

Fp8Recipe fp8_recipe_of(const Fp8Weight *weight) {
    if (!fp8_weight_needs_scales(weight) || weight->obscured)
        return (Fp8Recipe){0};
    const Fp8Scheme *fixed =
        fp8_scheme_fixing(weight->codes.format, weight->stated_block, weight->scales.format);
    // Scales that were stored so lose nothing more on loading, for all that can be told.
    return (Fp8Recipe){.scheme = fixed ? fixed : fp8_scheme_named(fp8_weight_dtype(weight)->name),
                       .block = weight->stated_block,
                       .scale_format = weight->original->format};
}

static bool is_to_quantize(const Fp8Decision *decision) {
    return decision->action == FP8_QUANTIZED || decision->action == FP8_REQUANTIZED ||
           (decision->formula && fp8_shape_elements(decision->shape));
}

typedef struct {
    const Fp8Description *first; // of those that are to be quantized
    bool global_scales_differ;
    bool is_adapted;
    const Fp8Decision *leader;
} FusedSet;

// Completes `recipe` for this decision.
static void assign(Fp8Recipe *recipe, Fp8Decision *decision, FusedSet *set,
                   const Fp8Layout *layout) {
    const Fp8Shape shape = fp8_decision_slice_shape(decision);
    const Fp8Dtype *like = decision->dtype;
    // Engines apply one global scale to layers that they fuse.
    const bool shares_scale =
        layout->fuses_layers && (recipe->scheme->has_global || recipe->block.rows == FP8_ALL);
    if (!(layout->for_engines && set->global_scales_differ) && !(shares_scale && set->is_adapted) &&
        fp8_can_repack(decision->weight, &shape, recipe)) {
        decision->action = FP8_REPACKED;
        like = decision->weight->scales.tensor->dtype;
    } else if (shares_scale) {
        decision->scale_leader = set->leader = set->leader ? set->leader : decision;
        like = set->leader->dtype;
    }
    recipe->scale_format_is_default = !recipe->scale_format;
    if (!recipe->scale_format)
        recipe->scale_format =
            layout->scales_like_weight && like->bits == 16 ? like->format : FP8_F32;
}

bool fp8_assign_recipes(Fp8Decisions *decisions, Fp8Arena *arena,
                        const Fp8Descriptions *descriptions, const Fp8Layout *layout,
                        Fp8Recipe *recipe) {
    Fp8Arena scratch = fp8_arena_scratch(arena);
    FusedSet *sets = FP8_NEW(&scratch, FusedSet, decisions->count);
    for (size_t i = 0; sets && i < decisions->count; i++) {
        const Fp8Description *layer = &descriptions->items[i];
        FusedSet *set = &sets[layer->fused_set];
        if (!is_to_quantize(&decisions->items[i]))
            continue;
        set->first = set->first ? set->first : layer;
        set->is_adapted |= layer->weight->delta != NULL;
        set->global_scales_differ |= set->first->global_scale_bits != layer->global_scale_bits;
    }
    const Fp8Recipe given = *recipe;
    bool ok = sets;
    for (size_t i = 0; ok && i < decisions->count; i++) {
        Fp8Decision *decision = &decisions->items[i];
        if (!is_to_quantize(decision))
            continue;
        Fp8Recipe own = decision->recipe->scheme ? *decision->recipe : given;
        assign(&own, decision, &sets[descriptions->items[i].fused_set], layout);
        if (fp8_recipes_alike(recipe, &own))
            *recipe = own;
        ok = (decision->recipe = fp8_recipe_keep(arena, &own));
    }
    fp8_arena_free(&scratch);
    return ok;
}

Fp8Recipe fp8_recipe_with_format(Fp8Recipe recipe, const char *format) {
    recipe.scheme = fp8_scheme_named(format);
    recipe.block = recipe.scheme->group ? (Fp8Block){1, recipe.scheme->group} : (Fp8Block){0, 0};
    recipe.scale_format = recipe.scheme->scale_format;
    recipe.power_of_two = false;
    recipe.layout = NULL;
    return recipe;
}
