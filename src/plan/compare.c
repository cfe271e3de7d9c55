#include <inttypes.h>

#include "plan/advice.h"
#include "plan/checks.h"
#include "plan/patterns.h"

// A weight, or one expert's part of a stack.
typedef struct {
    const char *name;
    Fp8Operand operand;
    Fp8Shape shape; // dense
    size_t checkpoint;
    Fp8Selection selection;
    bool matched;
    bool is_transposed; // a stack with its inputs down the rows
    const Fp8LayerStatistics *statistics;
} Entry;

typedef struct {
    const Fp8Calibration *calibration; // NULL for the second
    FP8_LIST(Entry *) entries;
    Fp8Names by_name;
} Side;

static bool add_entry(Side *side, Fp8Arena *arena, const char *component, Entry entry) {
    Entry *copy = FP8_NEW(arena, Entry, 1);
    if (component && entry.name)
        entry.name = fp8_arena_print(arena, "%s/%s", component, entry.name);
    if (!copy || !entry.name)
        return false;
    *copy = entry;
    return FP8_APPEND(arena, side->entries, copy) &&
           fp8_names_put(&side->by_name, arena, copy->name, copy);
}

static bool has_tensor_like(const Fp8Input *input, const char *name) {
    bool found = false;
    for (size_t i = 0; i < input->model.checkpoints.count; i++) {
        const Fp8Names *tensors = &input->contents[i].checkpoint->tensors;
        found |= fp8_names_get(tensors, name) ||
                 fp8_names_get_joined(tensors, name, strlen(name), FP8_PACKED_SUFFIX) ||
                 fp8_names_get_joined(tensors, name, fp8_module_length(name), FP8_QWEIGHT);
    }
    return found;
}

static bool add_weight(Side *side, Fp8Arena *arena, const Fp8Contents *contents, size_t checkpoint,
                       const Fp8Weight *weight, Fp8Selection selection, const Fp8Input *other) {
    const char *component = contents->checkpoint->component;
    const Fp8Stack stack = fp8_stack_of(contents, weight);
    Entry entry = {weight->name,
                   {.weight = weight},
                   fp8_weight_dense_shape(weight),
                   checkpoint,
                   selection,
                   false,
                   stack.transposed,
                   NULL};
    const Fp8Calibration *calibration = side->calibration;
    if (calibration && !stack.projections && !fp8_calibration_fits_rows(calibration, weight))
        calibration = NULL;
    const char *first_slice =
        stack.projections ? fp8_stack_slice_name(arena, weight, &stack, 0) : "";
    if (!first_slice)
        return false;
    if (!stack.projections || stack.experts > FP8_MAX_TENSORS ||
        !has_tensor_like(other, first_slice))
        return (!calibration || fp8_calibration_find(
                                    &entry.statistics, calibration, weight,
                                    stack.transposed ? (Fp8Shape[]){fp8_stack_shape(weight, &stack)}
                                                     : weight->shape,
                                    SIZE_MAX, arena->error)) &&
               add_entry(side, arena, component, entry);
    if (!(entry.operand.weight = fp8_stack_by_rows(arena, weight, &stack)))
        return false;
    entry.shape = fp8_stack_slice_shape(weight, &stack);
    entry.is_transposed = false;
    for (uint64_t slice = 0; slice < stack.experts * stack.projections; slice++) {
        entry.name = fp8_stack_slice_name(arena, weight, &stack, slice);
        entry.operand.row = slice * entry.shape.dims[0];
        if ((calibration &&
             !fp8_calibration_find(&entry.statistics, calibration, weight, &entry.shape,
                                   slice / stack.projections, arena->error)) ||
            !add_entry(side, arena, component, entry))
            return false;
    }
    return true;
}

static bool list_side(Side *side, Fp8Arena *arena, const Fp8Input *input, const Fp8Input *other,
                      const Fp8Request *request) {
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        for (size_t k = 0; k < input->contents[i].weights.count; k++) {
            const Fp8Weight *weight = input->contents[i].weights.items[k];
            const Fp8Selection selection = fp8_patterns_select(request, weight);
            if (!weight->companion &&
                !add_weight(side, arena, &input->contents[i], i, weight, selection, other))
                return false;
        }
    return true;
}

// Reads a dense weight in the order in which the other side stores its codes.
static const Fp8Weight *oriented_like(Fp8Arena *arena, const Fp8Weight *weight,
                                      const Fp8Weight *other) {
    if (weight->restores_transposed || !other->restores_transposed)
        return weight;
    Fp8Plane plane = weight->codes;
    plane.cols = other->codes.cols;
    plane.transposed_rows = other->shape->dims[other->shape->rank - 2];
    return fp8_weight_of_plane(arena, plane);
}

