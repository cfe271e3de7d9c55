#include "arch/audit.h"

#include "arch/activation_audit.h"
#include "arch/claims.h"
#include "arch/fusion.h"
#include "arch/module_list.h"
#include "arch/roles.h"
#include "layout/sdnq.h"

typedef struct {
    Fp8Findings *findings;
    Fp8Arena *arena;
    const Fp8Architecture *architecture;
    Fp8Engines engines;
    Fp8ModuleList ignored, targets;
} Auditor;

// Experts are looked up by their module, or by their first projection.
static bool may_list_name(Fp8ModuleList *list, const char *name) {
    return fp8_ends_with(name, ".")
               ? fp8_may_list(list, fp8_label("%.*s", (int)strlen(name) - 1, name).text) ||
                     fp8_may_list(list, fp8_label("%s0.gate_proj", name).text)
               : fp8_may_list(list, name);
}

// Sets `listed` if the list has any engine's name for a wide weight, and notes each of the named
// engines that will not find its own.
static bool check_other_names(bool *listed, Auditor *self, const Fp8Weight *weight) {
    for (Fp8Engine engine = 0; engine < FP8_ENGINE_COUNT; engine++) {
        Fp8Strings names = {0};
        bool found = false;
        if (!fp8_engine_names(&names, self->arena, self->architecture, engine, weight->name))
            return false;
        for (size_t i = 0; i < names.count; i++)
            found |= may_list_name(&self->ignored, names.items[i]);
        *listed |= found;
        if (names.count && !found && self->engines >> engine & 1 &&
            !fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight),
                              weight->name,
                              "it is wide, but %s calls it %s, which the config's ignore list "
                              "lacks; add that to the list",
                              fp8_engines_label(1U << engine).text, names.items[0]))
            return false;
    }
    return true;
}

static bool check_unstored(Auditor *self) {
    const Fp8Contents *contents = self->architecture->contents;
    const bool is_tied =
        !cJSON_IsFalse(fp8_json_get(contents->checkpoint->config.json, "tie_word_embeddings"));
    FP8_EACH_ENGINE (engine, is_tied && contents->config.layout->has_groups ? self->engines : 0) {
        Fp8Strings names = {0};
        if (!fp8_engine_unstored(&names, self->arena, self->architecture, engine))
            return false;
        // Each class of the model has a head of its own, and one of them is this checkpoint's.
        bool found = !names.count;
        for (size_t i = 0; i < names.count; i++)
            found |= fp8_may_list(&self->ignored, names.items[i]) ||
                     fp8_names_get_joined(&contents->checkpoint->tensors, names.items[i],
                                          strlen(names.items[i]), ".weight_scale");
        if (!found &&
            !fp8_findings_add(
                self->findings, self->arena, FP8_FAULT, contents->config.path, NULL,
                "its ignore list lacks the tied head %s, for which %s will expect a scale; add it",
                names.items[0], fp8_engines_label(1U << engine).text))
            return false;
    }
    return true;
}

// Engines build the rest wide without a look at the ignore list.
static bool may_be_quantized(const Fp8Contents *contents, const Fp8Weight *weight) {
    const Fp8LayerKind kind = fp8_layer_kind(contents, weight);
    return (fp8_layer_role(kind) != FP8_ROLE_NOT_LINEAR || fp8_layer_is_stack(kind)) &&
           !strstr(weight->name, ".indexer.weights_proj.");
}

static bool check_modules(Auditor *self, Fp8ModuleList *targets) {
    Fp8Findings *findings = self->findings;
    Fp8Arena *arena = self->arena;
    const Fp8Contents *contents = self->architecture->contents;
    Fp8ModuleList *ignored = &self->ignored;
    const bool targets_all = !targets || fp8_names_get(&targets->exact, "Linear");
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        const bool is_wide = fp8_dtype_is_wide(weight->codes.tensor->dtype);
        bool listed = false;
        if (!fp8_keep_going(arena->cancel, arena->error))
            return false;
        if (is_wide && targets_all && weight->shape->rank >= 2 &&
            may_be_quantized(contents, weight) && !check_other_names(&listed, self, weight))
            return false;
        if (weight->shape->rank != 2 || !fp8_ends_with(weight->name, ".weight"))
            continue;
        const char *module = fp8_arena_copy(arena, weight->name, fp8_module_length(weight->name));
        if (!module)
            return false;
        const char *fault = NULL;
        if (weight->layout && fp8_surely_lists(ignored, module))
            fault = "it is quantized, but the config's ignore list names it; take it off that list";
        if (weight->layout && !targets_all && !fp8_may_list(targets, module) &&
            !fp8_names_get(&targets->exact, "Embedding"))
            fault = "it is quantized, but none of the config's targets matches it; add it to them";
        // The fp8 layout's loaders pass over the head by themselves.
        const bool is_head = targets && fp8_equal(module, "lm_head");
        if (is_wide && !listed &&
            (is_head || fp8_layer_kind(contents, weight) == FP8_LAYER_LINEAR) &&
            !fp8_may_list(ignored, module) && (targets_all || fp8_surely_lists(targets, module)))
            fault = "it is wide, but the config's ignore list lacks it, so loaders will expect a "
                    "scale; add it to that list";
        if (fault && !fp8_findings_add(findings, arena, FP8_FAULT, fp8_weight_path(weight),
                                       weight->name, "%s", fault))
            return false;
    }
    return true;
}

