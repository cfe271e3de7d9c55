#include "calibration/calibration.h"

#include <inttypes.h>

#include "arch/stacks.h"

void fp8_calibration_close(Fp8Calibration *calibration) {
    fp8_source_close(calibration->file.source);
    *calibration = (Fp8Calibration){0};
}

bool fp8_calibration_fits_rows(const Fp8Calibration *calibration, const Fp8Weight *weight) {
    const Fp8Shape *shape = weight->shape;
    if (shape->rank != 3 || shape->dims[1] != shape->dims[2] || weight->restores_transposed)
        return true;
    const Fp8Stack stack = fp8_stack_of(calibration->contents, weight);
    return stack.projections && !stack.transposed;
}

bool fp8_calibration_find(const Fp8LayerStatistics **layer, const Fp8Calibration *calibration,
                          const Fp8Weight *weight, const Fp8Shape *shape, size_t expert,
                          Fp8Error *error) {
    const Fp8LayerStatistics *whole = fp8_names_get(&calibration->layers, weight->name);
    const Fp8Shape dense = fp8_weight_dense_shape(weight);
    *layer = NULL;
    if (!whole)
        return true;
    if ((whole->shape.rank && !fp8_shape_equal(&whole->shape, &dense)) ||
        (whole->experts.count && whole->experts.count != dense.dims[0]))
        return FP8_FAIL(error, FP8_OTHER_MODEL ": they do not fit the shape %s" FP8_CALIBRATE_AGAIN,
                        fp8_shape_label(&dense).text) ||
               FP8_LOCATE(error, calibration->file.path, weight->name);
    const Fp8LayerStatistics *found =
        expert < whole->experts.count && whole->experts.items[expert].moments
            ? &whole->experts.items[expert]
            : whole;
    // A layer that multiplies by its weight's transpose has its inputs down the rows.
    if (!found->moments || (found->moments->cols != fp8_shape_cols(shape) && whole->shape.rank))
        return true;
    *layer = found;
    return found->moments->cols == fp8_shape_cols(shape) ||
           FP8_FAIL(error,
                    FP8_OTHER_MODEL ": they are for %" PRIu32
                                    " inputs, and the layer has %" PRIu64 FP8_CALIBRATE_AGAIN,
                    found->moments->cols, fp8_shape_cols(shape)) ||
           FP8_LOCATE(error, calibration->file.path, weight->name);
}
