#include "arch/architecture.h"

#include <stdlib.h>

#include "arch/diffusion.h"
#include "arch/fusion.h"
#include "arch/roles.h"
#include "base/checked.h"
#include "layout/activations.h"

enum { LONGEST_PATTERN = 512, MOST_NUMBERS = 8 };

// The words of a list that is separated by spaces.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_WORD(word, length, list)                              \
    for (const char *word = (list); (length = strcspn(word, " ")); \
         word += length + (word[length] != '\0'))
// NOLINTEND(bugprone-macro-parentheses)

bool fp8_architecture_start(Fp8Architecture *architecture, Fp8Arena *arena,
                            const Fp8Contents *contents) {
    const cJSON *config = contents->checkpoint->config.json;
    const cJSON *text = fp8_json_get(config, "text_config");
    *architecture = (Fp8Architecture){.contents = contents,
                                      .name = *contents->config.model_type
                                                  ? contents->config.model_type
                                                  : fp8_json_get_string(config, "_class_name"),
                                      .text_type = fp8_json_get_string(text, "model_type"),
                                      .is_diffusion = fp8_is_diffusion(contents)};
    if (!fp8_json_size(&architecture->layer_count,
                       fp8_json_get(cJSON_IsObject(text) ? text : config, "num_hidden_layers")))
        architecture->layer_count = 0;
    return fp8_fused_sets_start(&architecture->fused_sets, arena);
}

// What stands in a pattern for this part of a name: '#', '+', or 0 if it is no number. MTP layers
// follow the model's own, and towers count theirs apart.
static char wildcard_for(const Fp8Architecture *architecture, const char *name, const char *part) {
    const size_t digits = strspn(part, "0123456789");
    if (!digits || (part[digits] && part[digits] != '.'))
        return 0;
    const size_t prefix = (size_t)(part - name);
    const bool in_text_model =
        (prefix == strlen("model.layers.") && fp8_starts_with(name, "model.layers.")) ||
        (prefix == strlen("model.language_model.layers.") &&
         fp8_starts_with(name, "model.language_model.layers."));
    return in_text_model && architecture->layer_count &&
                   strtoull(part, NULL, 10) >= architecture->layer_count
               ? '+'
               : '#';
}

size_t fp8_cached_attention_length(const Fp8Architecture *architecture, const Fp8Weight *weight) {
    const char *name = weight->name;
    const size_t length = fp8_key_module_length(name);
    if (!length || fp8_tower_length(name) || strstr(name, ".linear_attn.") ||
        wildcard_for(architecture, name, name + strcspn(name, "0123456789")) == '+')
        return 0;
    return fp8_layer_kind(architecture->contents, weight) == FP8_LAYER_MTP ? 0 : length;
}

Fp8LayerType *fp8_architecture_add(Fp8Architecture *architecture, Fp8Arena *arena,
                                   const char *name) {
    char pattern[LONGEST_PATTERN];
    size_t size = 0;
    const char *end = name + fp8_module_length(name);
    for (const char *part = name; part <= end && size + 2 < sizeof pattern;
         part += strcspn(part, ".") + 1) {
        const char wildcard = wildcard_for(architecture, name, part);
        const size_t length = wildcard ? 1 : fp8_min(strcspn(part, "."), sizeof pattern - size - 2);
        pattern[size++] = '.';
        memcpy(pattern + size, wildcard ? &wildcard : part, length);
        size += length;
    }
    pattern[size] = '\0';
    Fp8LayerType *type = fp8_names_get(&architecture->types_by_pattern, pattern);
    if (type)
        return type;
    if (!(type = FP8_NEW(arena, Fp8LayerType, 1)) ||
        !(type->pattern = fp8_arena_string(arena, pattern)))
        return NULL;
    type->index = architecture->types.count;
    type->is_draft = fp8_matches_any(pattern, ".mtp.layers.#.* *.+.*");
    architecture->has_draft |= type->is_draft;
    return FP8_APPEND(arena, architecture->types, type) &&
                   fp8_names_put(&architecture->types_by_pattern, arena, type->pattern, type)
               ? type
               : NULL;
}

static bool has_experts(const Fp8Profile *profile) {
    bool found = false;
    for (size_t i = 0; i < profile->trials.count; i++)
        found |= strchr(profile->trials.items[i].keys, '/') != NULL;
    return found;
}

// Lower is better: first by the layers that the profile does not know, then by whether both have
// experts, then by how few layers it has.
static uint64_t misfit_of(const Fp8Architecture *architecture, const Fp8Profile *profile,
                          bool *knows_all) {
    uint64_t unknown = 0;
    for (size_t i = 0; i < architecture->types.count; i++) {
        const Fp8LayerType *type = architecture->types.items[i];
        unknown += type->is_linear && !fp8_matches_any(type->pattern, profile->linear);
    }
    *knows_all = !unknown && fp8_equal(profile->text_type, architecture->text_type);
    const bool is_unlike = has_experts(profile) != !!architecture->usual_experts;
    return (2 * (2 * unknown + !*knows_all) + is_unlike) << 24 | strlen(profile->linear);
}

