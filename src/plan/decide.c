#include "plan/decide.h"

#include <inttypes.h>

#include "arch/diffusion_limits.h"
#include "base/checked.h"
#include "plan/companions.h"
#include "plan/overrides.h"
#include "plan/partners.h"
#include "plan/patterns.h"
#include "plan/recipes.h"
#include "plan/swiglu.h"

typedef struct {
    Fp8Choices *choices;
    Fp8Arena *arena;
    const Fp8Descriptions *descriptions;
    const Fp8Input *input;
    const Fp8Request *request;
    Fp8RecipeCache overridden;
    const Fp8Recipe *recipe; // for the weight at hand
    Fp8Label key;            // of that recipe's trial
    Fp8WideTypes wide;       // under that key
} Decider;

static bool has_config(const Decider *self, const Fp8Decision *decision) {
    return self->input->contents[decision->checkpoint].checkpoint->config.json;
}

static void choose_stack_form(const Decider *self, Fp8Decision *decision, const Fp8Stack *stack) {
    const Fp8Target *target = &self->choices->target;
    if (!stack->projections || !target->layout->for_engines)
        return;
    decision->is_split =
        !target->layout->only_stacks &&
        (target->experts ? target->experts == FP8_EXPERTS_SPLIT : stack->is_split_by_default);
    const bool stays_stacked = target->layout->only_stacks
                                   ? stack->transposed
                                   : target->experts == FP8_EXPERTS_STACKED && !stack->transposed;
    if (decision->is_split || stays_stacked)
        decision->stack = stack;
}

static bool engine_needs_wide(const Decider *self, const Fp8Description *layer) {
    const Fp8Target *target = &self->choices->target;
    const Fp8Architecture *architecture = &self->descriptions->architectures[layer->checkpoint];
    bool needed = layer->is_expert && target->experts == FP8_EXPERTS_WIDE;
    needed |= layer->type && fp8_wide_types_have(&self->wide, layer->type);
    FP8_EACH_ENGINE (engine, layer->type ? target->engines & target->layout->engines : 0)
        needed |= fp8_diffusion_needs_wide(architecture, engine, layer->weight->name,
                                           self->recipe->scheme);
    return needed;
}

// Only a named engine changes what becomes of an MTP layer.
static bool engine_needs_quantized(const Decider *self, const Fp8Description *layer) {
    bool needed = false;
    FP8_EACH_ENGINE (
        engine, layer->kind == FP8_LAYER_MTP && layer->type->is_draft ? self->request->engines : 0)
        needed |= fp8_needs_quantized_draft(&self->descriptions->architectures[layer->checkpoint],
                                            engine, self->key.text);
    return needed && layer->weight->shape->rank == 2;
}

