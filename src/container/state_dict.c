#include "container/state_dict.h"

#include <inttypes.h>

#include "base/checked.h"
#include "container/torch_tensor.h"

#define SAVE_WEIGHTS "save the model's state_dict() alone"

// A step is a look at one value, or a byte of a name.
enum { MAX_DEPTH = 64, STEPS_PER_BYTE = 256, MAX_STEPS = 200000000, STEPS_PER_NAME = 256 };

#define HOLDS_NO_DATA UINT32_MAX // as a value's `visit`

// Where training programs keep the weights. The first that has any is taken.
static const char *const wrappers[] = {
    "state_dict", "model_state_dict", "model_state", "model", "module",    "net",
    "network",    "params_ema",       "params",      "ema",   "model_ema", "ema_state_dict",
};

typedef Fp8PickleValue Value;

typedef struct {
    Fp8StateDict *found;
    Fp8Arena *arena;
    Fp8Names names;
    Fp8PickleValues pending;
    uint64_t steps, most_steps;
    uint32_t searches;
} Finder;

static bool spend(Finder *self, uint64_t steps) {
    return (self->steps += steps) <= self->most_steps ||
           FP8_FAIL(self->arena->error,
                    "its objects hold one another so often that listing them is over the limit of "
                    "%" PRIu64 " steps; " SAVE_WEIGHTS,
                    self->most_steps);
}

static bool add_pending(Finder *self, Value *value) {
    if (!value || value->kind < FP8_PICKLE_TUPLE || value->visit == self->searches ||
        value->visit == HOLDS_NO_DATA)
        return true;
    value->visit = self->searches;
    return FP8_APPEND(self->arena, self->pending, value);
}

// Without recursion, since objects beside the weights may be of any depth and have cycles.
static bool search(bool *has_data, Finder *self, Value *start) {
    Fp8PickleValues *pending = &self->pending;
    self->searches++;
    pending->count = 0;
    *has_data = false;
    bool ok = spend(self, 1) && add_pending(self, start);
    for (size_t next = 0; ok && next < pending->count; next++) {
        const Value *value = pending->items[next];
        if ((*has_data = fp8_torch_is_data(value)))
            return true;
        ok = spend(self, value->items.count + 1 + strlen(fp8_pickle_global(value->callee))) &&
             add_pending(self, value->callee) && add_pending(self, value->arguments) &&
             add_pending(self, value->state);
        for (size_t i = 0; ok && i < value->items.count; i++)
            ok = add_pending(self, value->items.items[i]);
    }
    for (size_t i = 0; i < pending->count; i++)
        pending->items[i]->visit = HOLDS_NO_DATA;
    return ok;
}

static bool is_module(const Value *value) {
    return fp8_pickle_get(value->state, "_parameters") && fp8_pickle_get(value->state, "_modules");
}

static bool is_optimizer(const Value *value) {
    return fp8_pickle_get(value->has_pairs ? value : value->state, "param_groups") ||
           fp8_starts_with(fp8_torch_class_of(value), "torch.optim.lr_scheduler.");
}

// Those two look at every key.
static bool spend_on_keys(Finder *self, const Value *value) {
    return spend(self, value->items.count + (value->state ? value->state->items.count : 0));
}

static bool is_utf8(const char *text) {
    while (*text && fp8_utf8_length(text))
        text += fp8_utf8_length(text);
    return !*text;
}

// The name of the member whose value is at `index`, with a final dot. NULL on failure.
static const char *name_member(bool *is_exact, Finder *self, const char *prefix,
                               const Value *holder, size_t index) {
    const Value *key = holder->has_pairs ? holder->items.items[index - 1] : NULL;
    const bool is_number = !key || key->kind == FP8_PICKLE_INTEGER;
    *is_exact = is_number || (key->kind == FP8_PICKLE_STRING && is_utf8(key->text));
    const char *name = is_number ? fp8_arena_print(self->arena, "%s%" PRId64 ".", prefix,
                                                   key ? key->number : (int64_t)index)
                                 : fp8_arena_print(self->arena, "%s%s.", prefix,
                                                   *is_exact ? key->text : "(a key)");
    return name && spend(self, STEPS_PER_NAME + strlen(name)) ? name : NULL;
}

