// A wide linear layer that the ignore list misses is loaded with uninitialised scales. Loaders
// match the list against their own module names, which may differ from the file's by a wrapper's
// prefix.
#include "arch/ignore_list.h"

#include "arch/fusion.h"
#include "base/checked.h"

// For architectures that the catalog lacks: heads that are tied to an embedding, and so in no file,
// by a tensor that betrays them.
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

// The end of a module's name, or with `covers_children` of its parent's.
typedef struct Pattern {
    const char *tail;
    bool covers_children, hits_quantized;
    const struct Pattern *parent; // if there is one, this is needed only where that cannot be used
} Pattern;

typedef struct {
    Fp8Arena *arena;
    const Fp8QuantizedModel *model;
    Fp8Strings *ignored;
    Fp8Names listed, patterns_by_tail;
    Fp8Names quantized; // under any engine's name, with the modules that hold quantized experts
    FP8_LIST(Pattern *) patterns;
} Builder;

static bool add_name(Builder *self, const char *name, size_t length) {
    if (fp8_names_get_joined(&self->listed, name, length, "") ||
        fp8_names_get_joined(&self->quantized, name, length, ""))
        return true;
    const char *copy = fp8_arena_copy(self->arena, name, length);
    return copy && fp8_names_put(&self->listed, self->arena, copy, copy) &&
           FP8_APPEND(self->arena, *self->ignored, copy);
}

// NULL if memory ran out.
static const Pattern *add_pattern(Builder *self, const char *name, size_t length, Pattern kind) {
    const char *end = name + length;
    name = fp8_without_wrappers(name, length);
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

static bool add_stored(Builder *self, const Fp8WideWeight *wide) {
    const char *name = wide->weight->name;
    const size_t module = fp8_module_length(name);
    const size_t experts = fp8_ends_with(name, "bias") ? 0 : fp8_experts_length(name);
    const bool is_module = module < strlen(name) && wide->weight->shape->rank == 2;
    if (is_module && !add_name(self, name, module))
        return false;
    if (!self->model->layout->has_groups)
        return !experts || add_name(self, name, experts);
    // A projector can be a linear layer itself.
    if (wide->role == FP8_ROLE_TOWER && fp8_tower_length(name) < module)
        return add_tower_member(self, name, is_module ? module : 0);
    if (experts)
        return add_pattern(self, name, experts, (Pattern){.covers_children = true});
    // No loader takes an embedding table for a linear layer, or renames a top-level head.
    return !is_module || fp8_matches_any(name, "lm_head.weight " FP8_EMBEDDING_TABLES) ||
           add_pattern(self, name, module, (Pattern){0});
}

static bool add_other_name(Builder *self, const char *name) {
    const bool covers_children = fp8_ends_with(name, ".");
    const size_t length = strlen(name) - covers_children;
    // An engine's name for a draft's experts can be the file's for the model's own.
    if (fp8_names_get_joined(&self->quantized, name, fp8_experts_length(name), ""))
        return true;
    if (!self->model->layout->has_groups)
        return add_name(self, name, length);
    if (fp8_tower_length(name) && !covers_children)
        return add_tower_member(self, name, length);
    return add_name(self, name, length) &&
           add_pattern(self, name, length, (Pattern){.covers_children = covers_children});
}

static bool add_unstored(Builder *self) {
    const Fp8Architecture *architecture = self->model->architecture;
    const Fp8Weights *weights = &architecture->contents->weights;
    Fp8Strings names = {0};
    bool ok = true;
    for (size_t row = 0; ok && row < FP8_COUNT(unnamed); row++) {
        bool wanted = false;
        for (size_t i = 0; !wanted && i < weights->count; i++)
            wanted = fp8_matches_any(weights->items[i]->name, unnamed[row].glob);
        ok = !wanted || FP8_APPEND(self->arena, names, unnamed[row].module);
    }
    FP8_EACH_ENGINE (engine, self->model->engines)
        ok = ok && fp8_engine_unstored(&names, self->arena, architecture, engine);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = add_name(self, names.items[i], strlen(names.items[i]));
    const bool wrapped =
        fp8_json_get(architecture->contents->checkpoint->config.json, "text_config");
    return ok && (!self->model->layout->has_groups || !wrapped ||
                  add_pattern(self, "lm_head", strlen("lm_head"), (Pattern){0}));
}

// Gathers every name of the quantized modules, which nothing on the list may match.
static bool find_quantized(Builder *self, Fp8Strings *all) {
    Fp8Strings names = {0};
    for (size_t i = 0; i < self->model->quantized.count; i++) {
        const char *stored = self->model->quantized.items[i]->name;
        if (!fp8_other_names(&names, self->arena, self->model, stored) ||
            !FP8_APPEND(self->arena, names, stored))
            return false;
        for (size_t k = 0; k < names.count; k++) {
            const char *name = names.items[k];
            const size_t experts = fp8_experts_length(name);
            const size_t length = experts ? experts : fp8_module_length(name);
            if (fp8_names_get_joined(&self->quantized, name, length, ""))
                continue;
            const char *module = fp8_arena_copy(self->arena, name, length);
            if (!module || !fp8_names_put(&self->quantized, self->arena, module, module) ||
                !FP8_APPEND(self->arena, *all, module))
                return false;
        }
    }
    return true;
}

bool fp8_ignore_list(Fp8Strings *ignored, Fp8Arena *arena, const Fp8QuantizedModel *model) {
    Builder self = {.arena = arena, .model = model, .ignored = ignored};
    Fp8Strings quantized = {0};
    Fp8Strings names = {0};
    bool ok = find_quantized(&self, &quantized);
    for (size_t i = 0; ok && i < model->wide.count; i++) {
        ok = add_stored(&self, &model->wide.items[i]) &&
             fp8_other_names(&names, arena, model, model->wide.items[i].weight->name);
        for (size_t k = 0; ok && k < names.count; k++)
            ok = add_other_name(&self, names.items[k]);
    }
    if (!ok || !add_unstored(&self))
        return false;
    for (size_t i = 0; i < quantized.count; i++) {
        const char *name = quantized.items[i];
        mark_hit(&self, name, strlen(name));
        mark_hit(&self, name, fp8_tower_length(name));
    }
    for (size_t i = 0; i < self.patterns.count; i++) {
        const Pattern *pattern = self.patterns.items[i];
        if (pattern->hits_quantized || (pattern->parent && !pattern->parent->hits_quantized))
            continue;
        const char *text = fp8_module_pattern(arena, pattern->tail, true, pattern->covers_children);
        if (!text || !FP8_APPEND(arena, *ignored, text))
            return false;
    }
    fp8_strings_sort(ignored);
    return true;
}
