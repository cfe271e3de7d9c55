// A wide linear layer that the ignore list misses is loaded with uninitialised scales. Loaders
// match the list against their own module names, which may differ from the file's by a wrapper's
// prefix.
#include "arch/fusion.h"
#include "arch/loaders.h"
#include "base/checked.h"

#define WRAPPERS "model.* language_model.* transformer.* bert.* roberta.* distilbert.*"

// Modules that a file does not name, by a tensor that betrays them: heads tied to an embedding.
static const struct {
    const char *glob, *module;
} unnamed[] = {
    {"*", "lm_head"},
    {"*cls.predictions.*", "cls.predictions.decoder"},
    {"lm_head.dense.*", "lm_head.decoder"},
    {"head.dense.*", "decoder"},
    {"predictions.dense.*", "predictions.decoder"},
    {"generator_predictions.*", "generator_lm_head"},
    {"vocab_transform.*", "vocab_projector"},
    {"model.encoder.conv1.*", "proj_out"},
};

// Wide weights that transformers moves to another module as it loads them.
static const struct {
    const char *glob;
    const char *new_tail; // the end of that module's name; NULL if it is the old one's parent
} moved[] = {
    {"*.block_sparse_moe.gate.weight", "mlp.router"}, // Phi-MoE's router
    {"*.block_sparse_moe.input_linear.weight", NULL}, // GraniteMoE's experts
};

// The end of a module's name, or with `covers_children` of its parent's.
typedef struct Pattern {
    const char *tail;
    bool covers_children, hits_quantized;
    const struct Pattern *parent; // if there is one, this is needed only where that cannot be used
} Pattern;

typedef struct {
    Fp8Arena *arena;
    Fp8Strings *ignored;
    Fp8Names listed, patterns_by_tail;
    FP8_LIST(Pattern *) patterns;
} Builder;

static bool add_name(Builder *self, const char *name, size_t length) {
    if (fp8_names_get_joined(&self->listed, name, length, ""))
        return true;
    const char *copy = fp8_arena_copy(self->arena, name, length);
    return copy && fp8_names_put(&self->listed, self->arena, copy, copy) &&
           FP8_APPEND(self->arena, *self->ignored, copy);
}

// NULL if memory ran out.
static const Pattern *add_pattern(Builder *self, const char *name, size_t length, Pattern kind) {
    const char *end = name + length;
    while (fp8_matches_any(name, WRAPPERS) && strchr(name, '.') < end)
        name = strchr(name, '.') + 1;
    Pattern *pattern =
        fp8_names_get_joined(&self->patterns_by_tail, name, (size_t)(end - name), "");
    if (pattern)
        return pattern;
    pattern = FP8_NEW(self->arena, Pattern, 1);
    if (!pattern || !(kind.tail = fp8_arena_copy(self->arena, name, (size_t)(end - name))))
        return NULL;
    *pattern = kind;
    return fp8_names_put(&self->patterns_by_tail, self->arena, pattern->tail, pattern) &&
                   FP8_APPEND(self->arena, self->patterns, pattern)
               ? pattern
               : NULL;
}

// Loaders drop some of the wrappers within a tower.
static bool add_tower_member(Builder *self, const char *name, size_t module) {
    size_t inner = fp8_tower_length(name);
    const Pattern *tower = add_pattern(self, name, inner, (Pattern){.covers_children = true});
    while (fp8_tower_length(name + inner + 1))
        inner += 1 + fp8_tower_length(name + inner + 1);
    return tower && (inner + 1 >= module || add_pattern(self, name + inner + 1, module - inner - 1,
                                                        (Pattern){.parent = tower}));
}

static void mark_hit(const Builder *self, const char *name, size_t length) {
    for (const char *tail = name; tail;) {
        const size_t rest = length - (size_t)(tail - name);
        Pattern *pattern = fp8_names_get_joined(&self->patterns_by_tail, tail, rest, "");
        if (pattern)
            pattern->hits_quantized = true;
        tail = memchr(tail, '.', rest);
        tail = tail ? tail + 1 : NULL;
    }
}

