#include "plan/restate.h"

#include "base/checked.h"
#include "base/json_edit.h"
#include "base/json_writer.h"
#include "layout/sdnq.h"
#include "layout/statements.h"

static const char *const torch_names[FP8_FORMAT_COUNT] = {[FP8_F64] = "\"float64\"",
                                                          [FP8_F32] = "\"float32\"",
                                                          [FP8_F16] = "\"float16\"",
                                                          [FP8_BF16] = "\"bfloat16\""};

static unsigned held_after(const Fp8Decision *decision, const Fp8Product *product) {
    if (decision->action == FP8_COPIED)
        return fp8_held_as(decision->weight);
    return FP8_HELD_ANEW | (product->quantized.count ? fp8_held_as(product->quantized.items[0])
                            : decision->dtype && fp8_dtype_is_fp8(decision->dtype) ? FP8_HELD_FP8
                                                                                   : FP8_HELD_WIDE);
}

Fp8Restating fp8_restating_for(Fp8Plan *plan, const Fp8Planning *planning, size_t checkpoint,
                               bool keeps) {
    Fp8Restating self = {planning->arena, &plan->choices.notes,
                         &planning->input->contents[checkpoint].config, .keeps = keeps};
    uint64_t most_elements = 0;
    bool drops_scales = false;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8Product *product = &plan->products.items[i];
        if (decision->checkpoint != checkpoint)
            continue;
        drops_scales |= decision->action == FP8_DROPPED && decision->weight->scales.tensor;
        if (decision->action == FP8_DROPPED || decision->shape->rank < 2 ||
            decision->weight->companion)
            continue;
        fp8_holdings_add(&self.holdings, decision->name, held_after(decision, product));
        self.was_quantized |= decision->weight->layout != NULL;
        if (product->quantized.count)
            self.layout = plan->choices.target.layout;
        if (decision->dtype && fp8_shape_elements(decision->shape) > most_elements) {
            most_elements = fp8_shape_elements(decision->shape);
            self.dense = decision->dtype;
        }
    }
    if (drops_scales)
        self.keeps = fp8_any_stays_quantized(&plan->choices.decisions, checkpoint);
    return self;
}

const char *fp8_restated_experts(const Fp8Restating *restating) {
    const unsigned experts = restating->holdings.by_scope[FP8_ROUTED_EXPERTS];
    // For vLLM "fp4" also means that all other scales are bytes, which this layout's are not.
    const bool needs_float_scales = experts && restating->layout == &fp8_block_fp8 &&
                                    fp8_experts_default_to_fp4(restating->config);
    return experts & FP8_HELD_FP4                         ? "\"fp4\""
           : experts & FP8_HELD_FP8 || needs_float_scales ? "\"fp8\""
                                                          : FP8_JSON_REMOVED;
}

typedef struct {
    const Fp8Restating *restating;
    const Fp8Document *document;
    bool announces, ok;
} Editor;

static const char *give_up(Editor *self, const Fp8JsonPlace *place) {
    self->ok =
        self->ok && fp8_findings_add(self->restating->notes, self->restating->arena, FP8_NOTE,
                                     self->document->path, NULL,
                                     "its %s is copied as it is, and may no longer describe the "
                                     "weights; check it in the output",
                                     fp8_json_path(place).text);
    return NULL;
}

// DeepSeek's inference code has "fp8" and "bf16" only. Other loaders go by PyTorch's names.
static const char *edit_dtype(Editor *self, const Fp8JsonPlace *place) {
    const Fp8Restating *restating = self->restating;
    const Fp8Format dense = restating->dense ? restating->dense->format : FP8_NO_FORMAT;
    const char *name = !fp8_equal(place->value->valuestring, "fp8") ? torch_names[dense]
                       : dense == FP8_BF16 && !restating->layout    ? "\"bf16\""
                                                                    : NULL;
    return name ? name : give_up(self, place);
}

