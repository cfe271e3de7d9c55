#include "core/packing.h"

#include <inttypes.h>

#include "base/checked.h"

Fp8Shape fp8_grid_shape(const Fp8Grid *grid) {
    uint64_t dims[] = {grid->rows, grid->cols};
    uint64_t *packed = &dims[grid->weave.axis == FP8_PACKS_COLS];
    if (grid->weave.axis)
        *packed = fp8_divide_up(*packed * grid->bits, 32);
    return (Fp8Shape){2, {dims[grid->weave.transposed], dims[!grid->weave.transposed]}};
}

const Fp8Dtype *fp8_integer_dtype(uint32_t bits) {
#define WIDTH(bits) [bits] = { "int" #bits, "", NULL, NULL, bits, FP8_INT8 }
    static const Fp8Dtype others[] = {WIDTH(1), WIDTH(2), WIDTH(3), WIDTH(5), WIDTH(6), WIDTH(7)};
    return bits == 8 ? fp8_dtype_of(FP8_INT8) : bits == 4 ? fp8_dtype_of(FP8_INT4) : &others[bits];
}

bool fp8_packing_fail_asymmetric(const Fp8Packing *packing, Fp8Error *error) {
    const Fp8Tensor *zeros = packing->zeros.tensor;
    return FP8_FAIL(error, "these zeros are not the middle code, though the config says \"sym\": "
                           "true, so loaders disagree on the values; correct sym or "
                           "checkpoint_format in the config") ||
           FP8_LOCATE(error, zeros->file->path, zeros->name);
}

bool fp8_packing_keeps_order(const Fp8Packing *packing, const uint32_t *groups, uint64_t col,
                             size_t count) {
    uint64_t group = col / packing->block.cols;
    for (size_t i = 0; i < count; i++) {
        group += col + i == (group + 1) * packing->block.cols;
        if (groups[i] != group)
            return false;
    }
    return true;
}

bool fp8_packing_check_order(const Fp8Packing *packing, const uint32_t *groups, uint64_t col,
                             size_t count, Fp8Error *error) {
    if (fp8_packing_keeps_order(packing, groups, col, count))
        return true;
    for (size_t i = 0; i < count; i++) {
        const bool exists = groups[i] < packing->scales.cols;
        if (exists && (packing->may_reorder || groups[i] == (col + i) / packing->block.cols))
            continue;
        return FP8_FAIL(error, "it puts column %" PRIu64 " in group %" PRId32 ", %s", col + i,
                        (int32_t)groups[i],
                        exists ? "though the config has no activation order, so loaders disagree "
                                 "on its values; correct desc_act or actorder in the config"
                               : "which has no scale; download or quantize it again") ||
               FP8_LOCATE(error, packing->order->file->path, packing->order->name);
    }
    return true;
}
