#include "adapter/attach.h"

#include "adapter/settings.h"

#include "arch/roles.h"
#include "base/checked.h"

// Where each network lies: in a pipeline's component, or under a prefix in one file.
static const struct {
    const char *component, *prefix;
    Fp8Network network;
} places[] = {
    {"unet", "model.diffusion_model.", FP8_DENOISER},
    {"transformer", "diffusion_model.", FP8_DENOISER},
    {"text_encoder", "cond_stage_model.", FP8_FIRST_ENCODER},
    {"text_encoder", "conditioner.embedders.0.", FP8_FIRST_ENCODER},
    {"text_encoder", "text_encoders.clip_l.", FP8_FIRST_ENCODER},
    {"text_encoder_2", "text_encoders.clip_g.", FP8_SECOND_ENCODER},
    {"text_encoder_3", "text_encoders.t5xxl.", FP8_THIRD_ENCODER},
};

typedef struct {
    Fp8Weight *weight;
    const Fp8Contents *contents;
    const Fp8Weight *rival;    // with the same key; else NULL
    const Fp8Adapter *adapter; // the last that added a term
} Target;

typedef struct {
    Fp8Arena *arena;
    Fp8Names by_name[FP8_NETWORKS], by_key[FP8_NETWORKS];
} Targets;

// kohya writes _ for each dot, and loaders add and drop the prefixes that wrap a model.
static const char *key_of(Fp8Arena *arena, const char *name) {
    static const char *const wrappers[] = {"model_",       "language_model_", "text_model_",
                                           "transformer_", "bert_",           "roberta_",
                                           "distilbert_"};
    char *key = fp8_arena_string(arena, name);
    for (char *at = key; at && (at = strchr(at, '.'));)
        *at = '_';
    for (size_t i = 0; key && i < FP8_COUNT(wrappers);) {
        const bool is_wrapped = fp8_starts_with(key, wrappers[i]);
        key += is_wrapped ? strlen(wrappers[i]) : 0;
        i = is_wrapped ? 0 : i + 1;
    }
    return key;
}

static bool add_target(Targets *self, const Fp8Contents *contents, Fp8Weight *weight) {
    const char *component = contents->checkpoint->component;
    const char *name = weight->name;
    Fp8Network network = FP8_ANY_NETWORK;
    for (size_t i = 0; !network && i < FP8_COUNT(places); i++)
        if (component ? fp8_equal(component, places[i].component)
                      : fp8_starts_with(name, places[i].prefix)) {
            network = places[i].network;
            name += component ? 0 : strlen(places[i].prefix);
        }
    if (component && !network)
        return true;
    Target *target = FP8_NEW(self->arena, Target, 1);
    const char *key = key_of(self->arena, name);
    if (!target || !key || !fp8_names_put(&self->by_name[network], self->arena, name, target))
        return false;
    *target = (Target){.weight = weight, .contents = contents};
    Target *same = fp8_names_get(&self->by_key[network], key);
    if (same)
        same->rival = weight;
    return same || fp8_names_put(&self->by_key[network], self->arena, key, target);
}

static Target *find_target(const Targets *self, const Fp8AdapterEntry *entry) {
    const Fp8Network networks[] = {entry->network, entry->network ? FP8_ANY_NETWORK : FP8_DENOISER};
    const char *key = key_of(self->arena, entry->name);
    for (size_t i = 0; key && i < FP8_COUNT(networks); i++) {
        Target *exact = fp8_names_get(&self->by_name[networks[i]], entry->name);
        Target *alike = fp8_names_get(&self->by_key[networks[i]], key);
        if (exact || (alike && !alike->rival))
            return exact ? exact : alike;
        if (alike) {
            (void)FP8_FAIL(self->arena->error,
                           "it could be meant for %s or for %s; name the part of the model that it "
                           "was trained on",
                           alike->weight->name, alike->rival->name);
            return NULL;
        }
    }
    if (key)
        (void)FP8_FAIL(self->arena->error,
                       "the model has no %s%s; use the base that the adapter was trained on, in "
                       "the same naming",
                       entry->name, entry->network > FP8_DENOISER ? " in a text encoder" : "");
    return NULL;
}

static bool replace(Fp8Delta *delta, Fp8Arena *arena, const Fp8Weight *weight,
                    const Fp8Tensor *whole) {
    if (!fp8_shape_equal(&whole->shape, &weight->shape))
        return FP8_FAIL(arena->error,
                        "it has the shape %s, and the model's %s has %s; if tokens were added, "
                        "resize the base first",
                        fp8_shape_label(&whole->shape).text, weight->name,
                        fp8_shape_label(&weight->shape).text);
    if (delta->replacement)
        return FP8_FAIL(arena->error, "%s in %s replaces the same tensor; merge only one of them",
                        delta->replacement->name, fp8_weight_path(delta->replacement));
    return (delta->replacement = fp8_weight_of_plane(arena, fp8_plane_of(whole)));
}

