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
    return a->shape.rank == b->shape.rank && a->codes.tensor->file == b->codes.tensor->file &&
           fp8_experts_length(a->name) && fp8_matches_any(a->name, plain) &&
           fp8_matches_any(b->name, plain);
}

static bool describe_layers(Fp8Descriptions *all, size_t first, Fp8Arena *arena,
                            const Fp8Contents *contents, const Fp8Request *request) {
    const char *layout = request->recipe.layout;
    const bool compares_scales =
        request->recipe.scheme->has_global && (!layout || fp8_layout_named(layout)->for_engines);
    Fp8Names tied = {0};
    Fp8Names sets = {0};
    if (!find_tied(&tied, arena, contents->checkpoint))
        return false;
    for (Fp8Description *layer = all->items + first; layer < all->items + all->count; layer++) {
        const Fp8Weight *weight = layer->weight;
        const Fp8Selection selection = fp8_patterns_select(request, weight);
        const Fp8Tensor *global = compares_scales && !selection.excluded && !selection.dropped
                                      ? weight->global.tensor
                                      : NULL;
        const Fp8Description *fused =
            fp8_fusion_join(&sets, arena, fp8_fusion_key(weight->name), layer);
        const Fp8Description *uniform =
            fp8_fusion_join(&sets, arena, fp8_uniform_key(weight->name), layer);
        if (!fused || !uniform ||
            (global && !fp8_source_read(global->file->source, &layer->global_scale_bits,
                                        global->bytes, global->offset, true, arena->error)))
            return false;
        layer->kind = is_like_expert(weight, uniform->weight) && uniform != layer
                          ? uniform->kind
                          : fp8_layer_kind(contents, weight);
        layer->tied = fp8_names_get(&tied, weight->name);
        layer->stack = fp8_stack_of(contents, weight);
        layer->fused_set = (size_t)(fused - all->items);
        layer->uniform_set = (size_t)(uniform - all->items);
    }
    return true;
}

bool fp8_describe(Fp8Descriptions *descriptions, const Fp8Planning *planning) {
    Fp8Arena *arena = planning->arena;
    const Fp8Input *input = planning->input;
    *descriptions = (Fp8Descriptions){0};
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        descriptions->capacity += input->contents[i].weights.count;
    bool ok = (descriptions->items = FP8_NEW(arena, Fp8Description, descriptions->capacity));
    for (size_t i = 0; ok && i < input->model.checkpoints.count; i++) {
        const Fp8Contents *contents = &input->contents[i];
        const size_t first = descriptions->count;
        for (size_t k = 0; k < contents->weights.count; k++)
            descriptions->items[descriptions->count++] =
                (Fp8Description){.weight = contents->weights.items[k], .checkpoint = i};
        ok = !planning->request->recipe.scheme ||
             describe_layers(descriptions, first, arena, contents, planning->request);
    }
    return ok;
}