static bool compare(const Fp8Emitter *emitter, Fp8Decision *decision, const Entry *a,
                    const Entry *b) {
    Fp8Arena *arena = emitter->arena;
    const Fp8Weight *first = a->operand.weight;
    const Fp8Weight *second = b->operand.weight;
    const bool floats = first->codes.format && second->codes.format;
    const bool scaled = first->scales.tensor && second->scales.tensor;
    decision->dtype = fp8_weight_dtype(second);
    emitter->product->bytes = b->operand.row ? 0 : fp8_weight_bytes(second);
    if (!fp8_shape_equal(&a->shape, &b->shape) ||
        (!floats && fp8_weight_dtype(first) != decision->dtype) ||
        (scaled && first->restores_transposed != second->restores_transposed)) {
        decision->action = FP8_MISSHAPEN;
        return (decision->detail =
                    fp8_arena_print(arena, "%s %s in the first, and %s %s in the second",
                                    fp8_weight_dtype(first)->name, fp8_shape_label(&a->shape).text,
                                    decision->dtype->name, fp8_shape_label(&b->shape).text));
    }
    const Fp8Shape *shape = first->restores_transposed    ? first->shape
                            : second->restores_transposed ? second->shape
                                                          : &a->shape;
    Fp8Task task = {
        .transform = {.kind = floats ? FP8_TRANSFORM_COMPARE : FP8_TRANSFORM_COMPARE_BYTES},
        .rows = floats ? fp8_shape_rows(shape) : 1,
        .cols = floats ? fp8_shape_cols(shape) : first->codes.tensor->bytes,
        .operands = {a->operand, b->operand}};
    task.subject = first;
    // Inputs run along a row, unless both sides hold the weight transposed.
    const bool is_transposed = a->is_transposed && !second->restores_transposed;
    task.statistics =
        floats && a->statistics && !is_transposed && a->statistics->moments->cols == task.cols
            ? a->statistics
            : NULL;
    task.operands[0].weight = floats ? oriented_like(arena, first, second)
                                     : fp8_weight_of_bytes(arena, first->codes.tensor);
    task.operands[1].weight = floats ? oriented_like(arena, second, first)
                                     : fp8_weight_of_bytes(arena, second->codes.tensor);
    return task.operands[1].weight && fp8_emit_task(emitter, &task);
}

// `other` is NULL unless the action is to compare.
static bool add_row(Fp8Plan *plan, Fp8Arena *arena, Fp8Action action, const Entry *entry,
                    const Entry *other) {
    const Fp8Emitter emitter = {arena, &plan->products,
                                &plan->products.items[plan->choices.decisions.count]};
    Fp8Decision decision = {.weight = entry->operand.weight,
                            .checkpoint = entry->checkpoint,
                            .name = entry->name,
                            .shape = &entry->shape,
                            .recipe = &fp8_no_recipe,
                            .stack = &fp8_no_stack,
                            .action = action,
                            .reason = other                   ? FP8_NO_REASON
                                      : action == FP8_MISSING ? FP8_REASON_ONLY_IN_FIRST
                                                              : FP8_REASON_ONLY_IN_SECOND,
                            .is_later_slice = entry->operand.row};
    return (!other || compare(&emitter, &decision, entry, other)) &&
           FP8_APPEND(arena, plan->choices.decisions, decision);
}

// A stack's name and its slices' differ, so a pattern may name either side.
static bool is_wanted(const Entry *a, const Entry *b) {
    return !a->selection.excluded && !b->selection.excluded &&
           !(a->selection.dropped && b->selection.dropped);
}

// A lone array takes the name of the other side's only tensor.
static bool pair_nameless(Side *side, Fp8Arena *arena, const Side *other) {
    const Entry *only = NULL;
    size_t wanted = 0;
    for (size_t i = 0; i < other->entries.count; i++)
        if (is_wanted(other->entries.items[i], other->entries.items[i])) {
            only = other->entries.items[i];
            wanted++;
        }
    Entry *entry = side->entries.count == 1 ? side->entries.items[0] : NULL;
    if (wanted != 1 || !entry || !entry->operand.weight->codes.tensor->file->lone)
        return true;
    entry->name = only->name;
    return fp8_names_put(&side->by_name, arena, entry->name, entry);
}

bool fp8_plan_compare(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input inputs[2],
                      const Fp8Request *request) {
    *plan = (Fp8Plan){0};
    Side a = {.calibration = request->calibration};
    Side b = {0};
    if (!list_side(&a, arena, &inputs[0], &inputs[1], request) ||
        !list_side(&b, arena, &inputs[1], &inputs[0], request) || !pair_nameless(&a, arena, &b) ||
        !pair_nameless(&b, arena, &a) ||
        !(plan->products.items = FP8_NEW(arena, Fp8Product, a.entries.count + b.entries.count)))
        return false;
    for (size_t i = 0; i < a.entries.count; i++) {
        const Entry *entry = a.entries.items[i];
        Entry *other = fp8_names_get(&b.by_name, entry->name);
        if (other)
            other->matched = true;
        if (is_wanted(entry, other ? other : entry) &&
            !add_row(plan, arena, other ? FP8_COMPARED : FP8_MISSING, entry, other))
            return false;
    }
    for (size_t i = 0; i < b.entries.count; i++) {
        const Entry *entry = b.entries.items[i];
        if (!entry->matched && is_wanted(entry, entry) &&
            !add_row(plan, arena, FP8_EXTRA, entry, NULL))
            return false;
    }
    return fp8_plan_gather_tasks(plan, arena) &&
           fp8_check_calibration_used(plan, request, arena->error);
}

bool fp8_conclude_compare(Fp8Findings *findings, Fp8Arena *arena, Fp8Plan *plan,
                          const Fp8Results *results) {
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        Fp8Decision *decision = &plan->choices.decisions.items[i];
        const uint64_t differing = fp8_results_of(results, plan, i).flagged;
        if (differing) {
            decision->action = FP8_DIFFERS;
            if (!(decision->detail = fp8_arena_print(
                      arena, "%" PRIu64 " of its %s", differing,
                      decision->weight->codes.format
                          ? "values are NaN or Inf in the second, and not so in the first"
                          : "bytes are not the same")))
                return false;
        }
        if (decision->action != FP8_COMPARED &&
            !fp8_findings_add(findings, arena, FP8_FAULT, fp8_weight_path(decision->weight),
                              decision->name, "%s: %s", fp8_action_name(decision->action),
                              fp8_reason_text(decision)))
            return false;
    }
    return true;
}
