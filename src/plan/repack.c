#include "plan/repack.h"

#include "base/checked.h"

// What a code's value is multiplied by when its bits are kept; 0 if they cannot be.
static float code_factor(Fp8Format from, Fp8Format to) {
    if ((from == FP8_E4M3 && to == FP8_E4M3FNUZ) || (from == FP8_E5M2 && to == FP8_E5M2FNUZ))
        return 0.5F;
    return from == to ? 1 : 0;
}

bool fp8_can_keep_codes(const Fp8Weight *weight, const Fp8Recipe *recipe) {
    const Fp8Scheme *scheme = recipe->scheme;
    const Fp8Format wanted = recipe->scale_format;
    if (!weight->scales.tensor || code_factor(weight->codes.format, scheme->element) == 0 ||
        recipe->search || recipe->stochastic || scheme->has_global != (weight->global != NULL))
        return false;
    if (recipe->power_of_two)
        return weight->scales.format == FP8_E8M0;
    return wanted == weight->scales.format || (!scheme->group && (!wanted || wanted == FP8_F32));
}

bool fp8_can_repack(const Fp8Weight *weight, const Fp8Shape *shape, const Fp8Recipe *recipe) {
    const uint64_t rows = fp8_shape_rows(shape);
    const Fp8Block block = weight->block;
    Fp8Weight out = {.shape = shape};
    fp8_weight_set_block(&out, recipe->block);
    if (weight->delta || !fp8_can_keep_codes(weight, recipe) || block.cols != out.block.cols ||
        out.block.rows != fp8_min(block.rows, rows))
        return false;
    // Blocks must also start in the same rows, where the result is a slice or matrices are stacked.
    return weight->matrix_rows == out.matrix_rows || block.rows % rows == 0 ||
           (weight->matrix_rows % block.rows == 0 && out.matrix_rows % block.rows == 0);
}

static bool move_plane(const Fp8Emitter *emitter, Fp8Task *task, Fp8Plane from, Fp8Plane to) {
    task->operands[0].weight = fp8_weight_of_plane(emitter->arena, from);
    task->output.weight = fp8_weight_of_plane(emitter->arena, to);
    return task->output.weight && fp8_emit_task(emitter, task);
}

bool fp8_emit_repack(const Fp8Emitter *emitter, const Fp8Task *task) {
    const Fp8Weight *in = task->operands[0].weight;
    const Fp8Weight *out = task->output.weight;
    const float factor = code_factor(in->codes.format, out->codes.format);
    const Fp8Task scalar = {
        .transform = {.kind = FP8_TRANSFORM_CAST, .refuses_nonfinite = true, .exact = true},
        .rows = 1,
        .cols = 1,
        .subject = in,
        .rereads = true};
    Fp8Task codes = *task;
    codes.transform = scalar.transform;
    codes.transform.factor = factor == 1 ? 0 : factor;
    codes.transform.overflow = FP8_OVERFLOW_FINITE;
    codes.transform.refuses_nonfinite = task->transform.refuses_nonfinite;

    Fp8Task scales = scalar;
    scales.transform.factor = factor == 1 ? 0 : 1 / factor;
    scales.rows = fp8_weight_scale_rows(out);
    scales.cols = out->scales.cols;
    scales.operands[0].row = fp8_weight_scale_row(in, task->operands[0].row);
    Fp8Plane scale_planes[] = {in->scales, out->scales};
    // No kernel encodes exponents, and none needs to: the bytes stay as they are.
    if (out->scales.format == FP8_E8M0) {
        scales.transform.kind = FP8_TRANSFORM_COPY;
        scale_planes[0].format = scale_planes[1].format = FP8_NO_FORMAT;
    }

    Fp8Task global = scalar;
    if (in->global_divides != out->global_divides)
        global.transform.kind = FP8_TRANSFORM_RECIPROCAL;
    return move_plane(emitter, &codes, in->codes, out->codes) &&
           move_plane(emitter, &scales, scale_planes[0], scale_planes[1]) &&
           (!out->global ||
            move_plane(emitter, &global, fp8_plane_of(in->global), fp8_plane_of(out->global)));
}