// Returns through `exact` the engines whose profile knows every layer.
static bool choose(Fp8Architecture *architecture, Fp8Engines *exact, Fp8Arena *arena,
                   const char *catalog, const char *model_type, int place) {
    Fp8Profiles found;
    uint64_t least[FP8_ENGINE_COUNT];
    const Fp8Engines settled = place == FP8_TEXT_PROFILE ? *exact : 0;
    if (!fp8_catalog_find(&found, arena, catalog, model_type))
        return false;
    for (size_t i = 0; i < found.count; i++) {
        const Fp8Engine engine = found.items[i]->engine;
        const Fp8Profile **best = &architecture->profiles[engine][place];
        bool knows_all;
        const uint64_t misfit = misfit_of(architecture, found.items[i], &knows_all);
        // Without a model type, only the layers can tell what a file is.
        if (settled >> engine & 1 || (!*model_type && !knows_all) ||
            (*best && misfit >= least[engine]))
            continue;
        *best = found.items[i];
        least[engine] = misfit;
        *exact |= (Fp8Engines)knows_all << engine;
    }
    return true;
}

static bool add_fused(Fp8Architecture *architecture, Fp8Arena *arena, const Fp8Profile *profile) {
    size_t length;
    EACH_WORD (word, length, profile ? profile->fused : "") {
        char *set = fp8_arena_copy(arena, word, length);
        for (char *comma = set; comma && (comma = strchr(comma, ','));)
            *comma = ' ';
        if (!set || !fp8_fused_sets_add(&architecture->fused_sets, arena, set))
            return false;
    }
    return true;
}

bool fp8_architecture_look_up(Fp8Architecture *architecture, Fp8Arena *arena, const char *catalog) {
    Fp8Engines exact = 0;
    bool ok = (fp8_equal(architecture->name, "*") ||
               choose(architecture, &exact, arena, catalog, architecture->name, FP8_OWN_PROFILE)) &&
              (!*architecture->text_type || choose(architecture, &exact, arena, catalog,
                                                   architecture->text_type, FP8_TEXT_PROFILE)) &&
              choose(architecture, &exact, arena, catalog, "*", FP8_GENERAL_PROFILE) &&
              fp8_fused_sets_add(&architecture->fused_sets, arena, "in_proj_qkv in_proj_z");
    for (Fp8Engine engine = 0; engine < FP8_ENGINE_COUNT; engine++)
        for (int place = 0; ok && place < FP8_PROFILES; place++)
            ok = add_fused(architecture, arena, architecture->profiles[engine][place]);
    return ok;
}

Fp8Label fp8_trial_key(const Fp8Layout *layout, const Fp8Recipe *recipe, Fp8ExpertForm experts) {
    static const char *const forms[] = {"", "/split", "/stacked", "/wide"};
    return fp8_label("%s%s", fp8_recipe_key(layout, recipe).text, forms[experts]);
}

// Wide experts are tried in one recipe of each width, since they ask the same in all.
static const Fp8RecipeTrial *stand_in_for(const Fp8Profile *profile, const char *key) {
    const bool is_packed = strstr(key, "fp4") || strstr(key, "fp6") || strstr(key, "int4");
    return fp8_ends_with(key, "/wide")
               ? fp8_profile_trial(profile, is_packed ? "mxfp4/wide" : "row/wide")
               : NULL;
}

const Fp8RecipeTrial *fp8_architecture_trial(const Fp8Architecture *architecture, Fp8Engine engine,
                                             const char *key) {
    const Fp8Profile *const *profiles = architecture->profiles[engine];
    const Fp8RecipeTrial *own = fp8_profile_trial(profiles[FP8_OWN_PROFILE], key);
    const Fp8RecipeTrial *stand_in = stand_in_for(profiles[FP8_OWN_PROFILE], key);
    if (!own && stand_in && stand_in->loading != FP8_LOADS)
        own = stand_in;
    const Fp8RecipeTrial *text = fp8_profile_trial(profiles[FP8_TEXT_PROFILE], key);
    const Fp8RecipeTrial *other =
        own || text ? text : fp8_profile_trial(profiles[FP8_GENERAL_PROFILE], key);
    static const Fp8RecipeTrial without_draft = {"", FP8_LOADS, ""};
    const Fp8RecipeTrial *trial = other && other->loading != FP8_LOADS ? other : own;
    return trial && trial->loading == FP8_MISREADS_DRAFT && !architecture->has_draft
               ? &without_draft
               : trial;
}

