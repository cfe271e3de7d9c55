#include "layout/geometry.h"

#include "base/checked.h"

static Fp8Shape without_ones(const Fp8Shape *shape) {
    Fp8Shape squeezed = {0};
    for (uint32_t i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[i];
    return squeezed;
}

// Writers differ in their dimensions of 1: [N] for [N, 1], [a, 1, b, 1] for [a, b]. At equal rank
// the order counts, since [1, N] is a scale for each column.
static bool try_block(Fp8Weight *weight, Fp8Block block) {
    fp8_weight_set_block(weight, block);
    const Fp8Shape *actual = weight->scales.tensor->shape;
    const Fp8Shape expected = fp8_weight_scale_shape(weight);
    if (actual->rank == expected.rank || weight->scales.tiled)
        return fp8_shape_equal(actual, &expected);
    const Fp8Shape squeezed[] = {without_ones(actual), without_ones(&expected)};
    return fp8_shape_equal(&squeezed[0], &squeezed[1]);
}

static bool try_evident(Fp8Weight *weight) {
    const Fp8Shape *shape = weight->shape;
    return try_block(weight, FP8_PER_TENSOR) || try_block(weight, FP8_PER_ROW) ||
           (shape->rank > 2 &&
            try_block(weight, (Fp8Block){fp8_max(1, shape->dims[shape->rank - 2]),
                                         fp8_max(1, shape->dims[shape->rank - 1])}));
}

// The sizes that every known writer uses when no config says otherwise.
static bool try_customary(Fp8Weight *weight) {
    if (try_block(weight, FP8_USUAL_BLOCK))
        return true;
    for (uint64_t group = 16; group <= 1024; group *= 2)
        if (fp8_shape_cols(weight->shape) % group == 0 && try_block(weight, (Fp8Block){1, group}))
            return true;
    return false;
}

static bool fail_misshapen(const Fp8Weight *weight, const char *rest, Fp8Error *error) {
    const Fp8Tensor *scales = weight->scales.tensor;
    return FP8_FAIL(error, "its scale %s is misshapen: the shape %s does not fit the weight's %s%s",
                    scales->name, fp8_shape_label(scales->shape).text,
                    fp8_shape_label(weight->shape).text, rest);
}

bool fp8_geometry_infer(Fp8Weight *weight, const Fp8Config *config, Fp8Error *error) {
    const char *remedy = "; " FP8_START_OVER;
    if (weight->global)
        return try_block(weight, (Fp8Block){1, 16}) || fail_misshapen(weight, remedy, error);
    if (weight->scales.format == FP8_E8M0 && try_block(weight, (Fp8Block){1, 32}))
        return true;
    if (weight->scales.tiled)
        return fail_misshapen(weight, remedy, error);
    if (weight->codes.format == FP8_E2M1)
        return fail_misshapen(weight,
                              config->quantization
                                  ? remedy
                                  : " as MXFP4, and other packings are unknown without a config; "
                                    "name the model's folder, with its config.json",
                              error);

    Fp8Weight found = {0};
    Fp8Block stated = {0, 0};
    for (size_t i = 0; i < config->declared.count; i++) {
        const Fp8Declared *declared = &config->declared.items[i];
        if (!declared->block.rows || declared->bits != 8 || declared->is_integer)
            continue;
        if (declared->block.cols != FP8_ALL)
            stated = declared->block;
        if (!try_block(weight, declared->block))
            continue;
        if (found.name && !fp8_block_equal(found.block, weight->block))
            return FP8_FAIL(error, "its layout is ambiguous: its scale fits two of the config's "
                                   "block sizes; dequantize it with the tool that made it");
        found = *weight;
    }
    if (found.name)
        *weight = found;
    if (found.name || try_evident(weight) || (!stated.rows && try_customary(weight)))
        return true;
    if (stated.rows)
        return fail_misshapen(
            weight, fp8_label(" in the config's %s%s", fp8_block_label(stated).text, remedy).text,
            error);
    return fail_misshapen(weight,
                          " by rows or by blocks of 128, and other sizes are ambiguous without a "
                          "config; name the model's folder, with its config.json",
                          error);
}

// The block along one dimension; 0 if the scales do not divide it.
static uint64_t span(uint64_t size, uint64_t scales) {
    return scales && size % scales == 0 ? size / scales : 0;
}

bool fp8_geometry_broadcast(Fp8Weight *weight, Fp8Error *error) {
    const Fp8Shape *shape = weight->shape;
    const Fp8Shape *scales = weight->scales.tensor->shape;
    const uint32_t rank = shape->rank;
    if (fp8_shape_elements(scales) == 1) {
        fp8_weight_set_block(weight, FP8_PER_TENSOR);
        return true;
    }
    if (rank >= 2 && scales->rank == rank) {
        const Fp8Block block = {span(shape->dims[rank - 2], scales->dims[rank - 2]),
                                span(shape->dims[rank - 1], scales->dims[rank - 1])};
        if (try_block(weight, FP8_PER_ROW) ||
            (block.rows && block.cols && try_block(weight, block)))
            return true;
        // A convolution has one scale for each output channel, which spans several matrices.
        if (scales->dims[0] == shape->dims[0] && fp8_shape_elements(scales) == shape->dims[0]) {
            const uint64_t rows = fp8_shape_rows(shape) / shape->dims[0];
            fp8_weight_set_block(weight, (Fp8Block){rows, fp8_shape_cols(shape)});
            weight->block.rows = weight->matrix_rows = rows;
            return true;
        }
    }
    return fail_misshapen(weight, "; " FP8_START_OVER, error);
}

bool fp8_geometry_is_declared(const Fp8Weight *weight, const Fp8Config *config) {
    const uint32_t bits = fp8_weight_dtype(weight)->bits;
    // DeepSeek's 4-bit experts go unmentioned in its FP8 config.
    if (!config->declared.count || (bits == 4 && fp8_equal(config->method, "fp8")))
        return true;
    for (size_t i = 0; i < config->declared.count; i++) {
        const Fp8Declared *declared = &config->declared.items[i];
        // Narrower integers may have a byte each.
        if (declared->is_integer != fp8_format_is_integer(fp8_weight_dtype(weight)->format) ||
            (declared->bits != bits && !(declared->is_integer && bits == 8)))
            continue;
        if (!declared->block.rows)
            return true;
        Fp8Weight like = *weight;
        fp8_weight_set_block(&like, declared->block);
        const bool per_matrix =
            weight->scales.cols == 1 && weight->block.rows == weight->matrix_rows;
        if (fp8_block_equal(like.block, weight->block) ||
            (declared->block.rows == FP8_ALL && per_matrix))
            return true;
    }
    return false;
}
