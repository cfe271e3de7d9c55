#include "plan/documents.h"

#include "arch/groups.h"
#include "arch/ignore_list.h"
#include "arch/mistral.h"
#include "base/json_edit.h"
#include "layout/metadata.h"
#include "layout/statements.h"
#include "plan/restate.h"

// Leaves `*text` NULL if nothing is newly quantized.
static bool write_quantization(const char **text, Fp8Arena *arena, const Fp8Plan *plan,
                               size_t checkpoint) {
    const Fp8Target *target = &plan->choices.target;
    Fp8QuantizedModel model = {&plan->layers.architectures[checkpoint], target->layout,
                               .engines = target->engines};
    if (!FP8_RESERVE(arena, model.quantized, plan->choices.decisions.count))
        return false;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8WideWeight wide = {decision->weight, fp8_layer_role(decision->kind)};
        if (decision->checkpoint == checkpoint &&
            ((decision->left_wide && decision->shape->rank >= 2 &&
              !FP8_APPEND(arena, model.wide, wide)) ||
             !fp8_weights_extend(&model.quantized, arena, &plan->products.items[i].quantized)))
            return false;
    }
    if (!model.quantized.count)
        return true;
    Fp8Strings ignored = {0};
    Fp8ConfigGroups groups;
    if (!fp8_find_groups(&groups, arena, &model))
        return false;
    bool decompresses_early = false;
    for (size_t i = 0; target->engines >> FP8_TRANSFORMERS & 1 && i < groups.count; i++) {
        const Fp8Label key = fp8_trial_key(target->layout, groups.items[i].weights.items[0]->recipe,
                                           fp8_experts_in(model.architecture, target->experts));
        decompresses_early |= fp8_needs_early_decompression(model.architecture, key.text);
    }
    return (!model.layout->lists_wide || fp8_ignore_list(&ignored, arena, &model)) &&
           (*text = fp8_config_write(arena, model.layout, &groups, &ignored)) &&
           (!decompresses_early ||
            (*text = fp8_json_edit(arena, *text, NULL, "dequantize", "true")));
}

typedef struct {
    Fp8Pairs *documents;
    Fp8Plan *plan;
    Fp8Arena *arena;
    size_t index;
    const Fp8Checkpoint *checkpoint;
    Fp8Restating restating;
} Writer;

static bool add_config(const Writer *self) {
    const Fp8Restating *restating = &self->restating;
    Fp8Document config = self->checkpoint->config;
    const char *quantization = NULL;
    Fp8Arena scratch = fp8_arena_scratch(self->arena);
    const bool ok = write_quantization(&quantization, &scratch, self->plan, self->index) &&
                    (!quantization || (quantization = fp8_arena_string(self->arena, quantization)));
    fp8_arena_free(&scratch);
    if (!ok || !(config.text = fp8_restate(restating, &config, quantization)))
        return false;
    const char *experts = fp8_restated_experts(restating);
    if (quantization && fp8_experts_default_to_fp4(restating->config) &&
        fp8_equal(experts, "\"fp8\"") &&
        !(config.text = fp8_json_edit(self->arena, config.text, NULL, FP8_EXPERT_DTYPE, experts)))
        return false;
    const char *text = restating->keeps
                           ? fp8_list_dequantized(restating, config.text,
                                                  &self->plan->choices.decisions, self->index)
                       : !quantization && !restating->config->quantization
                           ? config.text
                           : fp8_config_rewrite(self->arena, &config, quantization);
    return text && FP8_APPEND(self->arena, *self->documents, (Fp8Pair){config.name, text});
}

// Leaves `*text` NULL, and warns, where announcing it would make vLLM misread the weights.
static bool write_mistral_quantization(const char **text, const Writer *self,
                                       const Fp8Document *params) {
    const Fp8Plan *plan = self->plan;
    const Fp8Layout *layout = self->restating.layout;
    Fp8ConfigGroup all = {0};
    Fp8Strings ignored = {0};
    bool loads = layout->engines >> FP8_VLLM & 1;
    bool ok = FP8_APPEND(self->arena, ignored, "lm_head");
    for (size_t i = 0; ok && loads && i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8Label module = fp8_mistral_module(decision->name);
        if (decision->recipe->scheme) {
            loads = *module.text &&
                    (!all.weights.count ||
                     fp8_recipes_alike(decision->recipe, all.weights.items[0]->recipe)) &&
                    fp8_mistral_takes(self->checkpoint, decision->recipe);
            ok = fp8_weights_extend(&all.weights, self->arena, &plan->products.items[i].quantized);
        } else if (*module.text) {
            const char *name = fp8_arena_string(self->arena, module.text);
            ok = name && FP8_APPEND(self->arena, ignored, name);
        }
    }
    if (ok && loads)
        return (*text = fp8_config_write(self->arena, layout, &(Fp8ConfigGroups){&all, 1, 1},
                                         &ignored));
    return ok && fp8_findings_add(
                     self->restating.notes, self->arena, FP8_NOTE, params->path, NULL,
                     "it gets no quantization_config, so no engine will load the output: in "
                     "Mistral's own format vLLM takes only a dense text model's layers, with one "
                     "scale for whole heads; use --for vllm, or the model's Hugging Face format");
}

