#include "plan/describe.h"

#include "arch/fusion.h"
#include "plan/patterns.h"

// save_model notes the tensor that stands for others as a metadata value.
static bool find_tied(Fp8Names *tied, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        const Fp8Pairs *metadata = &checkpoint->files.items[i]->metadata;
        for (size_t k = 0; k < metadata->count; k++)
            if (fp8_ends_with(metadata->items[k].key, "weight") &&
                !fp8_names_put(tied, arena, metadata->items[k].value, metadata))
                return false;
    }
    return true;
}

// The rules on names are slow, and a model can have tens of thousands of experts.
static bool is_like_expert(const Fp8Weight *a, const Fp8Weight *b) {
    const char *plain = "*.experts.*_proj.weight *.w1.weight *.w2.weight *.w3.weight";
    return a->shape->rank == b->shape->rank && a->codes.tensor->file == b->codes.tensor->file &&
           fp8_experts_length(a->name) && fp8_matches_any(a->name, plain) &&
           fp8_matches_any(b->name, plain);
}

static bool find_stack(Fp8Description *layer, Fp8Arena *arena, const Fp8Contents *contents) {
    const Fp8Stack stack = fp8_stack_of(contents, layer->weight);
    if (!stack.projections)
        return true;
    Fp8Stack *copy = FP8_NEW(arena, Fp8Stack, 1);
    if (copy)
        *copy = stack;
    return (layer->stack = copy);
}

// Returns whether the layer is one that could be quantized.
static bool classify(Fp8Description *layer, Fp8Architecture *architecture,
                     const Fp8Description *previous) {
    const Fp8Weight *weight = layer->weight;
    const size_t experts = fp8_experts_length(weight->name);
    const bool is_like_previous = previous && is_like_expert(weight, previous->weight) &&
                                  strncmp(weight->name, previous->weight->name, experts + 1) == 0;
    layer->kind =
        is_like_previous ? previous->kind : fp8_layer_kind(architecture->contents, weight);
    const bool is_stack = fp8_layer_is_stack(layer->kind);
    layer->is_expert = is_stack || (experts && layer->kind == FP8_LAYER_LINEAR);
    if (layer->is_expert && architecture->usual_experts != FP8_EXPERTS_SPLIT)
        architecture->usual_experts =
            !is_stack || layer->stack->is_split_by_default ? FP8_EXPERTS_SPLIT : FP8_EXPERTS_WIDE;
    return layer->kind == FP8_LAYER_LINEAR || layer->kind == FP8_LAYER_KEPT_IN_F32 ||
           (is_stack && layer->stack->projections);
}

static bool describe_layers(Fp8Description *layers, Fp8Architecture *architecture,
                            Fp8Arena *arena) {
    const Fp8Contents *contents = architecture->contents;
    Fp8Names tied = {0};
    if (!find_tied(&tied, arena, contents->checkpoint))
        return false;
    for (Fp8Description *layer = layers; layer < layers + contents->weights.count; layer++) {
        if (!find_stack(layer, arena, contents))
            return false;
        const bool is_linear = classify(layer, architecture, layer == layers ? NULL : layer - 1);
        layer->tied = layer->weight->codes.tensor->tie || fp8_names_get(&tied, layer->weight->name);
        if (layer->weight->shape->rank < 2)
            continue;
        Fp8LayerType *type = fp8_architecture_add(architecture, arena, layer->weight->name);
        if (!type)
            return false;
        type->is_linear |= is_linear && !layer->tied && layer->weight->codes.format;
        layer->type = type;
    }
    return true;
}

