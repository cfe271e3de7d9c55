// Results with scales.
#include "dialect/metadata.h"
#include "plan/builder.h"

static Fp8Format default_scale_format(const Fp8Layout *layout, const Fp8Dtype *dense) {
    return layout->scales_like_weight && dense->bits == 16 ? dense->format : FP8_F32;
}

static bool add_marker(Fp8Builder *builder, Fp8Item *item, const char *name) {
    Fp8Arena *arena = builder->arena;
    const char *bytes = fp8_arena_string(arena, fp8_comfy_marker(&builder->plan->recipe).text);
    name = fp8_arena_print(arena, "%.*s" FP8_COMFY_SUFFIX, (int)fp8_module_length(name), name);
    if (!bytes || !name)
        return false;
    const Fp8Tensor *tensor = fp8_builder_add_tensor(
        builder, item,
        &(Fp8Tensor){.name = name, .dtype = fp8_dtype_named("u8"), .shape = {1, {strlen(bytes)}}});
    return tensor && FP8_APPEND(arena, builder->output->constants, (Fp8Constant){tensor, bytes});
}

static bool add_tensors(Fp8Builder *builder, Fp8Item *item, Fp8Weight *out,
                        const Fp8Storage *storage) {
    return (out->codes.tensor = fp8_builder_add_tensor(builder, item, &storage->codes)) &&
           (out->scales.tensor = fp8_builder_add_tensor(builder, item, &storage->scales)) &&
           (!storage->outer.name ||
            (out->outer.tensor = fp8_builder_add_tensor(builder, item, &storage->outer))) &&
           (!builder->layout->has_layer_markers || add_marker(builder, item, out->name)) &&
           FP8_APPEND(builder->arena, builder->output->quantized, out) &&
           FP8_APPEND(builder->arena, builder->outcome.quantized, out);
}

// An engine keeps one tensor-wide scale for layers that it fuses. ComfyUI fuses none.
static bool share_scale(Fp8Builder *builder, Fp8Task *task) {
    const Fp8Weight *out = task->out.weight;
    const bool tensor_wide = out->outer.tensor || out->stated_block.rows == FP8_ALL;
    if (!tensor_wide || builder->layout->has_layer_markers)
        return true;
    Fp8Task *leader =
        fp8_fusion_join(&builder->leaders, builder->arena, fp8_fusion_key(out->name), task);
    if (!leader)
        return false;
    if (leader == task)
        return true;
    task->leader = leader;
    while (leader->next_partner)
        leader = leader->next_partner;
    leader->next_partner = task;
    return true;
}

static bool emit_slice(Fp8Builder *builder, Fp8Item *item, const char *name, const Fp8Shape *shape,
                       uint64_t first_row) {
    const Fp8Request *request = builder->request;
    const Fp8Layout *layout = builder->layout;
    const Fp8Weight *in = item->weight;
    Fp8Weight *out = FP8_NEW(builder->arena, Fp8Weight, 1);
    if (!out || !name)
        return false;
    *out = (Fp8Weight){
        .name = name, .shape = *shape, .original = request->to ? request->to : fp8_dense_dtype(in)};
    Fp8Recipe recipe = builder->plan->recipe;
    Fp8Task task = {.kind = FP8_TASK_QUANTIZE,
                    .rows = fp8_shape_rows(shape),
                    .cols = fp8_shape_cols(shape),
                    .in = {in, first_row, 0},
                    .out = {.weight = out},
                    .rule = recipe.scale_format == FP8_E8M0 ? FP8_SCALE_MICROSCALE
                            : recipe.power_of_two           ? FP8_SCALE_POW2
                                                            : FP8_SCALE_AMAX,
                    .overflow = FP8_OVERFLOW_FINITE,
                    .search = recipe.search,
                    .stochastic = recipe.stochastic,
                    .refuses_nonfinite = !request->saturates_nonfinite,
                    .noise_key = fp8_noise_key(&recipe, name),
                    .item = item};
    fp8_weight_set_block(out, recipe.block);
    const bool repacks = fp8_can_repack(&task, &recipe);
    const Fp8Task *leader = builder->leaders.count && !repacks
                                ? fp8_fusion_find(&builder->leaders, fp8_fusion_key(name))
                                : NULL;
    if (leader)
        recipe.scale_format = leader->out.weight->scales.format;
    if (!recipe.scale_format)
        recipe.scale_format =
            default_scale_format(layout, repacks ? in->scales.tensor->dtype : out->original);
    Fp8Storage storage;
    if (!fp8_layout_describe(out, &storage, builder->arena, layout, &recipe) ||
        !add_tensors(builder, item, out, &storage) ||
        (item->action == FP8_SWIGLUED && !fp8_swiglu_prepare(&task, builder, item)))
        return false;
    if (repacks) {
        item->action = FP8_REPACKED;
        return fp8_emit_repack(builder, &task);
    }
    Fp8Task *added = fp8_builder_add_task(builder, &task);
    return added && share_scale(builder, added);
}

bool fp8_emit_quantized(Fp8Builder *builder, Fp8Item *item) {
    item->dtype_out = fp8_dtype_of(builder->plan->recipe.scheme->element);
    if (item->role == FP8_ROLE_NOT_LINEAR)
        builder->outcome.forced_name = item->name;
    const bool splits = builder->layout->for_engines && item->action != FP8_SWIGLUED;
    const Fp8Stack stack = splits ? fp8_stack_of(builder->contents, item->weight) : (Fp8Stack){0};
    if (!stack.parts)
        return emit_slice(builder, item, item->name, &item->shape, 0);
    if (stack.experts > FP8_MAX_TENSORS)
        return FP8_FAIL(builder->arena->error,
                        "it stacks more experts than the limit of %d tensors; use --layout native",
                        FP8_MAX_TENSORS) ||
               FP8_LOCATE(builder->arena->error, fp8_weight_path(item->weight), item->name);
    const Fp8Shape shape = fp8_stack_slice_shape(item->weight, &stack);
    for (uint64_t slice = 0; slice < stack.experts * stack.parts; slice++)
        if (!emit_slice(builder, item,
                        fp8_stack_slice_name(builder->arena, item->weight, &stack, slice), &shape,
                        slice * shape.dims[0]))
            return false;
    return true;
}