static const char *without_dot(const Finder *self, const char *name) {
    return fp8_arena_copy(self->arena, name, fp8_max(strlen(name), 1) - 1);
}

static bool leave_out(Finder *self, const char *name, const Value *value, bool has_data) {
    Fp8StateDict *found = self->found;
    const Fp8Pair pair = {without_dot(self, name), !has_data ? "no PyTorch tensor is in it"
                                                   : is_optimizer(value)
                                                       ? "an optimizer's state"
                                                       : "tensors beside the model's weights"};
    if (!pair.key || !spend_on_keys(self, value) || !FP8_APPEND(self->arena, found->left_out, pair))
        return false;
    if (has_data) {
        Fp8Pair *items = found->left_out.items;
        items[found->left_out.count - 1] = items[found->left_out_with_tensors];
        items[found->left_out_with_tensors++] = pair;
    }
    return true;
}

static bool fail_at(const Finder *self, const char *name) {
    return FP8_LOCATE(self->arena->error, NULL, without_dot(self, name));
}

static bool add_entry(Finder *self, const char *path, const Value *value) {
    const Fp8StateEntry entry = {without_dot(self, path + strlen(self->found->chosen)), value};
    if (entry.name && fp8_names_get(&self->names, entry.name))
        return FP8_FAIL(self->arena->error, "two tensors would have this name once nested keys "
                                            "are joined by dots; rename one") ||
               fail_at(self, path);
    return entry.name && fp8_names_put(&self->names, self->arena, entry.name, value) &&
           FP8_APPEND(self->arena, self->found->entries, entry);
}

static bool add_value(Finder *self, const char *path, Value *value, int depth);

// `unsaved` has the keys of buffers that are no part of a module's state; NULL for other holders.
static bool add_members(Finder *self, const char *path, const Value *holder,
                        const Fp8Names *unsaved, int depth) {
    const size_t step = holder->has_pairs ? 2 : 1;
    for (size_t i = step - 1; i < holder->items.count; i += step) {
        Value *value = holder->items.items[i];
        bool is_exact, has_data;
        const char *name = name_member(&is_exact, self, path, holder, i);
        if (!name || !search(&has_data, self, value))
            return false;
        if (unsaved && value->kind == FP8_PICKLE_NONE)
            continue;
        const bool is_saved =
            !unsaved || !holder->has_pairs ||
            !fp8_names_get(unsaved, fp8_pickle_string(holder->items.items[i - 1]));
        if (has_data && !is_exact)
            return FP8_FAIL(self->arena->error,
                            "its key is neither an integer nor UTF-8 text within the limit of %d "
                            "bytes; rename it",
                            FP8_PICKLE_LONGEST_STRING) ||
                   fail_at(self, name);
        // A layer without weights, such as an activation, is not worth a word.
        if (has_data && is_saved
                ? !add_value(self, name, value, depth + 1)
                : (has_data || !unsaved) && !leave_out(self, name, value, has_data))
            return false;
    }
    return true;
}

// Gives what state_dict() would, unless the module's code overrides that.
static bool add_module(Finder *self, const char *path, const Value *state, int depth) {
    const Value *set = fp8_pickle_get(state, "_non_persistent_buffers_set");
    if (set && set->kind == FP8_PICKLE_CALL)
        set = fp8_pickle_item(set->arguments, 0);
    Fp8Names unsaved = {0};
    for (size_t i = 0; set && i < set->items.count; i++) {
        const char *key = fp8_pickle_string(set->items.items[i]);
        if (!spend(self, STEPS_PER_NAME + strlen(key)) ||
            !fp8_names_put(&unsaved, self->arena, key, set))
            return false;
    }
    for (size_t i = 1; i < state->items.count; i += 2) {
        const char *key = fp8_pickle_string(state->items.items[i - 1]);
        Value *value = state->items.items[i];
        bool has_data, is_exact;
        if (!search(&has_data, self, value))
            return false;
        if (!has_data)
            continue;
        if (value->has_pairs && fp8_matches_any(key, "_parameters _buffers _modules")) {
            if (!add_members(self, path, value, &unsaved, depth))
                return false;
            continue;
        }
        const char *name = name_member(&is_exact, self, path, state, i);
        if (name && fp8_equal(key, "_packed_params"))
            return FP8_FAIL(self->arena->error, "it is a layer that PyTorch has quantized and "
                                                "packed; use the model's original weights") ||
                   fail_at(self, name);
        if (!name || !leave_out(self, name, value, true))
            return false;
    }
    return true;
}