static const char *edit_claim(Editor *self, const Fp8JsonPlace *place, const Fp8Claim *claim) {
    const Fp8Restating *restating = self->restating;
    const unsigned *held = restating->holdings.by_scope;
    if (restating->keeps && !(held[claim->scope] & FP8_HELD_ANEW))
        return NULL;
    if (!claim->held)
        return held[FP8_ALL_WEIGHTS] & FP8_HELD_ANEW ? give_up(self, place) : NULL;
    if (!fp8_claim_is_false(claim, &restating->holdings) &&
        !(claim->overrides && restating->layout))
        return NULL;
    return fp8_equal(place->key, FP8_EXPERT_DTYPE)       ? fp8_restated_experts(restating)
           : fp8_matches_any(place->key, FP8_DTYPE_KEYS) ? edit_dtype(self, place)
                                                         : FP8_JSON_REMOVED;
}

static const char *edit(void *context, const Fp8JsonPlace *place) {
    Editor *self = context;
    const Fp8Claim *claim = fp8_claim_at(place);
    if (claim)
        return edit_claim(self, place, claim);
    if (self->restating->keeps)
        return NULL;
    if (fp8_is_quantization_section(place))
        return self->announces && !place->parent->parent &&
                       fp8_equal(place->key, "quantization_config") && !fp8_json_is_hidden(place)
                   ? "null"
                   : FP8_JSON_REMOVED;
    return self->restating->was_quantized && fp8_resembles_section(place) ? give_up(self, place)
                                                                          : NULL;
}

const char *fp8_restate(const Fp8Restating *restating, const Fp8Document *document,
                        bool announces) {
    Editor self = {restating, document, announces, true};
    const char *text =
        fp8_json_edit_all(restating->arena, document->text, document->json, edit, &self);
    return self.ok ? text : NULL;
}

static const char *extend_list(const Fp8Restating *restating, const char *text, const char *key,
                               const Fp8Strings *added) {
    Fp8Text list = {0};
    Fp8JsonWriter json = {.text = &list};
    fp8_json_open(&json, NULL, '[');
    FP8_JSON_EACH (entry, fp8_json_get(restating->config->quantization, key))
        if (cJSON_IsString(entry))
            fp8_json_string(&json, NULL, entry->valuestring);
    for (size_t i = 0; i < added->count; i++)
        fp8_json_string(&json, NULL, added->items[i]);
    fp8_json_close(&json, ']');
    const char *value = fp8_text_finish(&list, restating->arena);
    return value ? fp8_json_edit(restating->arena, text, "quantization_config", key, value) : NULL;
}

const char *fp8_list_dequantized(const Fp8Restating *restating, const char *text,
                                 const Fp8Decisions *decisions, size_t checkpoint) {
    static const char *const keys[] = {"ignore", "exclude_modules", "ignored_layers",
                                       "modules_to_not_convert"};
    const Fp8Layout *layout = restating->config->layout;
    Fp8Strings added = {0};
    for (size_t i = 0; layout && layout->lists_wide && i < decisions->count; i++) {
        const Fp8Decision *decision = &decisions->items[i];
        if (decision->checkpoint != checkpoint || decision->action != FP8_DEQUANTIZED)
            continue;
        const char *name = decision->name;
        if (layout != &fp8_sdnq)
            name = fp8_arena_copy(restating->arena, name, fp8_module_length(name));
        if (!name || !FP8_APPEND(restating->arena, added, name))
            return NULL;
    }
    bool is_listed = !added.count;
    for (size_t i = 0; text && added.count && i < FP8_COUNT(keys); i++)
        if (cJSON_IsArray(fp8_json_get(restating->config->quantization, keys[i]))) {
            text = extend_list(restating, text, keys[i], &added);
            is_listed = true;
        }
    const bool has_ignore = layout == &fp8_compressed_tensors || layout == &fp8_modelopt;
    return is_listed ? text : extend_list(restating, text, keys[has_ignore ? 0 : 3], &added);
}