Fp8WideTypes fp8_wide_types(const Fp8Architecture *architecture, Fp8Engines engines,
                            const char *key) {
    Fp8WideTypes wide = {0};
    FP8_EACH_ENGINE (engine, engines)
        for (int place = 0; place < FP8_PROFILES; place++) {
            const Fp8Profile *profile = architecture->profiles[engine][place];
            const Fp8RecipeTrial *trial = fp8_profile_trial(profile, key);
            // A model of this type without its experts has the same other layers.
            if (!trial && !architecture->usual_experts)
                trial = fp8_profile_trial(profile, fp8_label("%s/split", key).text);
            if (!trial)
                trial = stand_in_for(profile, key);
            if (trial)
                wide.lists[wide.count++] = trial->wide;
        }
    return wide;
}

bool fp8_wide_types_have(const Fp8WideTypes *wide, const Fp8LayerType *type) {
    for (size_t i = 0; i < wide->count; i++)
        if (fp8_matches_any(type->pattern, wide->lists[i]))
            return true;
    return false;
}

bool fp8_engine_needs_wide(const Fp8Architecture *architecture, Fp8Engine engine, const char *key,
                           const Fp8LayerType *type) {
    const Fp8WideTypes wide = fp8_wide_types(architecture, 1U << engine, key);
    return fp8_wide_types_have(&wide, type);
}

bool fp8_needs_early_decompression(const Fp8Architecture *architecture, const char *key) {
    return fp8_engine_needs_wide(architecture, FP8_TRANSFORMERS, key,
                                 &(Fp8LayerType){.pattern = "@dequantize"});
}

bool fp8_needs_quantized_draft(const Fp8Architecture *architecture, Fp8Engine engine,
                               const char *key) {
    return fp8_engine_needs_wide(architecture, engine, key, &(Fp8LayerType){.pattern = "@mtp"});
}

// Where a rule's first half ends if it matches whole parts of the name from `at` on; else NULL.
static const char *match_rule(const char **numbers, const Fp8Architecture *architecture,
                              const char *name, const char *at, const char *rule) {
    for (size_t count = 0; *rule != '>'; rule++)
        if (*rule == '#' || *rule == '+') {
            if (wildcard_for(architecture, name, at) != *rule || count == MOST_NUMBERS)
                return NULL;
            numbers[count++] = at;
            at += strspn(at, "0123456789");
        } else if (!*rule || *rule != *at++) {
            return NULL;
        }
    return !*at || *at == '.' ? at : NULL;
}

static bool apply_rule(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                       const char *name, const char *rule, const char *rule_end) {
    const char *end = name + fp8_module_length(name);
    const char *numbers[MOST_NUMBERS + 1];
    for (const char *at = name; at < end; at += strcspn(at, ".") + 1) {
        const char *rest =
            match_rule(memset(numbers, 0, sizeof numbers), architecture, name, at, rule);
        if (!rest || rest > end)
            continue;
        Fp8Text text = {0};
        const char **number = numbers;
        fp8_text_append(&text, name, (size_t)(at - name));
        for (const char *to = strchr(rule, '>') + 1; to < rule_end; to++)
            if ((*to == '#' || *to == '+') && *number) {
                fp8_text_append(&text, *number, strspn(*number, "0123456789"));
                number++;
            } else {
                fp8_text_append(&text, to, 1);
            }
        fp8_text_append(&text, rest, rule_end[-1] == '.' ? 0 : (size_t)(end - rest));
        const char *alias = fp8_text_finish(&text, arena);
        const size_t length = (size_t)(end - name);
        return alias && ((strlen(alias) == length && strncmp(alias, name, length) == 0) ||
                         FP8_APPEND(arena, *names, alias));
    }
    return true;
}

bool fp8_names_by_rules(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                        const char *rules, const char *name) {
    size_t length;
    EACH_WORD (rule, length, rules)
        if (!apply_rule(names, arena, architecture, name, rule, rule + length))
            return false;
    return true;
}

bool fp8_engine_names(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                      Fp8Engine engine, const char *name) {
    for (int place = 0; place < FP8_PROFILES; place++) {
        const Fp8Profile *profile = architecture->profiles[engine][place];
        if (profile && !fp8_names_by_rules(names, arena, architecture, profile->names, name))
            return false;
    }
    return true;
}

bool fp8_engine_unstored(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                         Fp8Engine engine) {
    const Fp8Profile *profile = architecture->profiles[engine][FP8_OWN_PROFILE];
    size_t length;
    EACH_WORD (word, length, profile ? profile->unstored : "") {
        const char *name = fp8_arena_copy(arena, word, length);
        if (!name || !FP8_APPEND(arena, *names, name))
            return false;
    }
    return true;
}