static bool decide_quantize(const Decider *self, Fp8Decision *decision, const Fp8Description *layer,
                            Fp8Selection selection) {
    const Fp8Weight *weight = decision->weight;
    const Fp8Layout *layout = self->choices->target.layout;
    const Fp8Names *kept_wide = self->request->kept_wide;
    if (weight->restores_transposed)
        return FP8_FAIL(
            self->arena->error, "%s; to quantize it otherwise, run fp8conv dequantize first",
            weight->codes.packing
                ? "it is a Conv1D layer, whose codes are transposed"
                : "it is MXFP4 already, in the only quantized form of these experts that a "
                  "loader takes");
    if (!weight->layout && !fp8_dtype_is_wide(weight->codes.tensor->dtype)) {
        decision->reason = FP8_REASON_NOT_FLOAT;
        return true;
    }
    choose_stack_form(self, decision, layer->stack);
    const Fp8Shape shape = fp8_decision_slice_shape(decision);
    if (!weight->codes.tensor->file->lone)
        decision->kind = fp8_layer_kind_in(layout, layer->kind, has_config(self, decision),
                                           decision->stack->projections);
    // Blocks are what every version of the engines can undo to fuse an indexer's key.
    if (engine_needs_quantized(self, layer) ||
        (decision->kind == FP8_LAYER_INDEXER_KEY &&
         fp8_block_equal(self->recipe->block, FP8_USUAL_BLOCK)))
        decision->kind = FP8_LAYER_LINEAR;
    if (selection.included && layout->only_stacks && !decision->stack->projections &&
        shape.rank == 2 &&
        !fp8_findings_add(&self->choices->notes, self->arena, FP8_NOTE, NULL, weight->name,
                          "it stays wide despite --include, since the layout %s holds only experts",
                          layout->name))
        return false;
    decision->action = weight->layout ? FP8_REQUANTIZED : FP8_QUANTIZED;
    decision->recipe = self->recipe;
    const Fp8Override *override = fp8_override_for(layer, &self->choices->target);
    const bool keeps = override && !override->scheme;
    // A weight that stays wide in any case keeps its own reason.
    const bool is_kept_by_user =
        keeps && layer->pattern &&
        (weight->layout || selection.included || decision->kind == FP8_LAYER_LINEAR);
    if (selection.excluded || is_kept_by_user)
        return fp8_keep_codes(decision, self->arena, &self->choices->target,
                              selection.excluded ? FP8_REASON_EXCLUDED : FP8_REASON_KEPT);
    if (!selection.included && decision->kind != FP8_LAYER_LINEAR)
        fp8_leave_wide(decision, FP8_REASON_LAYER_KIND);
    else if (!selection.included && layer->tied)
        fp8_leave_wide(decision, FP8_REASON_TIED);
    else if ((layout->only_stacks && !decision->stack->projections) ||
             (!selection.included && engine_needs_wide(self, layer)))
        fp8_leave_wide(decision, FP8_REASON_ENGINE);
    else if (!weight->codes.tensor->bytes)
        fp8_leave_wide(decision, FP8_REASON_EMPTY);
    else if (keeps)
        return fp8_keep_codes(decision, self->arena, &self->choices->target, FP8_REASON_HAS_ROOM);
    else if (!fp8_layout_fits_shape(layout, self->recipe, &shape))
        fp8_leave_wide(decision, FP8_REASON_MISFIT);
    else if (kept_wide && fp8_names_get(&kept_wide[decision->checkpoint], weight->name))
        fp8_leave_wide(decision, FP8_REASON_OVER_LIMIT);
    return true;
}

// --select.
static bool narrow(Fp8Decision *decision, Fp8Arena *arena, const Fp8IndexRanges *selected) {
    Fp8Shape shape = *decision->shape;
    const uint64_t size = shape.rank ? shape.dims[0] : 0;
    shape.dims[0] = 0;
    for (const Fp8Range *range = selected->items; range < selected->items + selected->count;
         range++)
        if (range->end > size ||
            !fp8_checked_add(&shape.dims[0], shape.dims[0], range->end - range->begin))
            return FP8_FAIL_USAGE(arena->error,
                                  "--select %" PRIu64 " is out of range: dimension 0 has %" PRIu64
                                  " entries, from 0; lower it, or pick the tensors with --only",
                                  range->end - 1, size);
    return (decision->shape = fp8_shape_keep(arena, &shape));
}

static bool decide_dequantize(const Decider *self, Fp8Decision *decision, Fp8Selection selection) {
    const Fp8IndexRanges *selected = &self->request->selected;
    if (selection.excluded)
        decision->reason = FP8_REASON_EXCLUDED;
    else if (decision->weight->layout)
        decision->action = FP8_DEQUANTIZED;
    else if (selection.included && decision->weight->codes.format)
        decision->action = FP8_CONVERTED;
    else
        decision->reason = FP8_REASON_NOT_QUANTIZED;
    return decision->reason || !selected->count || narrow(decision, self->arena, selected);
}

