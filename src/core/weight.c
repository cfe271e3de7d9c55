#include "core/weight.h"

#include "base/checked.h"

bool fp8_weights_extend(Fp8Weights *weights, Fp8Arena *arena, const Fp8Weights *more) {
    bool ok = true;
    for (size_t i = 0; ok && i < more->count; i++)
        ok = FP8_APPEND(arena, *weights, more->items[i]);
    return ok;
}

Fp8Plane fp8_plane_of(const Fp8Tensor *tensor) {
    return (Fp8Plane){
        .tensor = tensor, .format = tensor->dtype->format, .cols = fp8_shape_cols(tensor->shape)};
}

Fp8Weight *fp8_weight_of_plane(Fp8Arena *arena, Fp8Plane plane) {
    Fp8Weight *weight = plane.tensor ? FP8_NEW(arena, Fp8Weight, 1) : NULL;
    if (weight)
        *weight =
            (Fp8Weight){.name = plane.tensor->name, .shape = plane.tensor->shape, .codes = plane};
    return weight;
}

Fp8Weight *fp8_weight_of_bytes(Fp8Arena *arena, const Fp8Tensor *tensor) {
    return fp8_weight_of_plane(arena,
                               (Fp8Plane){.tensor = tensor, .cols = tensor ? tensor->bytes : 0});
}

uint64_t fp8_packed_bytes(Fp8Format format, uint64_t elements) {
    return (elements * (format ? fp8_codec(format).width : 8) + 7) / 8;
}

void fp8_weight_set_block(Fp8Weight *weight, Fp8Block block) {
    const Fp8Shape *shape = weight->shape;
    const bool stacked = shape->rank > 2 && block.rows != FP8_ALL;
    weight->matrix_rows =
        fp8_max(1, stacked ? shape->dims[shape->rank - 2] : fp8_shape_rows(shape));
    weight->stated_block = block;
    weight->block.rows = fp8_max(1, fp8_min(block.rows, weight->matrix_rows));
    weight->block.cols = fp8_max(1, fp8_min(block.cols, fp8_shape_cols(shape)));
    weight->scales.cols = fp8_max(1, fp8_divide_up(fp8_shape_cols(shape), weight->block.cols));
}

uint64_t fp8_weight_scale_row(const Fp8Weight *weight, uint64_t row) {
    const uint64_t per_matrix = fp8_divide_up(weight->matrix_rows, weight->block.rows);
    return row / weight->matrix_rows * per_matrix + row % weight->matrix_rows / weight->block.rows;
}

uint64_t fp8_weight_scale_rows(const Fp8Weight *weight) {
    return fp8_weight_scale_row(weight, fp8_shape_rows(weight->shape));
}

Fp8Shape fp8_weight_scale_shape(const Fp8Weight *weight) {
    const Fp8Block block = weight->stated_block;
    Fp8Shape shape = *weight->shape;
    if (weight->scales.tiled)
        return (Fp8Shape){2,
                          {fp8_round_up(fp8_weight_scale_rows(weight), FP8_TILE_ROWS),
                           fp8_round_up(weight->scales.cols, FP8_TILE_COLS)}};
    if (block.rows == FP8_ALL || shape.rank == 0)
        return (Fp8Shape){1, {1}};
    shape.dims[shape.rank - 1] = weight->scales.cols;
    if (shape.rank > 1)
        shape.dims[shape.rank - 2] = fp8_divide_up(shape.dims[shape.rank - 2], block.rows);
    return shape;
}

Fp8Shape fp8_weight_dense_shape(const Fp8Weight *weight) {
    Fp8Shape shape = *weight->shape;
    if (weight->restores_transposed) {
        shape.dims[shape.rank - 1] = weight->shape->dims[shape.rank - 2];
        shape.dims[shape.rank - 2] = weight->shape->dims[shape.rank - 1];
    }
    return shape;
}

Fp8WeightTensors fp8_weight_tensors(const Fp8Weight *weight) {
    Fp8WeightTensors all = {{weight->codes.tensor, weight->scales.tensor, weight->global}, 0};
    for (size_t i = 0; weight->extras && i < FP8_EXTRAS; i++)
        all.items[3 + i] = weight->extras[i];
    for (size_t i = 0; i < FP8_COUNT(all.items); i++)
        if (all.items[i])
            all.items[all.count++] = all.items[i];
    return all;
}

uint64_t fp8_weight_bytes(const Fp8Weight *weight) {
    const Fp8WeightTensors tensors = fp8_weight_tensors(weight);
    uint64_t bytes = 0;
    for (size_t i = 0; i < tensors.count; i++)
        bytes += tensors.items[i]->bytes;
    return bytes;
}

const Fp8Dtype *fp8_weight_dtype(const Fp8Weight *weight) {
    if (weight->codes.packing)
        return fp8_integer_dtype(weight->codes.packing->codes.bits);
    return weight->codes.format ? fp8_dtype_of(weight->codes.format) : weight->codes.tensor->dtype;
}

size_t fp8_module_length(const char *name) {
    return strlen(name) - (fp8_ends_with(name, ".weight") ? strlen(".weight") : 0);
}