static bool add_moved(Builder *self, const char *name, bool with_patterns) {
    for (size_t i = 0; i < FP8_COUNT(moved); i++) {
        const char *tail = moved[i].new_tail;
        if (!fp8_matches_any(name, moved[i].glob))
            continue;
        if (tail)
            return !with_patterns || add_pattern(self, tail, strlen(tail), (Pattern){0});
        const char *parent_end = memrchr(name, '.', fp8_module_length(name));
        return add_name(self, name, (size_t)(parent_end - name));
    }
    return true;
}

static bool add_wide(Builder *self, const Fp8WideWeight *wide, bool with_patterns) {
    const char *name = wide->weight->name;
    const size_t module = fp8_module_length(name);
    const size_t experts = fp8_ends_with(name, "bias") ? 0 : fp8_experts_length(name);

    const bool is_module = module < strlen(name) && wide->weight->shape.rank == 2;
    if (is_module && !add_name(self, name, module))
        return false;
    if (!add_moved(self, name, with_patterns))
        return false;
    if (!with_patterns)
        return !experts || add_name(self, name, experts);
    if (wide->role == FP8_ROLE_TOWER)
        return add_tower_member(self, name, is_module ? module : 0);
    if (experts)
        return add_pattern(self, name, experts, (Pattern){.covers_children = true});
    // No loader takes an embedding table for a linear layer, or renames a top-level head.
    return !is_module || fp8_matches_any(name, "lm_head.weight *embed_tokens.weight") ||
           add_pattern(self, name, module, (Pattern){0});
}

static bool add_unnamed(Builder *self, const Fp8QuantizedModel *model, bool with_patterns) {
    const Fp8Weights *weights = &model->contents->weights;
    for (size_t row = 0; row < FP8_COUNT(unnamed); row++) {
        const char *module = unnamed[row].module;
        bool wanted = false;
        for (size_t i = 0; !wanted && i < weights->count; i++)
            wanted = fp8_matches_any(weights->items[i]->name, unnamed[row].glob);
        for (size_t i = 0; wanted && i < model->quantized.count; i++) {
            const char *name = model->quantized.items[i]->name;
            wanted = !fp8_starts_with(name, module) || !fp8_equal(name + strlen(module), ".weight");
        }
        if (wanted && !add_name(self, module, strlen(module)))
            return false;
    }
    const bool wrapped = fp8_json_get(model->contents->checkpoint->config.json, "text_config");
    return !with_patterns || !wrapped ||
           add_pattern(self, "lm_head", strlen("lm_head"), (Pattern){0});
}

static const char *spell(Fp8Arena *arena, const Pattern *pattern) {
    Fp8Text text = {0};
    fp8_text_add(&text, "re:(.*\\.)?");
    for (const char *at = pattern->tail; *at; at++)
        fp8_text_print(&text, "%s%c", strchr(".^$*+?()[]{}|\\", *at) ? "\\" : "", *at);
    fp8_text_add(&text, pattern->covers_children ? "\\..*" : "$");
    return fp8_text_finish(&text, arena);
}

bool fp8_ignore_list(Fp8Strings *ignored, Fp8Arena *arena, const Fp8QuantizedModel *model) {
    const bool with_patterns = model->layout->has_groups;
    Builder self = {.arena = arena, .ignored = ignored};
    for (size_t i = 0; i < model->wide.count; i++)
        if (!add_wide(&self, &model->wide.items[i], with_patterns))
            return false;
    if (!add_unnamed(&self, model, with_patterns))
        return false;
    for (size_t i = 0; self.patterns.count && i < model->quantized.count; i++) {
        const char *name = model->quantized.items[i]->name;
        mark_hit(&self, name, fp8_module_length(name));
        mark_hit(&self, name, fp8_experts_length(name));
        if (!fp8_experts_length(name))
            mark_hit(&self, name, fp8_tower_length(name));
    }
    for (size_t i = 0; i < self.patterns.count; i++) {
        const Pattern *pattern = self.patterns.items[i];
        if (pattern->hits_quantized || (pattern->parent && !pattern->parent->hits_quantized))
            continue;
        const char *text = spell(arena, pattern);
        if (!text || !FP8_APPEND(arena, *ignored, text))
            return false;
    }
    fp8_strings_sort(ignored);
    return true;
}