// Classes that derive from dict often repeat their items as attributes.
static bool repeats_items(const Value *value) {
    const Fp8PickleValues *items = &value->items, *attributes = &value->state->items;
    bool same = items->count == attributes->count;
    for (size_t i = 0; same && i < items->count; i++)
        same = items->items[i] == attributes->items[i] ||
               attributes->items[i]->kind < FP8_PICKLE_TUPLE;
    return same;
}

// The value has data in it.
static bool add_value(Finder *self, const char *path, Value *value, int depth) {
    Fp8Error *error = self->arena->error;
    if (fp8_torch_is_data(value))
        return add_entry(self, path, value);
    if (depth > MAX_DEPTH)
        return FP8_FAIL(error,
                        "its tensors are nested deeper than the limit of %d levels; " SAVE_WEIGHTS,
                        MAX_DEPTH);
    if (!spend_on_keys(self, value))
        return false;
    if (is_optimizer(value))
        return leave_out(self, path, value, true);
    if (is_module(value))
        return add_module(self, path, value->state, depth);
    bool hides_data = false;
    if (!search(&hides_data, self, value->arguments) ||
        (!hides_data && value->state && (!value->items.count || !repeats_items(value)) &&
         !search(&hides_data, self, value->state)))
        return false;
    if (!hides_data && value->items.count)
        return add_members(self, path, value, NULL, depth);
    return FP8_FAIL(error,
                    "there are tensors inside an object of the class %s, whose meaning only its "
                    "own code knows; " SAVE_WEIGHTS,
                    *fp8_torch_class_of(value) ? fp8_torch_class_of(value) : "(unnamed)") ||
           fail_at(self, path);
}

// Steps into the wrapper that `*holder` has, if any, and leaves out what is beside it.
static bool unwrap(Value **holder, Finder *self) {
    const Value *outer = *holder;
    Value *inner = NULL;
    const char *key = NULL;
    for (size_t i = 0; !key && i < FP8_COUNT(wrappers); i++) {
        inner = fp8_pickle_get(outer, wrappers[i]);
        bool has_data = false;
        if (!spend(self, outer->items.count) ||
            (inner && (inner->has_pairs || is_module(inner)) && !search(&has_data, self, inner)))
            return false;
        key = has_data ? wrappers[i] : NULL;
    }
    for (size_t i = 1; key && i < outer->items.count; i += 2) {
        if (fp8_equal(fp8_pickle_string(outer->items.items[i - 1]), key))
            continue;
        bool is_exact, has_data;
        const char *name = name_member(&is_exact, self, self->found->chosen, outer, i);
        if (!name || !search(&has_data, self, outer->items.items[i]) ||
            !leave_out(self, name, outer->items.items[i], has_data))
            return false;
    }
    if (!key)
        return true;
    *holder = inner;
    return (self->found->chosen = fp8_arena_print(self->arena, "%s%s.", self->found->chosen, key));
}

bool fp8_state_dict_find(Fp8StateDict *found, Fp8Arena *arena, Fp8PickleValue *root,
                         size_t pickle_bytes) {
    *found = (Fp8StateDict){.chosen = ""};
    Finder self = {.found = found,
                   .arena = arena,
                   .most_steps = fp8_min(STEPS_PER_BYTE * (uint64_t)pickle_bytes, MAX_STEPS)};
    int depth = 0;
    for (const Value *outer = NULL; outer != root && depth <= MAX_DEPTH; depth += outer != root) {
        outer = root;
        if (!unwrap(&root, &self))
            return false;
    }
    bool has_data;
    if (!search(&has_data, &self, root) ||
        (has_data && !add_value(&self, found->chosen, root, depth)))
        return false;
    const char *class_name = fp8_torch_class_of(root);
    return found->entries.count ||
           FP8_FAIL(arena->error, "this PyTorch file holds no weights, only %s%s; name the model's",
                    has_data      ? "an optimizer's state or the like"
                    : *class_name ? "an object of the class "
                                  : "other values",
                    has_data ? "" : class_name);
}