static bool decide_convert(const Decider *self, Fp8Decision *decision, Fp8Selection selection) {
    const Fp8Weight *weight = decision->weight;
    const Fp8Dtype *to = self->request->to;
    if (!to)
        decision->reason = FP8_REASON_NO_TYPE;
    else if (selection.excluded)
        decision->reason = FP8_REASON_EXCLUDED;
    else if (!weight->codes.format)
        decision->reason = FP8_REASON_NOT_FLOAT;
    else if (weight->companion)
        decision->reason = FP8_REASON_COMPANION;
    else if (fp8_weight_dtype(weight) == to)
        decision->reason = FP8_REASON_SAME_TYPE;
    else if (weight->scales.tensor)
        return FP8_FAIL(
            self->arena->error, "it has the scale %s, which a cast would drop; use fp8conv %s",
            weight->scales.tensor->name, to->bits > 8 ? "dequantize" : "quantize or dequantize");
    else
        decision->action = FP8_CONVERTED;
    return true;
}

static bool decide_alone(const Decider *self, Fp8Decision *decision, const Fp8Description *layer) {
    const Fp8Command command = self->request->command;
    Fp8Error *error = self->arena->error;
    const Fp8Weight *weight = layer->weight;
    const Fp8Selection selection = fp8_patterns_select(self->request, weight);
    if (!fp8_decision_start(decision, self->arena, weight, layer->checkpoint))
        return false;
    decision->by_user = selection.included || selection.excluded;
    if (weight->codes.tensor->file->lone && !weight->codes.format &&
        (command != FP8_CONVERT || self->request->to))
        return FP8_FAIL(error,
                        "it holds %s, not floats; if these are the bits of floats, name their type "
                        "with --dtype",
                        weight->codes.tensor->dtype->name) ||
               FP8_LOCATE(error, fp8_weight_path(weight), NULL);
    if (selection.dropped || (weight->companion && command != FP8_CONVERT)) {
        decision->action = FP8_DROPPED;
        decision->reason = selection.dropped ? FP8_REASON_NOT_LISTED : FP8_REASON_STALE_COMPANION;
        return true;
    }
    return (command == FP8_QUANTIZE     ? decide_quantize(self, decision, layer, selection)
            : command == FP8_DEQUANTIZE ? decide_dequantize(self, decision, selection)
            : command == FP8_CONVERT
                ? decide_convert(self, decision, selection)
                : fp8_swiglu_decide(decision, self->arena, self->request, selection.excluded)) ||
           FP8_LOCATE_WEIGHT(error, weight);
}

// `own` is the checkpoint's part of the decisions.
static bool decide_together(const Decider *self, Fp8Decisions *own, size_t checkpoint) {
    if (self->request->command == FP8_SWIGLU)
        return fp8_swiglu_pair(own, self->arena, self->request) ||
               FP8_LOCATE(self->arena->error, self->input->model.path, NULL);
    return (self->request->command != FP8_DEQUANTIZE || self->request->selected.count ||
            !self->input->contents[checkpoint].fuses_layers ||
            fp8_spare_partners(self->choices, self->arena, own)) &&
           fp8_decide_companions(self->arena, own, checkpoint);
}

static bool take_recipe(Decider *self, const Fp8Description *layer, bool is_first) {
    const Fp8Target *target = &self->choices->target;
    const Fp8Override *override = fp8_override_for(layer, target);
    const Fp8Recipe recipe = override && override->scheme
                                 ? fp8_complete_override(&self->overridden, override, target,
                                                         self->request, self->descriptions)
                                 : target->recipe;
    const Fp8Architecture *architecture = &self->descriptions->architectures[layer->checkpoint];
    if (is_first || !fp8_recipes_alike(&recipe, self->recipe)) {
        self->key =
            fp8_trial_key(target->layout, &recipe, fp8_experts_in(architecture, target->experts));
        self->wide =
            fp8_wide_types(architecture, target->engines & target->layout->engines, self->key.text);
    }
    return (self->recipe = fp8_recipe_keep(self->arena, &recipe));
}