static bool check_sdnq_list(Auditor *self) {
    const Fp8Contents *contents = self->architecture->contents;
    if (!fp8_module_list_add(&self->ignored, self->arena,
                             fp8_json_get(contents->config.quantization, FP8_SDNQ_WIDE_LIST),
                             FP8_ENTRIES_SDNQ))
        return false;
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        if (weight->shape->rank != 2 ||
            (!weight->layout &&
             fp8_layer_role(fp8_layer_kind(contents, weight)) != FP8_ROLE_LINEAR) ||
            (weight->layout ? !fp8_surely_lists(&self->ignored, weight->name)
                            : fp8_may_list(&self->ignored, weight->name)))
            continue;
        if (!fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight),
                              weight->name, "it is %s",
                              weight->layout
                                  ? "quantized, but modules_to_not_convert names it, so diffusers "
                                    "will not apply its scale; take it off that list"
                                  : "wide, but modules_to_not_convert lacks it, so diffusers will "
                                    "expect a scale; add it to that list"))
            return false;
    }
    return true;
}

static bool check_ignore_list(Auditor *self) {
    Fp8Arena *arena = self->arena;
    const Fp8Contents *contents = self->architecture->contents;
    const cJSON *json = contents->config.quantization;
    const Fp8Layout *layout = contents->config.layout;
    if (!layout || !layout->lists_wide || contents->config.has_other_names)
        return true;
    if (layout == &fp8_sdnq)
        return check_sdnq_list(self);
    const bool by_targets = layout->has_groups;
    if (fp8_json_get(json, "quantized_layers"))
        return true; // ModelOpt's mixed precision lists what is quantized instead
    bool ok =
        fp8_module_list_add(&self->ignored, arena, fp8_json_get(json, "ignore"),
                            by_targets ? FP8_ENTRIES_WHOLE : FP8_ENTRIES_FRAGMENTS) &&
        fp8_module_list_add(&self->ignored, arena, fp8_json_get(json, "exclude_modules"),
                            FP8_ENTRIES_FRAGMENTS) &&
        fp8_module_list_add(&self->ignored, arena, fp8_json_get(json, "modules_to_not_convert"),
                            FP8_ENTRIES_FRAGMENTS) &&
        fp8_module_list_add(&self->ignored, arena, fp8_json_get(json, "ignored_layers"),
                            FP8_ENTRIES_FRAGMENTS);
    FP8_JSON_EACH (group, fp8_json_get(json, "config_groups"))
        ok = ok && fp8_module_list_add(&self->targets, arena, fp8_json_get(group, "targets"),
                                       FP8_ENTRIES_WHOLE);
    return ok && check_modules(self, by_targets ? &self->targets : NULL) && check_unstored(self);
}

static bool has_groups(const Fp8Config *config) {
    return config->layout && config->layout->has_groups;
}

// What a config says about the names of tensors.
typedef struct {
    const Fp8Layout *layout;
    const char *format;
    bool has_blocks, has_fp4_experts;
} Spelling;

// Integers of 8 bits may be packed into words too.
static bool needs_packed_name(const Fp8Weight *weight) {
    const Fp8Dtype *dtype = fp8_weight_dtype(weight);
    return dtype->bits < 8 ||
           (fp8_format_is_integer(dtype->format) && weight->codes.tensor->dtype->bits > 8);
}

