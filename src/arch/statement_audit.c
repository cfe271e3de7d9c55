#include "arch/statement_audit.h"

#include "arch/claims.h"
#include "layout/statements.h"

enum { MOST_SUSPECTS = 64 }; // of one file, since each costs a look at its neighbours

typedef struct {
    Fp8Findings *findings;
    Fp8Arena *arena;
    const Fp8Contents *contents;
    Fp8Holdings holdings;
    bool is_quantized, is_for_engines;

    // Of the file at hand.
    const Fp8Document *document;
    bool engines_read_it;
    bool has_section, has_expert_dtype;
    size_t suspects;
    bool ok;
} Auditor;

static void report(Auditor *self, const Fp8JsonPlace *place, bool is_followed, const char *what) {
    if (self->ok && self->suspects++ < MOST_SUSPECTS && !fp8_json_is_hidden(place))
        self->ok = fp8_findings_add(self->findings, self->arena,
                                    is_followed && self->engines_read_it ? FP8_FAULT : FP8_NOTE,
                                    self->document->path, NULL, "its %s %s",
                                    fp8_json_path(place).text, what);
}

static void check_section(Auditor *self, const Fp8JsonPlace *place) {
    const Fp8Config *config = &self->contents->config;
    const bool is_followed =
        fp8_is_in_main_config(place) &&
        (fp8_equal(place->key, "quantization_config") ||
         (self->document != &self->contents->checkpoint->config && !place->parent->parent));
    const char *method = fp8_json_get_string(place->value, "quant_method");
    const char *read_method = fp8_json_get_string(config->quantization, "quant_method");
    self->has_section |= is_followed;
    if (place->value == config->quantization) {
        if (config->has_other_names && !is_followed)
            report(self, place, true,
                   "is where no loader looks, so they will ignore the weights' scales; make it "
                   "the top level's quantization_config");
    } else if (!self->is_quantized) {
        report(self, place, is_followed, "is stale, since no tensor is quantized; remove it");
    } else if (*method && *read_method && strcasecmp(method, read_method) != 0) {
        report(self, place, is_followed,
               "names another method than the main quantization config; remove the stale one");
    }
}

static void check_claim(Auditor *self, const Fp8JsonPlace *place, const Fp8Claim *claim) {
    const unsigned held = self->holdings.by_scope[claim->scope];
    self->has_expert_dtype |= fp8_equal(place->key, FP8_EXPERT_DTYPE);
    if (claim->held && (held & FP8_HELD_QUANTIZED || (held && claim->acts_alone)) &&
        fp8_claim_is_false(claim, &self->holdings))
        report(self, place, claim->scope != FP8_ALL_WEIGHTS,
               "does not say how those weights are stored; correct it, or rewrite the model with "
               "fp8conv quantize");
}

static bool visit(void *context, const Fp8JsonPlace *place) {
    Auditor *self = context;
    const Fp8Claim *claim = fp8_claim_at(place);
    if (claim)
        check_claim(self, place, claim);
    if (!fp8_is_quantization_section(place))
        return true;
    check_section(self, place);
    return place->value == self->contents->config.quantization;
}

static bool check_document(Auditor *self, const Fp8Document *document, bool engines_read_it) {
    self->document = document;
    self->engines_read_it = engines_read_it;
    self->has_section = self->has_expert_dtype = false;
    self->suspects = 0;
    fp8_json_walk(document->json, visit, self);
    return self->ok;
}

static bool check_config(Auditor *self) {
    const Fp8Contents *contents = self->contents;
    const unsigned experts = self->holdings.by_scope[FP8_ROUTED_EXPERTS];
    return check_document(self, &contents->checkpoint->config, true) &&
           (self->has_expert_dtype || contents->config.layout != &fp8_block_fp8 ||
            !fp8_experts_default_to_fp4(&contents->config) ||
            (experts & FP8_HELD_QUANTIZED) != FP8_HELD_FP8 ||
            fp8_findings_add(self->findings, self->arena, FP8_FAULT, self->document->path, NULL,
                             "it has no " FP8_EXPERT_DTYPE ", so vLLM will take the FP8 experts "
                             "for FP4; set that to \"fp8\""));
}

static bool check_side_config(Auditor *self, const Fp8Document *document) {
    if (fp8_is_quantization_file(document))
        return self->is_quantized ||
               fp8_findings_add(self->findings, self->arena, FP8_NOTE, document->path, NULL,
                                "it is stale, since no tensor is quantized; remove it");
    const bool is_params = document == fp8_mistral_params(self->contents->checkpoint);
    return check_document(self, document, is_params) &&
           (!is_params || !self->is_for_engines || self->has_section ||
            fp8_findings_add(self->findings, self->arena, FP8_FAULT, document->path, NULL,
                             "it has no quantization_config, so vLLM cannot load the quantized "
                             "weights; rewrite the model with fp8conv quantize --for vllm"));
}

bool fp8_audit_statements(Fp8Findings *findings, Fp8Arena *arena, const Fp8Contents *contents) {
    const Fp8Checkpoint *checkpoint = contents->checkpoint;
    Auditor self = {findings, arena, contents, .ok = true};
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        if (weight->obscured)
            return true; // that is a finding already, and nothing can be held against such a weight
        const Fp8Layout *layout = weight->scales.tensor ? fp8_layout_named(weight->layout) : NULL;
        self.is_for_engines |= layout && layout->for_engines;
        if (weight->shape->rank >= 2 && !weight->companion)
            fp8_holdings_add(&self.holdings, weight->name, fp8_held_as(weight));
    }
    self.is_quantized = self.holdings.by_scope[FP8_ALL_WEIGHTS] & FP8_HELD_QUANTIZED;
    bool ok = check_config(&self);
    for (size_t i = 0; ok && i < checkpoint->side_configs.count; i++)
        ok = check_side_config(&self, &checkpoint->side_configs.items[i]);
    return ok;
}
