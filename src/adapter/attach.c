#include "adapter/attach.h"

#include "adapter/settings.h"
#include "adapter/targets.h"
#include "arch/roles.h"
#include "base/checked.h"

static bool replace(Fp8Delta *delta, Fp8Arena *arena, const Fp8Weight *weight,
                    const Fp8Tensor *whole) {
    if (!fp8_shape_equal(whole->shape, weight->shape))
        return FP8_FAIL(arena->error,
                        "it has the shape %s, and the model's %s has %s; if tokens were added, "
                        "resize the base first",
                        fp8_shape_label(whole->shape).text, weight->name,
                        fp8_shape_label(weight->shape).text);
    if (delta->replacement)
        return FP8_FAIL(arena->error, "%s in %s replaces the same tensor; merge only one of them",
                        delta->replacement->name, fp8_weight_path(delta->replacement));
    return (delta->replacement = fp8_weight_of_plane(arena, fp8_plane_of(whole)));
}

// PEFT goes by each layer's class, and saves fan_in_fan_out as the last one had it.
static bool is_transposed(const Fp8AdapterTarget *target, const Fp8Adapter *adapter,
                          const Fp8AdapterEntry *entry) {
    const Fp8LayerKind kind = fp8_layer_kind(target->contents, target->weight);
    const Fp8Shape *shape = target->weight->shape;
    if (entry->is_embedding || kind == FP8_LAYER_CONV1D)
        return true;
    return shape->rank == 2 && kind != FP8_LAYER_HEAD &&
           cJSON_IsTrue(fp8_adapter_setting(adapter, entry, "fan_in_fan_out")) &&
           shape->dims[1] == entry->up->shape->dims[0];
}

static bool add_term(Fp8AdapterTarget *target, Fp8Arena *arena, const Fp8Adapter *adapter,
                     const Fp8AdapterEntry *entry) {
    const Fp8Weight *weight = target->weight;
    Fp8Delta *delta = weight->delta;
    const bool transposed = is_transposed(target, adapter, entry);
    const uint64_t rank = entry->down->shape->dims[0];
    const uint64_t outputs = entry->up->shape->dims[0];
    const uint64_t inputs = fp8_shape_elements(entry->down->shape) / rank;
    const uint64_t rows = transposed ? inputs : outputs;
    delta->rows = rows * target->slices;
    delta->cols = transposed ? outputs : inputs;
    if (weight->shape->rank < 2 || weight->shape->dims[0] != delta->rows ||
        fp8_shape_elements(weight->shape) / delta->rows != delta->cols)
        return FP8_FAIL(arena->error,
                        "its factors make a matrix of %s, and the model's %s has the shape %s; use "
                        "the base that the adapter was trained on",
                        fp8_shape_label(&(Fp8Shape){2, {delta->rows, delta->cols}}).text,
                        weight->name, fp8_shape_label(weight->shape).text);
    if (target->adapter == adapter)
        return FP8_FAIL(arena->error, "%s is for %s too; save one adapter to a file",
                        target->down->name, weight->name);
    if (delta->rank + rank > FP8_HIGHEST_RANK || delta->cols > INT32_MAX)
        return FP8_FAIL(arena->error,
                        "a weight's ranks may add up to %d, and its rows may have %d values; this "
                        "is over the limit",
                        FP8_HIGHEST_RANK, INT32_MAX);
    target->adapter = adapter;
    target->down = entry->down;
    delta->has_slices |= target->slices > 1;
    delta->rank += (uint32_t)rank;
    return FP8_APPEND(arena, delta->terms,
                      (Fp8DeltaTerm){entry->up, entry->down, entry->factor, rows * target->slice,
                                     (uint32_t)rank, transposed});
}

static bool attach(const Fp8AdapterTargets *self, const Fp8Adapter *adapter,
                   const Fp8AdapterEntry *entry) {
    Fp8AdapterTarget *target = fp8_targets_find(self, entry);
    if (!target)
        return false;
    Fp8Weight *weight = target->weight;
    if (weight->companion || (!weight->layout && !fp8_dtype_is_wide(weight->codes.tensor->dtype)))
        return FP8_FAIL(
            self->arena->error,
            "the model's %s is no weight of floats; use the base that the adapter was trained on",
            weight->name);
    if (weight->restores_transposed || (weight->scales.tensor && weight->shape->rank > 2))
        return FP8_FAIL(
            self->arena->error,
            "the model's %s is quantized in another shape; run fp8conv dequantize first",
            weight->name);
    if (!weight->delta && !(weight->delta = FP8_NEW(self->arena, Fp8Delta, 1)))
        return false;
    return entry->whole ? replace(weight->delta, self->arena, weight, entry->whole)
                        : add_term(target, self->arena, adapter, entry);
}

static bool check_no_adapter_inside(const Fp8Model *base) {
    for (size_t i = 0; i < base->extras.count; i++)
        if (fp8_equal(base->extras.items[i]->name, FP8_PEFT_CONFIG))
            return FP8_FAIL(base->arena->error,
                            "it would be copied, and transformers would apply its adapter on top "
                            "of the merged weights; move the adapter out of the base's folder") ||
                   FP8_LOCATE(base->arena->error, base->extras.items[i]->path, NULL);
    return true;
}

bool fp8_adapters_attach(const Fp8Adapter *adapters, size_t count, const Fp8Model *base,
                         const Fp8Contents *contents) {
    Fp8AdapterTargets self;
    if (!check_no_adapter_inside(base) || !fp8_targets_list(&self, base, contents))
        return false;
    for (const Fp8Adapter *adapter = adapters; adapter < adapters + count; adapter++)
        for (size_t i = 0; i < adapter->entries.count; i++)
            if (!attach(&self, adapter, adapter->entries.items[i]))
                return FP8_LOCATE_TENSOR(base->arena->error,
                                         fp8_entry_tensor(adapter->entries.items[i]));
    return true;
}
