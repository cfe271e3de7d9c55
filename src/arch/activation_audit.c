#include "arch/activation_audit.h"

#include "arch/module_list.h"
#include "base/checked.h"
#include "layout/activations.h"

#define REMEDY "correct the config, or rewrite the model with fp8conv quantize"

typedef struct {
    Fp8Findings *findings;
    Fp8Arena *arena;
    const Fp8Architecture *architecture;
} Auditor;

// A module's name counts before its class.
static bool is_target(Fp8ModuleList *own, Fp8ModuleList *all, const char *module) {
    return fp8_surely_lists(own, module) ||
           (fp8_names_get(&own->exact, "Linear") && !fp8_may_list(all, module));
}

// `own` has the targets of the groups that need this scale, and `all` those of every group. Both
// are NULL if every weight needs it.
static bool check_inputs_of(const Auditor *self, const char *suffix, Fp8ModuleList *own,
                            Fp8ModuleList *all) {
    const Fp8Contents *contents = self->architecture->contents;
    const Fp8Names *tensors = &contents->checkpoint->tensors;
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        const size_t length = fp8_module_length(weight->name);
        if (!weight->scales.tensor || weight->obscured || !weight->name[length] ||
            fp8_names_get_joined(tensors, weight->name, length, suffix) ||
            fp8_names_get_joined(tensors, weight->name, length, ".activation_scale") ||
            (own && !is_target(own, all, fp8_label("%.*s", (int)length, weight->name).text)))
            continue;
        if (!fp8_findings_add(
                self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight), weight->name,
                "the config has static activations, but its input scale is missing; " REMEDY))
            return false;
    }
    return true;
}

static bool check_inputs(const Auditor *self) {
    const Fp8Config *config = &self->architecture->contents->config;
    const cJSON *groups = fp8_json_get(config->quantization, "config_groups");
    const char *first = fp8_config_input_scale(config);
    if (!first)
        return true;
    if (!config->layout || !config->layout->has_groups || !groups->child->next)
        return check_inputs_of(self, first, NULL, NULL);
    Fp8ModuleList all = {0};
    Fp8ModuleList plain = {0};
    Fp8ModuleList global = {0};
    FP8_JSON_EACH (group, groups) {
        const cJSON *targets = fp8_json_get(group, "targets");
        const char *suffix = fp8_group_input_scale(group);
        if (!fp8_module_list_add(&all, self->arena, targets, FP8_ENTRIES_WHOLE) ||
            (suffix && !fp8_module_list_add(fp8_equal(suffix, FP8_INPUT_SCALE) ? &plain : &global,
                                            self->arena, targets, FP8_ENTRIES_WHOLE)))
            return false;
    }
    return check_inputs_of(self, FP8_INPUT_SCALE, &plain, &all) &&
           check_inputs_of(self, FP8_INPUT_GLOBAL_SCALE, &global, &all);
}

// `kind` is k or v. Writers have used each of these spellings.
static bool has_cache_scale(const Fp8Names *tensors, const char *name, size_t length, char kind) {
    const Fp8Label suffixes[] = {fp8_label(".%c_scale", kind),
                                 fp8_label(".attn.%c_scale", kind),
                                 fp8_label(".%c_proj.%c_scale", kind, kind),
                                 fp8_label(".qkv_proj.%c_scale", kind),
                                 fp8_label(".%c_proj.output_scale", kind),
                                 {".kv_scale"}};
    bool found = false;
    for (size_t i = 0; i < FP8_COUNT(suffixes); i++)
        found |= fp8_names_get_joined(tensors, name, length, suffixes[i].text) != NULL;
    return found;
}

static bool check_cache(const Auditor *self) {
    const Fp8Contents *contents = self->architecture->contents;
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        const size_t length = fp8_cached_attention_length(self->architecture, weight);
        for (const char *kind = "kv"; length && *kind; kind++)
            if (!has_cache_scale(&contents->checkpoint->tensors, weight->name, length, *kind) &&
                !fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight),
                                  weight->name,
                                  "the config has a kv_cache_scheme, but this attention's %c_scale "
                                  "is missing; " REMEDY,
                                  *kind))
                return false;
    }
    return true;
}

bool fp8_audit_activations(Fp8Findings *findings, Fp8Arena *arena,
                           const Fp8Architecture *architecture) {
    const Auditor self = {findings, arena, architecture};
    return check_inputs(&self) &&
           (!fp8_config_has_cache_scales(&architecture->contents->config) || check_cache(&self));
}