// Each method's loaders know one spelling, and pass over any other.
static bool is_misspelt(const Spelling *spelling, const Fp8Weight *weight) {
    const Fp8Layout *layout = spelling->layout;
    const char *scales = weight->scales.tensor->name;
    // Loaders of blocks take either of DeepSeek's names, and the usual one only for FP4 experts.
    if (!layout || !layout->checks_suffixes)
        return spelling->has_blocks &&
               !(weight->codes.format == FP8_E2M1 && spelling->has_fp4_experts) &&
               fp8_ends_with(scales, fp8_compressed_tensors.scale_suffix);
    const bool wants_packed = needs_packed_name(weight) && *layout->packed_suffix;
    return !fp8_ends_with(scales, layout->scale_suffix) ||
           wants_packed != fp8_ends_with(weight->codes.tensor->name, FP8_PACKED_SUFFIX);
}

static const char *spelling_fault(const Spelling *spelling, const Fp8Weight *weight) {
    const char *format = spelling->format;
    if (fp8_matches_any(format, "*-quantized") &&
        needs_packed_name(weight) != !!strstr(format, "pack"))
        return "its width is not that of the config's format";
    return is_misspelt(spelling, weight)
               ? "its tensors are not named as the config's method names them, so loaders will "
                 "miss its scale"
               : NULL;
}

static bool check_spellings(Fp8Findings *findings, Fp8Arena *arena, const Fp8Contents *contents) {
    const Fp8Config *config = &contents->config;
    const Spelling spelling = {
        config->layout,
        has_groups(config) ? fp8_json_get_string(config->quantization, "format") : "",
        cJSON_IsArray(fp8_json_get(config->quantization, "weight_block_size")),
        fp8_claims_fp4_experts(config->quantization)};
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        if (!weight->scales.tensor || weight->obscured)
            continue;
        const char *fault = spelling_fault(&spelling, weight);
        if (fault &&
            !fp8_findings_add(findings, arena, FP8_FAULT, fp8_weight_path(weight), weight->name,
                              "%s; correct the config, or rewrite the model with fp8conv quantize",
                              fault))
            return false;
    }
    return true;
}

static bool check_partners(Fp8Findings *findings, Fp8Arena *arena,
                           const Fp8Architecture *architecture) {
    const Fp8Contents *contents = architecture->contents;
    Fp8Names firsts = {0};
    for (size_t i = 0; i < contents->weights.count; i++) {
        const Fp8Weight *weight = contents->weights.items[i];
        if (weight->shape->rank < 2 || weight->obscured ||
            !fp8_ends_with(weight->name, ".weight") || !fp8_may_be_fused(weight))
            continue;
        const Fp8Weight *first = fp8_fusion_join(
            &firsts, arena, fp8_uniform_key(&architecture->fused_sets, weight->name), weight);
        if (!first)
            return false;
        // Loaders cast a weight that has no scale, whatever its type.
        if ((weight->scales.tensor || first->scales.tensor) &&
            fp8_weight_dtype(weight) != fp8_weight_dtype(first) &&
            !fp8_findings_add(findings, arena, FP8_FAULT, fp8_weight_path(weight), weight->name,
                              "it is %s and its fused partner %s is %s; engines need both alike, "
                              "so quantize the original again",
                              fp8_weight_dtype(weight)->name, first->name,
                              fp8_weight_dtype(first)->name))
            return false;
    }
    return true;
}

bool fp8_audit(Fp8Findings *findings, Fp8Arena *arena, const Fp8Architecture *architecture,
               Fp8Engines engines) {
    const Fp8Contents *contents = architecture->contents;
    const Fp8Config *config = &contents->config;
    bool has_scaled = false;
    for (size_t i = 0; i < contents->weights.count; i++)
        has_scaled |=
            contents->weights.items[i]->scales.tensor || contents->weights.items[i]->obscured;
    if (config->quantization && !has_scaled)
        return fp8_findings_add(
            findings, arena, FP8_FAULT, config->path, NULL,
            "it has a quantization_config, but no tensor is quantized; remove it");
    if (contents->checkpoint->config.json && !config->quantization && has_scaled &&
        !fp8_findings_add(findings, arena, FP8_FAULT, config->path, NULL,
                          "it has no quantization_config, so loaders will ignore the weights' "
                          "scales; restore it, or run fp8conv dequantize"))
        return false;
    Auditor self = {findings, arena, architecture, .engines = engines};
    return check_ignore_list(&self) &&
           (!(self.ignored.has_unread || self.targets.has_unread) ||
            fp8_findings_add(findings, arena, FP8_NOTE, config->path, NULL,
                             "its lists of modules have patterns that are broken or too intricate "
                             "to follow, so they are checked only in part")) &&
           check_spellings(findings, arena, contents) &&
           fp8_audit_activations(findings, arena, architecture) &&
           (!contents->fuses_layers || check_partners(findings, arena, architecture));
}
