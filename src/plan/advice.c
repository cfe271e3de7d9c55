#include "plan/advice.h"

#include "plan/overrides.h"

static bool note(Fp8Plan *plan, const Fp8Planning *self, const char *message) {
    const Fp8File *file = fp8_input_file(self->input);
    return fp8_findings_add(&plan->choices.notes, self->arena, FP8_NOTE,
                            file ? file->path : self->input->model.path, NULL, "%s", message);
}

// A model that the defaults leave wholly wide is refused: a copy named -fp8 would mislead.
static bool check_nothing_quantized(Fp8Plan *plan, const Fp8Planning *self) {
    const Fp8Decision *largest = NULL;
    uint64_t largest_bytes = 0;
    const bool chosen = self->request->patterns.count;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const bool at_an_end =
            decision->kind == FP8_LAYER_EMBEDDING || decision->kind == FP8_LAYER_HEAD;
        const uint64_t bytes = plan->products.items[i].bytes;
        if (decision->left_wide && decision->shape->rank >= 2 && decision->shape->rank <= 3 &&
            !at_an_end && (!largest || bytes > largest_bytes)) {
            largest = decision;
            largest_bytes = bytes;
        }
    }
    for (size_t i = 0; i < plan->choices.decisions.count; i++)
        if (plan->choices.decisions.items[i].reason == FP8_REASON_HAS_ROOM)
            return note(plan, self,
                        plan->choices.decisions.items[i].action == FP8_DEQUANTIZED
                            ? "the model is dequantized, since the layout cannot hold its codes "
                              "and --target-size has room for it wide"
                            : "nothing is quantized, since the model fits --target-size as it is");
    if (self->request->kept_wide)
        return note(plan, self,
                    "nothing is quantized, so the tensors stay wide; raise --keep-above, "
                    "or see --dry-run --measure");
    if (chosen || !largest || !self->input->contents[largest->checkpoint].checkpoint->config.json)
        return note(plan, self,
                    "there is nothing to quantize, so the tensors stay wide; --dry-run "
                    "shows why, and --include overrides the defaults");
    return FP8_FAIL(self->arena->error,
                    "no weight can be quantized so that a loader takes it; this one stays wide "
                    "because: %s. To store the model smaller, use --layout native with --include",
                    fp8_reason_text(largest)) ||
           FP8_LOCATE(self->arena->error, self->input->model.path, largest->name);
}

static bool check_plain_casts(Fp8Plan *plan, const Fp8Planning *self) {
    size_t plain = 0;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8File *file = decision->weight->codes.tensor->file;
        if ((decision->action != FP8_DEQUANTIZED && decision->action != FP8_REQUANTIZED) ||
            decision->weight->scales.tensor || file->lone)
            continue;
        plain++;
        if (!self->input->model.is_folder && decision->shape->rank == 2 &&
            fp8_matches_any(fp8_base_name(file->path), "*-0*-of-0*"))
            return FP8_FAIL(self->arena->error,
                            "its scale is missing from this shard, and may lie in another; name "
                            "the whole model folder, or for a plain cast use fp8conv convert") ||
                   FP8_LOCATE(self->arena->error, file->path, decision->name);
    }
    return !plain || note(plan, self,
                          fp8_label("%zu FP8 tensors have no scale and are taken for plain casts; "
                                    "if this is one shard, name the whole model folder instead",
                                    plain)
                              .text);
}

// Beside weights with scales, such a tensor could not be told from one that has lost its own.
// Only ComfyUI's files say which layers have scales.
static bool check_convert(const Fp8Plan *plan, const Fp8Planning *self) {
    const Fp8Decisions *decisions = &plan->choices.decisions;
    bool *has_scales = FP8_NEW(self->arena, bool, self->input->model.checkpoints.count);
    for (size_t i = 0; has_scales && i < decisions->count; i++) {
        const Fp8Decision *decision = &decisions->items[i];
        has_scales[decision->checkpoint] |= decision->action == FP8_COPIED &&
                                            decision->weight->scales.tensor &&
                                            !fp8_starts_with(decision->weight->layout, "comfy");
    }
    for (size_t i = 0; has_scales && i < decisions->count; i++) {
        const Fp8Decision *decision = &decisions->items[i];
        if (has_scales[decision->checkpoint] && decision->action == FP8_CONVERTED &&
            fp8_dtype_is_fp8(decision->dtype) && decision->shape->rank >= 2 &&
            decision->weight->codes.tensor->bytes)
            return FP8_FAIL(self->arena->error,
                            "in a quantized model a plain cast would pass for a weight that has "
                            "lost its scale; use fp8conv quantize --include") ||
                   FP8_LOCATE_WEIGHT(self->arena->error, decision->weight);
    }
    return has_scales;
}

