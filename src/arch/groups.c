#include "arch/groups.h"

#include "arch/fusion.h"

// SGLang looks up a fused module's parts only in the models that list them.
#define FUSED_NAMES "q_proj>qkv_proj gate_proj>gate_up_proj q_a_proj>fused_qkv_a_proj_with_mqa"

typedef struct {
    const char *name;
    Fp8ConfigGroup *group;
    bool covers_children; // it holds a layer's experts
} Module;

typedef struct {
    Fp8Arena *arena;
    Fp8Names by_name;
    FP8_LIST(Module *) modules;
    Fp8Names groups_by_tail; // of each dotted end of a name; `ambiguous` if they differ
    Fp8ConfigGroup ambiguous;
} Builder;

static bool belongs_in(const Fp8ConfigGroup *group, const Fp8Recipe *recipe) {
    const Fp8Recipe *first = group->weights.items[0]->recipe;
    return fp8_recipes_alike(first, recipe) && first->has_input_scale == recipe->has_input_scale;
}

static bool sort_by_recipe(Fp8ConfigGroups *groups, Fp8Arena *arena, const Fp8Weights *weights) {
    for (size_t i = 0; i < weights->count; i++) {
        size_t k = 0;
        while (k < groups->count && !belongs_in(&groups->items[k], weights->items[i]->recipe))
            k++;
        if ((k == groups->count && !FP8_APPEND(arena, *groups, (Fp8ConfigGroup){0})) ||
            !FP8_APPEND(arena, groups->items[k].weights, weights->items[i]))
            return false;
    }
    return true;
}

// transformers decodes all experts by the first group that has "experts" in a pattern, as the
// shared experts' group has too.
static void put_experts_first(Fp8ConfigGroups *groups) {
    for (size_t i = 0; i < groups->count; i++)
        for (size_t k = 0; k < groups->items[i].weights.count; k++)
            if (fp8_experts_length(groups->items[i].weights.items[k]->name)) {
                const Fp8ConfigGroup first = groups->items[0];
                groups->items[0] = groups->items[i];
                groups->items[i] = first;
                return;
            }
}

static bool add_module(Builder *self, Fp8ConfigGroup *group, const char *name) {
    const size_t experts = fp8_experts_length(name);
    const bool is_parent = fp8_ends_with(name, ".");
    const size_t length = experts ? experts : fp8_module_length(name) - is_parent;
    if (fp8_names_get_joined(&self->by_name, name, length, ""))
        return true;
    Module *module = FP8_NEW(self->arena, Module, 1);
    if (!module || !(name = fp8_arena_copy(self->arena, name, length)))
        return false;
    *module = (Module){name, group, experts || is_parent};
    for (const char *tail = name; tail; tail = strchr(tail, '.'), tail = tail ? tail + 1 : NULL) {
        const Fp8ConfigGroup *other = fp8_names_get(&self->groups_by_tail, tail);
        if (!fp8_names_put(&self->groups_by_tail, self->arena, tail,
                           other && other != group ? &self->ambiguous : group))
            return false;
    }
    return fp8_names_put(&self->by_name, self->arena, name, module) &&
           FP8_APPEND(self->arena, self->modules, module);
}

static bool list_engine_names(Fp8Strings *names, Fp8Arena *arena, const Fp8QuantizedModel *model,
                              const char *name) {
    bool ok = fp8_other_names(names, arena, model, name);
    for (size_t i = 0, others = names->count; ok && i <= others; i++)
        ok = fp8_names_by_rules(names, arena, model->architecture, FUSED_NAMES,
                                i < others ? names->items[i] : name);
    return ok;
}

// The file's own names come first, since an engine's name for a draft layer can be one of them.
static bool find_modules(Builder *self, const Fp8ConfigGroups *groups,
                         const Fp8QuantizedModel *model) {
    Fp8Strings names = {0};
    bool ok = true;
    for (int by_engines = 0; by_engines <= 1; by_engines++)
        for (Fp8ConfigGroup *group = groups->items; group < groups->items + groups->count; group++)
            for (size_t i = 0; ok && i < group->weights.count; i++) {
                const char *name = group->weights.items[i]->name;
                ok = by_engines ? list_engine_names(&names, self->arena, model, name)
                                : add_module(self, group, name);
                for (size_t k = 0; ok && k < names.count; k++)
                    ok = add_module(self, group, names.items[k]);
            }
    return ok;
}

// SGLang takes the size of blocks only from the group that has this target. Names go before it.
static bool add_class_target(Fp8ConfigGroups *groups, Fp8Arena *arena) {
    for (size_t i = 0; groups->count > 1 && i < groups->count; i++) {
        const Fp8Block block = groups->items[i].weights.items[0]->recipe->block;
        if (block.rows != 1 && block.rows != FP8_ALL)
            return FP8_APPEND(arena, groups->items[i].targets, "Linear");
    }
    return true;
}

bool fp8_find_groups(Fp8ConfigGroups *groups, Fp8Arena *arena, const Fp8QuantizedModel *model) {
    Builder self = {.arena = arena};
    Fp8Names listed = {0};
    *groups = (Fp8ConfigGroups){0};
    if (!sort_by_recipe(groups, arena, &model->quantized))
        return false;
    put_experts_first(groups);
    if (groups->count > 1 && !find_modules(&self, groups, model))
        return false;
    for (size_t i = 0; i < self.modules.count; i++) {
        const Module *module = self.modules.items[i];
        const char *tail = fp8_without_wrappers(module->name, strlen(module->name));
        const bool is_unique = fp8_names_get(&self.groups_by_tail, tail) == module->group;
        const char *target = is_unique || module->covers_children
                                 ? fp8_module_pattern(arena, is_unique ? tail : module->name,
                                                      is_unique, module->covers_children)
                                 : module->name;
        if (!target || (!fp8_names_get(&listed, target) &&
                        (!fp8_names_put(&listed, arena, target, target) ||
                         !FP8_APPEND(arena, module->group->targets, target))))
            return false;
    }
    return add_class_target(groups, arena);
}
