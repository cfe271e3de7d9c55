#include "plan/builder.h"

Fp8Item *fp8_builder_add_item(Fp8Builder *builder, const Fp8Weight *weight, size_t checkpoint,
                              Fp8Action action) {
    Fp8Item *item = FP8_NEW(builder->arena, Fp8Item, 1);
    if (!item || !FP8_APPEND(builder->arena, builder->plan->items, item))
        return NULL;
    *item = (Fp8Item){.weight = weight,
                      .checkpoint = checkpoint,
                      .name = weight->name,
                      .shape = fp8_weight_dense_shape(weight),
                      .action = action};
    return item;
}

bool fp8_builder_start_output(Fp8Builder *builder, const char *name,
                              const Fp8Container *container) {
    Fp8Output *output = builder->output = FP8_NEW(builder->arena, Fp8Output, 1);
    if (!output)
        return false;
    output->file = (Fp8File){.name = name, .container = container};
    return FP8_APPEND(builder->arena, builder->plan->outputs, output);
}

const Fp8Tensor *fp8_builder_add_tensor(Fp8Builder *builder, Fp8Item *item,
                                        const Fp8Tensor *tensor) {
    Fp8Arena *arena = builder->arena;
    const Fp8Tensor *added = fp8_file_add_tensor(&builder->output->file, arena, tensor);
    if (!added || !item)
        return added;
    item->bytes_out += added->bytes;
    return FP8_APPEND(arena, builder->written, (Fp8Written){added->name, item->weight}) ? added
                                                                                        : NULL;
}

Fp8Task *fp8_builder_add_task(Fp8Builder *builder, const Fp8Task *task) {
    Fp8Task *copy = FP8_NEW(builder->arena, Fp8Task, 1);
    if (!copy || !task->in.weight)
        return NULL;
    *copy = *task;
    copy->leader = copy;
    const bool empty = !task->rows || !task->cols;
    return empty || FP8_APPEND(builder->arena, builder->output->tasks, copy) ? copy : NULL;
}

const Fp8Weight *fp8_builder_bare(Fp8Builder *builder, Fp8Plane plane) {
    Fp8Weight *weight = plane.tensor ? FP8_NEW(builder->arena, Fp8Weight, 1) : NULL;
    if (weight)
        *weight =
            (Fp8Weight){.name = plane.tensor->name, .shape = plane.tensor->shape, .codes = plane};
    return weight;
}

const Fp8Weight *fp8_builder_bytes(Fp8Builder *builder, const Fp8Tensor *tensor) {
    return tensor ? fp8_builder_bare(builder, (Fp8Plane){.tensor = tensor, .cols = tensor->bytes})
                  : NULL;
}

// Two rounds of a multiplicative mix, since FNV's upper bits follow the name's end only weakly.
uint64_t fp8_noise_key(const Fp8Recipe *recipe, const char *name) {
    if (!recipe->stochastic)
        return 0;
    uint64_t key =
        fp8_hash(FP8_HASH_START, name, strlen(name)) + recipe->seed * UINT64_C(0x9E3779B97F4A7C15);
    key = (key ^ key >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    key = (key ^ key >> 27) * UINT64_C(0x94D049BB133111EB);
    return key ^ key >> 31;
}

const char *fp8_action_name(Fp8Action action) {
#define FP8_ACTION_NAME(name, text) text,
    static const char *const names[] = {FP8_ACTION_LIST(FP8_ACTION_NAME)};
#undef FP8_ACTION_NAME
    return names[action];
}

void fp8_plan_gather(Fp8Plan *plan) {
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        for (size_t k = 0; k < output->tasks.count; k++) {
            const Fp8Task *task = output->tasks.items[k];
            if (!task->item)
                continue;
            task->item->skipped = output->skipped;
            if (task->exact)
                task->item->stats.nonfinite += task->stats.nonfinite;
            else
                fp8_stats_merge(&task->item->stats, &task->stats);
        }
    }
}
