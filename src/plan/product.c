#include "plan/product.h"

const Fp8Tensor *fp8_emit_tensor(const Fp8Emitter *emitter, const Fp8Tensor *tensor) {
    Fp8Arena *written = emitter->products->written;
    Fp8Tensor *copy = FP8_NEW(written, Fp8Tensor, 1);
    if (!copy || !tensor->name)
        return NULL;
    *copy = *tensor;
    if (!(copy->shape = fp8_shape_keep(written, tensor->shape)))
        return NULL;
    if (!fp8_tensor_size(copy, emitter->arena->error)) {
        fp8_error_locate(emitter->arena->error, NULL, tensor->name);
        return NULL;
    }
    emitter->product->bytes += copy->bytes;
    return FP8_APPEND(written, emitter->product->tensors, copy) ? copy : NULL;
}

const Fp8Task *fp8_emit_task(const Fp8Emitter *emitter, const Fp8Task *task) {
    Fp8Task *copy = FP8_NEW(emitter->arena, Fp8Task, 1);
    if (!copy || !task->operands[0].weight)
        return NULL;
    *copy = *task;
    copy->index = emitter->products->task_count++;
    return !task->rows || !task->cols || FP8_APPEND(emitter->arena, emitter->product->tasks, copy)
               ? copy
               : NULL;
}