static bool decide_in(Decider *self, Fp8Target target) {
    Fp8Choices *choices = self->choices;
    Fp8Decisions *decisions = &choices->decisions;
    target.recipe = fp8_recipe_in(target.layout, &target.recipe, self->descriptions);
    choices->target = target;
    choices->notes = (Fp8Findings){0};
    self->overridden.count = 0;
    for (size_t i = 0, first = 0; i < self->input->model.checkpoints.count; i++) {
        Fp8Decisions own = {.items = decisions->items + first,
                            .count = self->input->contents[i].weights.count};
        for (size_t k = 0; k < own.count; k++) {
            const Fp8Description *layer = &self->descriptions->items[first++];
            if (!fp8_keep_going(self->arena->cancel, self->arena->error) ||
                (self->request->command == FP8_QUANTIZE && !take_recipe(self, layer, k == 0)) ||
                !decide_alone(self, &own.items[k], layer))
                return false;
        }
        if (!decide_together(self, &own, i))
            return false;
    }
    return self->request->command != FP8_QUANTIZE ||
           fp8_align_partners(choices, self->arena, self->descriptions);
}

// One that the layout cannot hold, and that no config would list as wide.
static const Fp8Decision *find_misfit(const Decider *self) {
    const Fp8Choices *choices = self->choices;
    for (size_t i = 0; choices->target.layout && i < choices->decisions.count; i++) {
        const Fp8Decision *decision = &choices->decisions.items[i];
        const bool misfit = decision->formula
                                ? !fp8_layout_fits_shape(choices->target.layout,
                                                         &choices->target.recipe, decision->shape)
                                : decision->reason == FP8_REASON_MISFIT;
        if (misfit && !has_config(self, decision))
            return decision;
    }
    return NULL;
}

// What an adapter changes cannot be copied.
static bool decide_merge(Fp8Decision *decision, Fp8Error *error) {
    const Fp8Weight *weight = decision->weight;
    if (decision->recipe->scheme && weight->delta->rank && weight->shape->rank > 2)
        return FP8_FAIL_USAGE(
            error,
            "a convolution with an adapter can only stay wide; merge with fp8conv convert first");
    if (decision->action != FP8_COPIED)
        return true;
    decision->action = FP8_MERGED;
    decision->dtype = fp8_weight_dtype(weight);
    return !weight->scales.tensor ||
           FP8_FAIL_USAGE(
               error,
               "an adapter changes it, so it cannot keep its codes; quantize or dequantize it");
}

bool fp8_decide(Fp8Choices *choices, const Fp8Planning *planning, const Fp8Descriptions *layers,
                const Fp8Target *target) {
    Fp8Arena *arena = planning->arena;
    const Fp8Request *request = planning->request;
    Decider self = {choices, arena, layers, planning->input, request, .key = {""}};
    const Fp8Recipe *recipe = &target->recipe;
    const bool may_fall_back = !recipe->layout && !request->engines && !target->by_set;
    const size_t count = layers->count;
    *choices = (Fp8Choices){.decisions = {FP8_NEW(arena, Fp8Decision, count), count, count}};
    if (!choices->decisions.items || !decide_in(&self, *target) ||
        (may_fall_back && find_misfit(&self) &&
         !decide_in(&self, (Fp8Target){.layout = &fp8_native, .recipe = *recipe})))
        return false;
    const Fp8Decision *misfit = find_misfit(&self);
    if (misfit && (misfit->formula || misfit->weight->codes.tensor->file->lone))
        return FP8_FAIL_USAGE(arena->error,
                              "a dimension is no multiple of the group, which the layout %s needs; "
                              "use --layout native",
                              target->layout->name) ||
               FP8_LOCATE_WEIGHT(arena->error, misfit->weight);
    for (Fp8Decision *at = choices->decisions.items; at < choices->decisions.items + count; at++) {
        if (at->action != FP8_COPIED && at->action != FP8_DROPPED)
            at->dtype = request->to ? request->to : fp8_dense_dtype(at->weight);
        if (at->weight->delta && !decide_merge(at, arena->error))
            return FP8_LOCATE_WEIGHT(arena->error, at->weight);
    }
    return !choices->target.layout ||
           fp8_assign_recipes(&choices->decisions, arena, layers, choices->target.layout,
                              &choices->target.recipe);
}