static bool check_dequantize(Fp8Plan *plan, const Fp8Planning *self, size_t changed) {
    bool remaining = false;
    for (size_t i = 0; i < self->input->model.checkpoints.count; i++)
        remaining |= fp8_any_stays_quantized(&plan->choices.decisions, i);
    if (!changed && self->request->selected.count)
        return FP8_FAIL_USAGE(
                   self->arena->error,
                   "--select has no quantized tensor to work on; name wide ones with --include") ||
               FP8_LOCATE(self->arena->error, self->input->model.path, NULL);
    return (changed || note(plan, self, "nothing is quantized, so the tensors are only copied")) &&
           (!remaining || !changed || !self->input->model.is_folder ||
            note(plan, self,
                 "some weights stay quantized, so the config is kept, with the others on its "
                 "ignore list if it has one"));
}

static bool check_type(Fp8Plan *plan, const Fp8Planning *self) {
    const Fp8Dtype *to = self->request->to;
    const Fp8Dtype *stated = self->input->contents[0].config.dtype;
    return !to || !stated || to == stated || self->request->container || to->bits < 16 ||
           note(plan, self,
                fp8_label("config.json is left as it is and still names %s, which loaders "
                          "will cast to; change its dtype to load %s",
                          stated->name, to->name)
                    .text);
}

bool fp8_check_calibration_used(const Fp8Plan *plan, const Fp8Request *request, Fp8Error *error) {
    bool is_wanted = false;
    for (size_t i = 0; request->calibration && i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        if (fp8_names_get(&request->calibration->layers, decision->weight->name))
            return true;
        is_wanted |= decision->recipe->scheme || decision->action == FP8_COMPARED;
    }
    return !is_wanted ||
           FP8_FAIL(error,
                    FP8_OTHER_MODEL ": they name none of this one's layers" FP8_CALIBRATE_AGAIN) ||
           FP8_LOCATE(error, request->calibration->file.path, NULL);
}

bool fp8_advise(Fp8Plan *plan, const Fp8Planning *self) {
    if (!fp8_check_calibration_used(plan, self->request, self->arena->error) ||
        !check_type(plan, self) || !check_plain_casts(plan, self))
        return false;
    size_t counts[FP8_ACTION_COUNT] = {0};
    for (size_t i = 0; i < plan->choices.decisions.count; i++)
        counts[plan->choices.decisions.items[i].action]++;
    const size_t changed = plan->choices.decisions.count - counts[FP8_COPIED] - counts[FP8_DROPPED];
    switch (self->request->command) {
    case FP8_QUANTIZE:
        if (!fp8_note_overrides(&plan->choices, self, &plan->layers))
            return false;
        if (changed == counts[FP8_DEQUANTIZED] + counts[FP8_MERGED])
            return check_nothing_quantized(plan, self);
        return !counts[FP8_REQUANTIZED] ||
               note(plan, self,
                    fp8_label("%zu weights are quantized already and are rounded a second "
                              "time; the original model would give less error",
                              counts[FP8_REQUANTIZED])
                        .text);
    case FP8_DEQUANTIZE:
        return check_dequantize(plan, self, changed);
    case FP8_CONVERT:
        return check_convert(plan, self);
    case FP8_SWIGLU:
        return changed ||
               FP8_FAIL(self->arena->error, "there is no f32, f16 or bf16 tensor for swiglu; "
                                            "check the input with fp8conv inspect") ||
               FP8_LOCATE(self->arena->error, self->input->model.path, NULL);
    default:
        return true;
    }
}