static bool leave_out(const Writer *self, const Fp8Document *document) {
    return fp8_names_put(&self->plan->superseded, self->arena, document->name, document) &&
           FP8_APPEND(self->arena, self->plan->left_out,
                      (Fp8Pair){document->path, "it describes an earlier quantization"});
}

static bool add_modelopt_config(const Writer *self) {
    const Fp8Document *document = &self->checkpoint->modelopt_config;
    if (!document->json)
        return true;
    return self->restating.keeps ? FP8_APPEND(self->arena, *self->documents,
                                              (Fp8Pair){document->name, document->text})
                                 : leave_out(self, document);
}

// One that needs no change is copied like any other file.
static bool supersede(const Writer *self, const Fp8Document *document, const char *text) {
    return text &&
           (fp8_equal(text, document->text) ||
            (fp8_names_put(&self->plan->superseded, self->arena, document->name, document) &&
             FP8_APPEND(self->arena, *self->documents, (Fp8Pair){document->name, text})));
}

static bool keep_quantization_file(const Writer *self, const Fp8Document *document) {
    Fp8Names widened = {0};
    if (!document->json || !fp8_matches_any(fp8_base_name(document->name), FP8_QUANTO_MAPS))
        return true;
    return fp8_find_widened(&widened, self->arena, &self->plan->choices.decisions, self->index) &&
           supersede(self, document,
                     fp8_module_map_without(self->arena, document->text, document->json, &widened));
}

static bool add_side_config(const Writer *self, const Fp8Document *document) {
    const Fp8Restating *restating = &self->restating;
    if (fp8_is_quantization_file(document))
        return (restating->keeps ? keep_quantization_file : leave_out)(self, document);
    const char *quantization = NULL;
    if (restating->layout && document == fp8_mistral_params(self->checkpoint) &&
        !write_mistral_quantization(&quantization, self, document))
        return false;
    if (!document->json) {
        const char *key = restating->keeps ? NULL : fp8_quantization_key_in(document->text);
        return !key ||
               fp8_findings_add(restating->notes, self->arena, FP8_NOTE, document->path, NULL,
                                "it cannot be read as JSON, so its %s is copied as it is, "
                                "and may no longer describe the weights; check it in the "
                                "output",
                                key);
    }
    const char *text = fp8_restate(restating, document, quantization);
    if (text && quantization)
        text = fp8_json_edit(self->arena, text, NULL, "quantization_config", quantization);
    return supersede(self, document, text);
}

// Loaders of GPTQ and AWQ do not agree on a way to name the layers that are wide.
static bool check_whole(const Writer *self) {
    const Fp8Layout *layout = self->restating.config->layout;
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    if (!layout || !layout->has_qweights || !fp8_any_stays_quantized(decisions, self->index))
        return true;
    for (const Fp8Decision *at = decisions->items; at < decisions->items + decisions->count; at++)
        if (at->checkpoint == self->index && at->action == FP8_DEQUANTIZED)
            return FP8_FAIL_USAGE(self->arena->error,
                                  "it would be wide beside layers that stay in %s, and loaders "
                                  "would miss it; drop --exclude, or pick tensors with --only",
                                  layout->name) ||
                   FP8_LOCATE_WEIGHT(self->arena->error, at->weight);
    return true;
}

bool fp8_plan_documents(Fp8Pairs *documents, Fp8Plan *plan, const Fp8Planning *planning,
                        size_t checkpoint, bool keeps) {
    const Writer self = {documents,
                         plan,
                         planning->arena,
                         checkpoint,
                         planning->input->contents[checkpoint].checkpoint,
                         fp8_restating_for(plan, planning, checkpoint, keeps)};
    bool ok = check_whole(&self) && add_modelopt_config(&self) &&
              (!self.checkpoint->config.json || add_config(&self));
    for (size_t i = 0; ok && i < self.checkpoint->side_configs.count; i++)
        ok = add_side_config(&self, &self.checkpoint->side_configs.items[i]);
    return ok;
}