static bool find_sets(const Fp8Descriptions *all, size_t first, const Fp8Architecture *architecture,
                      const Fp8Request *request, Fp8Arena *scratch) {
    const Fp8Recipe *recipe = &request->recipe;
    const bool for_engines =
        !recipe->scheme ||
        (recipe->layout ? fp8_layout_named(recipe->layout)->for_engines
                        : fp8_layout_holds_mix(&fp8_compressed_tensors, request, recipe));
    const bool compares_scales =
        recipe->scheme &&
        (recipe->scheme->has_global || request->patterns.count || request->target_bytes);
    // What is only stored does not change with what engines fuse.
    Fp8Strings usual = {0};
    const Fp8Strings *fused_sets = for_engines ? &architecture->fused_sets : &usual;
    Fp8Names sets = {0};
    if (!fp8_fused_sets_start(&usual, scratch))
        return false;
    for (Fp8Description *layer = all->items + first; layer < all->items + all->count; layer++) {
        const Fp8Weight *weight = layer->weight;
        const Fp8Selection selection = fp8_patterns_select(request, weight);
        const Fp8Tensor *global = compares_scales && !selection.dropped ? weight->global : NULL;
        const Fp8FusionKey key = fp8_fusion_key(fused_sets, weight->name);
        const Fp8Description *fused = fp8_fusion_join(&sets, scratch, key, layer);
        const Fp8Description *uniform =
            fp8_fusion_join(&sets, scratch, fp8_uniform_key(fused_sets, weight->name), layer);
        if (!fused || !uniform ||
            (global && !fp8_tensor_read_small(&layer->global_scale_bits, global, scratch->error)))
            return false;
        layer->own_pattern = selection.dropped ? NULL : selection.recipe;
        layer->is_fused = key.label || layer->stack->projections > 1;
        layer->fused_set = (size_t)(fused - all->items);
        layer->uniform_set = (size_t)(uniform - all->items);
    }
    return true;
}

// A layer's experts are one set with their biases and input scales, which have no say in it.
static bool is_member(const Fp8Description *layer) {
    return layer->type && !layer->weight->companion && layer->kind != FP8_LAYER_BIAS;
}

// Each uniform set gets the last --recipe that matches any of its members.
static bool share_patterns(Fp8Descriptions *layers, Fp8Arena *arena) {
    const Fp8Pattern **by_set = FP8_NEW(arena, const Fp8Pattern *, layers->count);
    Fp8Description *const end = layers->items + layers->count;
    for (const Fp8Description *layer = layers->items; by_set && layer < end; layer++) {
        const Fp8Pattern **last = &by_set[layer->uniform_set];
        if (layer->own_pattern && is_member(layer) && (!*last || layer->own_pattern > *last))
            *last = layer->own_pattern;
    }
    for (Fp8Description *layer = layers->items; by_set && layer < end; layer++)
        layer->pattern = is_member(layer) ? by_set[layer->uniform_set] : layer->own_pattern;
    return by_set;
}

bool fp8_describe(Fp8Descriptions *descriptions, const Fp8Planning *planning) {
    Fp8Arena *arena = planning->arena;
    const Fp8Input *input = planning->input;
    const Fp8Request *request = planning->request;
    size_t count = 0;
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        count += input->contents[i].weights.count;
    Fp8Arena *own = fp8_arena_branch(arena);
    if (!own)
        return false;
    *descriptions =
        (Fp8Descriptions){FP8_NEW(own, Fp8Description, count), 0,
                          FP8_NEW(arena, Fp8Architecture, input->model.checkpoints.count), own};
    Fp8Arena scratch = fp8_arena_scratch(arena);
    bool ok = descriptions->items && descriptions->architectures;
    for (size_t i = 0; ok && i < input->model.checkpoints.count; i++) {
        const Fp8Contents *contents = &input->contents[i];
        Fp8Architecture *architecture = &descriptions->architectures[i];
        const size_t first = descriptions->count;
        for (size_t k = 0; k < contents->weights.count; k++)
            descriptions->items[descriptions->count++] = (Fp8Description){
                .weight = contents->weights.items[k], .checkpoint = i, .stack = &fp8_no_stack};
        ok = (!request->recipe.scheme && request->command != FP8_VERIFY) ||
             (fp8_architecture_start(architecture, arena, contents) &&
              describe_layers(descriptions->items + first, architecture, arena) &&
              fp8_architecture_look_up(architecture, arena, request->catalog) &&
              find_sets(descriptions, first, architecture, request, &scratch));
    }
    ok = ok && share_patterns(descriptions, &scratch);
    fp8_arena_free(&scratch);
    return ok;
}
