#include "plan/emit.h"

#include "base/checked.h"
#include "plan/activations.h"
#include "plan/repack.h"

// Two rounds of a multiplicative mix, since FNV's upper bits follow the name's end only weakly.
static void set_noise(Fp8Transform *transform, const Fp8Recipe *recipe, const char *name) {
    if (!recipe->stochastic)
        return;
    uint64_t key =
        fp8_hash(FP8_HASH_START, name, strlen(name)) + recipe->seed * UINT64_C(0x9E3779B97F4A7C15);
    key = (key ^ key >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    key = (key ^ key >> 27) * UINT64_C(0x94D049BB133111EB);
    transform->stochastic = true;
    transform->noise_key = key ^ key >> 31;
}

static bool emit_copy(const Fp8Emitter *emitter, const Fp8Tensor *tensor) {
    const bool endless = tensor->file->endless;
    const Fp8Weight *out =
        fp8_weight_of_bytes(emitter->products->written, fp8_emit_tensor(emitter, tensor));
    return out && fp8_emit_task(emitter, &(Fp8Task){.transform = {.kind = FP8_TRANSFORM_COPY},
                                                    .rows = 1,
                                                    .cols = endless ? FP8_MAX_SIZE : tensor->bytes,
                                                    .operands = {{.weight = fp8_weight_of_bytes(
                                                                      emitter->arena, tensor)}},
                                                    .output = {.weight = out},
                                                    .endless = endless});
}

static bool emit_copies(const Fp8Emitter *emitter, const Fp8Weight *weight) {
    const Fp8WeightTensors tensors = fp8_weight_tensors(weight);
    bool ok = true;
    for (size_t i = 0; ok && i < tensors.count; i++)
        ok = emit_copy(emitter, tensors.items[i]);
    return ok;
}

// As tasks read it: with a delta only if that has terms, and then as their matrix. NULL if memory
// ran out.
static const Fp8Weight *operand_for(Fp8Arena *arena, const Fp8Weight *weight) {
    Fp8Delta *delta = weight->delta;
    if (!delta || !delta->rank)
        return delta ? delta->replacement : weight;
    Fp8Weight *operand = FP8_NEW(arena, Fp8Weight, 1);
    if (operand) {
        *operand = delta->replacement ? *delta->replacement : *weight;
        operand->delta = delta;
        operand->codes.cols = delta->cols;
    }
    return operand;
}

// Its first operand has no weight if memory ran out.
static Fp8Task start_task(Fp8Arena *arena, const Fp8Decision *decision, Fp8TransformKind kind,
                          const Fp8Shape *shape) {
    const Fp8Delta *delta = decision->weight->delta;
    Fp8Task task = decision->formula
                       ? *decision->formula
                       : (Fp8Task){.transform = {.kind = kind},
                                   .operands = {{.weight = operand_for(arena, decision->weight)}}};
    task.rows = delta && delta->rank ? delta->rows : fp8_shape_rows(shape);
    task.cols = delta && delta->rank ? delta->cols : fp8_shape_cols(shape);
    task.subject = decision->weight;
    return task;
}

// One task for each run of indexes. They count columns in a vector, and else slabs of rows.
static bool emit_selected(const Fp8Emitter *emitter, Fp8Task task, const Fp8IndexRanges *selected) {
    const Fp8Shape *shape = task.subject->shape;
    const uint64_t slab = task.rows / shape->dims[0];
    task.rereads = true;
    for (const Fp8Range *range = selected->items; range < selected->items + selected->count;
         range++) {
        if (shape->rank == 1) {
            task.operands[0].col = range->begin;
            task.cols = range->end - range->begin;
        } else {
            task.operands[0].row = range->begin * slab;
            task.rows = (range->end - range->begin) * slab;
        }
        if (!fp8_emit_task(emitter, &task))
            return false;
        task.output.col += shape->rank == 1 ? task.cols : 0;
        task.output.row += shape->rank == 1 ? 0 : task.rows;
    }
    return true;
}

static bool emit_wide(const Fp8Emitter *emitter, const Fp8Decision *decision,
                      const Fp8Request *request) {
    const Fp8Weight *in = decision->weight;
    const Fp8Shape *shape = decision->formula ? decision->shape : in->shape;
    const Fp8Tensor *tensor = fp8_emit_tensor(
        emitter,
        &(Fp8Tensor){.name = decision->name, .dtype = decision->dtype, .shape = decision->shape});
    Fp8Task task = start_task(emitter->arena, decision, FP8_TRANSFORM_CAST, shape);
    const Fp8Plane plane = {.tensor = tensor,
                            .format = decision->dtype->format,
                            .cols = task.cols,
                            .transposed_rows =
                                in->restores_transposed ? shape->dims[shape->rank - 2] : 0};
    if (!(task.output.weight = fp8_weight_of_plane(emitter->products->written, plane)))
        return false;
    if (decision->formula)
        return fp8_emit_task(emitter, &task);
    task.transform.overflow =
        request->overflows_to_nonfinite ? FP8_OVERFLOW_NONFINITE : FP8_OVERFLOW_SATURATE;
    task.endless = in->codes.tensor->file->endless;
    if (request->command == FP8_CONVERT)
        set_noise(&task.transform, &request->recipe, decision->name);
    if (request->selected.count && decision->action != FP8_MERGED)
        return emit_selected(emitter, task, &request->selected);
    if (!in->scales.tensor && !in->delta) {
        task.cols = task.endless ? FP8_MAX_SIZE : task.rows * task.cols;
        task.rows = 1;
    }
    return fp8_emit_task(emitter, &task);
}

static bool emit_marker(const Fp8Emitter *emitter, const Fp8Weight *out, const Fp8Layout *layout) {
    const char *contents = fp8_arena_string(emitter->arena, layout->marker(out).text);
    return contents &&
           fp8_emit_tensor(emitter,
                           &(Fp8Tensor){.name = fp8_arena_join(emitter->arena, out->name,
                                                               fp8_module_length(out->name),
                                                               layout->marker_suffix),
                                        .dtype = fp8_dtype_named("u8"),
                                        .shape = &(Fp8Shape){1, {strlen(contents)}},
                                        .contents = contents});
}

// The weight has its name, shape and recipe.
static bool emit_planes(const Fp8Emitter *emitter, Fp8Weight *out, const Fp8Layout *layout) {
    Fp8Arena *written = emitter->products->written;
    Fp8Storage storage;
    return fp8_layout_arrange(out, &storage, written, layout, out->recipe) &&
           FP8_RESERVE(written, emitter->product->tensors, storage.global.name ? 3 : 2) &&
           (out->codes.tensor = fp8_emit_tensor(emitter, &storage.codes)) &&
           (out->scales.tensor = fp8_emit_tensor(emitter, &storage.scales)) &&
           (!storage.global.name || (out->global = fp8_emit_tensor(emitter, &storage.global))) &&
           (!storage.shape.name || fp8_emit_tensor(emitter, &storage.shape)) &&
           (!layout->marker || emit_marker(emitter, out, layout)) &&
           FP8_APPEND(written, emitter->product->quantized, out);
}

// `partners` is NULL, or the list of the tasks that share its tensor-wide scale.
static bool emit_slice(const Fp8Emitter *emitter, const Fp8Decision *decision, uint64_t slice,
                       Fp8Tasks *partners, const Fp8Layout *layout, const Fp8Request *request) {
    const Fp8Recipe *recipe = decision->recipe;
    const size_t expert = decision->is_split ? slice / decision->stack->projections : SIZE_MAX;
    const char *name = decision->is_split ? fp8_stack_slice_name(emitter->arena, decision->weight,
                                                                 decision->stack, slice)
                                          : decision->name;
    const Fp8Shape shape = fp8_decision_slice_shape(decision);
    Fp8Weight *out = FP8_NEW(emitter->products->written, Fp8Weight, 1);
    if (!out || !name)
        return false;
    *out = (Fp8Weight){.name = name,
                       .shape = fp8_shape_keep(emitter->arena, &shape),
                       .recipe = recipe,
                       .marks = decision->weight->marks,
                       .original = decision->dtype};
    if (!out->shape || !emit_planes(emitter, out, layout))
        return false;
    Fp8Task task = start_task(emitter->arena, decision, FP8_TRANSFORM_QUANTIZE, out->shape);
    if (!task.operands[0].weight)
        return false;
    task.operands[0].weight =
        fp8_stack_by_rows(emitter->arena, task.operands[0].weight, decision->stack);
    task.operands[0].row = slice * task.rows;
    task.output.weight = out;
    task.partners = partners;
    task.transform.rule = recipe->scale_format == FP8_E8M0 ? FP8_SCALE_MICROSCALE
                          : recipe->power_of_two           ? FP8_SCALE_POW2
                                                           : FP8_SCALE_AMAX;
    task.transform.overflow = FP8_OVERFLOW_FINITE;
    task.transform.search = recipe->search;
    task.transform.refuses_nonfinite = !request->saturates_nonfinite;
    set_noise(&task.transform, recipe, name);
    if (decision->action == FP8_REPACKED)
        return fp8_emit_repack(emitter, &task);
    if (request->calibration &&
        (decision->stack->projections ||
         fp8_calibration_fits_rows(request->calibration, decision->weight)) &&
        !fp8_calibration_find(&task.statistics, request->calibration, decision->weight, out->shape,
                              expert, emitter->arena->error))
        return false;
    const Fp8Task *added = fp8_emit_task(emitter, &task);
    return added && (!partners || FP8_APPEND(emitter->arena, *partners, added));
}

// The projections of each expert share a scale as the layers of a fused set do.
static bool emit_quantized(const Fp8Emitter *emitter, const Fp8Decision *decision,
                           Fp8Tasks *partners, const Fp8Layout *layout, const Fp8Request *request) {
    const Fp8Stack *stack = decision->stack;
    if (!decision->is_split)
        return emit_slice(emitter, decision, 0, partners, layout, request);
    if (stack->experts > FP8_MAX_TENSORS)
        return FP8_FAIL(emitter->arena->error,
                        "it stacks more experts than the limit of %d tensors; use --layout native",
                        FP8_MAX_TENSORS) ||
               FP8_LOCATE_WEIGHT(emitter->arena->error, decision->weight);
    Fp8Tasks *by_expert = FP8_NEW(emitter->arena, Fp8Tasks, stack->experts);
    bool ok = by_expert;
    for (uint64_t slice = 0; ok && slice < stack->experts * stack->projections; slice++)
        ok = emit_slice(emitter, decision, slice,
                        partners ? &by_expert[slice / stack->projections] : NULL, layout, request);
    return ok;
}

bool fp8_emit(Fp8Products *products, const Fp8Planning *planning, const Fp8Choices *choices) {
    Fp8Arena *arena = planning->arena;
    const Fp8Model *model = &planning->input->model;
    const Fp8Request *request = planning->request;
    const Fp8Decisions *decisions = &choices->decisions;
    *products =
        (Fp8Products){.items = FP8_NEW(arena, Fp8Product, decisions->count + model->extras.count),
                      .written = fp8_arena_branch(arena)};
    Fp8Emitter emitter = {arena, products, products->items};
    Fp8Tasks *by_leader = NULL;
    bool ok = products->items && products->written;
    for (size_t i = 0; ok && i < decisions->count; i++, emitter.product++) {
        const Fp8Decision *decision = &decisions->items[i];
        const Fp8Decision *leader = decision->scale_leader;
        const Fp8Weight *weight = decision->weight;
        if (leader && !by_leader && !(by_leader = FP8_NEW(arena, Fp8Tasks, decisions->count)))
            return false;
        if (decision->recipe->scheme)
            ok = emit_quantized(&emitter, decision,
                                leader ? &by_leader[leader - decisions->items] : NULL,
                                choices->target.layout, request);
        else if (decision->action == FP8_COPIED)
            ok = emit_copies(&emitter, weight);
        else if (decision->action != FP8_DROPPED)
            ok = emit_wide(&emitter, decision, request);
        ok = ok && fp8_emit_activation_scales(&emitter, decision);
    }
    for (size_t i = 0; ok && i < model->extras.count; i++, emitter.product++)
        ok = emit_copy(&emitter, model->extras.items[i]->tensors.items[0]);
    return ok;
}