// PEFT goes by each layer's class, and saves fan_in_fan_out as the last one had it.
static bool is_transposed(const Target *target, const Fp8Adapter *adapter,
                          const Fp8AdapterEntry *entry) {
    const Fp8LayerKind kind = fp8_layer_kind(target->contents, target->weight);
    const Fp8Shape *shape = &target->weight->shape;
    if (entry->is_embedding || kind == FP8_LAYER_CONV1D)
        return true;
    return shape->rank == 2 && kind != FP8_LAYER_HEAD &&
           cJSON_IsTrue(fp8_adapter_setting(adapter, entry, "fan_in_fan_out")) &&
           shape->dims[1] == entry->up->shape.dims[0];
}

static bool add_term(Target *target, Fp8Arena *arena, const Fp8Adapter *adapter,
                     const Fp8AdapterEntry *entry) {
    const Fp8Weight *weight = target->weight;
    Fp8Delta *delta = weight->delta;
    const bool transposed = is_transposed(target, adapter, entry);
    const uint64_t rank = entry->down->shape.dims[0];
    const uint64_t outputs = entry->up->shape.dims[0];
    const uint64_t inputs = fp8_shape_elements(&entry->down->shape) / rank;
    delta->rows = transposed ? inputs : outputs;
    delta->cols = transposed ? outputs : inputs;
    if (weight->shape.rank < 2 || weight->shape.dims[0] != delta->rows ||
        fp8_shape_elements(&weight->shape) / delta->rows != delta->cols)
        return FP8_FAIL(arena->error,
                        "its factors make a matrix of %s, and the model's %s has the shape %s; use "
                        "the base that the adapter was trained on",
                        fp8_shape_label(&(Fp8Shape){2, {delta->rows, delta->cols}}).text,
                        weight->name, fp8_shape_label(&weight->shape).text);
    if (target->adapter == adapter)
        return FP8_FAIL(arena->error, "%s is for %s too; save one adapter to a file",
                        delta->terms.items[delta->terms.count - 1].down->name, weight->name);
    if (delta->rank + rank > FP8_HIGHEST_RANK || delta->cols > INT32_MAX)
        return FP8_FAIL(arena->error,
                        "a weight's ranks may add up to %d, and its rows may have %d values; this "
                        "is over the limit",
                        FP8_HIGHEST_RANK, INT32_MAX);
    target->adapter = adapter;
    delta->rank += (uint32_t)rank;
    return FP8_APPEND(
        arena, delta->terms,
        (Fp8DeltaTerm){entry->up, entry->down, entry->factor, (uint32_t)rank, transposed});
}

static bool attach(const Targets *self, const Fp8Adapter *adapter, const Fp8AdapterEntry *entry) {
    Target *target = find_target(self, entry);
    if (!target)
        return false;
    Fp8Weight *weight = target->weight;
    if (weight->companion || (!weight->layout && !fp8_dtype_is_wide(weight->codes.tensor->dtype)))
        return FP8_FAIL(
            self->arena->error,
            "the model's %s is no weight of floats; use the base that the adapter was trained on",
            weight->name);
    if (weight->restores_transposed || (weight->scales.tensor && weight->shape.rank > 2))
        return FP8_FAIL(
            self->arena->error,
            "the model's %s is quantized in another shape; run fp8conv dequantize first",
            weight->name);
    if (!weight->delta && !(weight->delta = FP8_NEW(self->arena, Fp8Delta, 1)))
        return false;
    return entry->whole ? replace(weight->delta, self->arena, weight, entry->whole)
                        : add_term(target, self->arena, adapter, entry);
}

bool fp8_adapters_attach(const Fp8Adapter *adapters, size_t count, const Fp8Model *base,
                         const Fp8Contents *contents) {
    Targets self = {.arena = base->arena};
    for (size_t i = 0; i < base->checkpoints.count; i++)
        for (size_t k = 0; k < contents[i].weights.count; k++)
            if (!add_target(&self, &contents[i], contents[i].weights.items[k]))
                return false;
    for (const Fp8Adapter *adapter = adapters; adapter < adapters + count; adapter++)
        for (size_t i = 0; i < adapter->entries.count; i++)
            if (!attach(&self, adapter, adapter->entries.items[i]))
                return FP8_LOCATE_TENSOR(base->arena->error,
                                         fp8_entry_tensor(adapter->entries.items[i]));
    return true;
}
