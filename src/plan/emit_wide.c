// Results without scales: copies, casts, dequantized weights and plain SwiGLU.
#include <inttypes.h>

#include "base/checked.h"
#include "plan/builder.h"

bool fp8_emit_copy(Fp8Builder *builder, Fp8Item *item, const Fp8Tensor *tensor) {
    const bool endless = tensor->file->endless;
    const Fp8Weight *out =
        fp8_builder_bytes(builder, fp8_builder_add_tensor(builder, item, tensor));
    return out && fp8_builder_add_task(
                      builder, &(Fp8Task){.kind = FP8_TASK_COPY,
                                          .rows = 1,
                                          .cols = endless ? FP8_MAX_SIZE : tensor->bytes,
                                          .in = {.weight = fp8_builder_bytes(builder, tensor)},
                                          .out = {.weight = out},
                                          .endless = endless,
                                          .item = item});
}

static bool count_selected(Fp8Item *item, const Fp8Request *request, Fp8Error *error) {
    const uint64_t size = item->shape.rank ? item->shape.dims[0] : 0;
    uint64_t count = 0;
    for (size_t i = 0; i < request->selected.count; i++) {
        const Fp8Range *range = &request->selected.items[i];
        if (range->end > size || !fp8_checked_add(&count, count, range->end - range->begin))
            return FP8_FAIL_USAGE(error,
                                  "--select %" PRIu64 " is out of range: dimension 0 has %" PRIu64
                                  " entries, from 0; lower it, or pick the tensors with --only",
                                  range->end - 1, size) ||
                   FP8_LOCATE(error, fp8_weight_path(item->weight), item->name);
    }
    item->shape.dims[0] = count;
    return true;
}

// One task for each run of indexes. They count columns in a vector, and else slabs of rows.
static bool add_selected(Fp8Builder *builder, Fp8Task task) {
    const Fp8Shape *shape = &task.in.weight->shape;
    const uint64_t slab = task.rows / shape->dims[0];
    task.rereads = true;
    for (size_t i = 0; i < builder->request->selected.count; i++) {
        const Fp8Range range = builder->request->selected.items[i];
        if (shape->rank == 1) {
            task.in.col = range.begin;
            task.cols = range.end - range.begin;
        } else {
            task.in.row = range.begin * slab;
            task.rows = (range.end - range.begin) * slab;
        }
        if (!fp8_builder_add_task(builder, &task))
            return false;
        task.out.col += shape->rank == 1 ? task.cols : 0;
        task.out.row += shape->rank == 1 ? 0 : task.rows;
    }
    return true;
}

bool fp8_emit_wide(Fp8Builder *builder, Fp8Item *item) {
    const Fp8Request *request = builder->request;
    const Fp8Weight *weight = item->weight;
    const bool selecting = request->selected.count;
    const bool is_swiglu = item->action == FP8_SWIGLUED;
    item->dtype_out = request->to ? request->to : fp8_dense_dtype(weight);
    if (selecting && !count_selected(item, request, builder->arena->error))
        return false;
    const Fp8Tensor *tensor = fp8_builder_add_tensor(
        builder, item,
        &(Fp8Tensor){.name = item->name, .dtype = item->dtype_out, .shape = item->shape});
    if (!tensor)
        return false;

    const Fp8Shape *shape = is_swiglu ? &item->shape : &weight->shape;
    Fp8Plane plane = fp8_plane_of(tensor);
    plane.cols = fp8_shape_cols(shape);
    plane.transposed_rows = weight->restores_transposed ? shape->dims[shape->rank - 2] : 0;
    Fp8Task task = {.kind = FP8_TASK_CONVERT,
                    .rows = fp8_shape_rows(shape),
                    .cols = plane.cols,
                    .in = {.weight = weight},
                    .out = {.weight = fp8_builder_bare(builder, plane)},
                    .overflow = request->overflows_to_nonfinite || is_swiglu
                                    ? FP8_OVERFLOW_NONFINITE
                                    : FP8_OVERFLOW_SATURATE,
                    .stochastic = request->command == FP8_CONVERT && request->recipe.stochastic,
                    .endless = weight->codes.tensor->file->endless,
                    .noise_key = fp8_noise_key(&request->recipe, item->name),
                    .item = item};
    if (!task.out.weight || (is_swiglu && !fp8_swiglu_prepare(&task, builder, item)))
        return false;
    if (selecting)
        return add_selected(builder, task);
    if (!weight->scales.tensor && !is_swiglu) {
        task.cols = task.endless ? FP8_MAX_SIZE : task.rows * task.cols;
        task.rows = 1;
    }
    return fp8_builder_add_task(builder, &task);
}
