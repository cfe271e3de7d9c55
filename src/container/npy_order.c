#include "container/npy_order.h"

#include <stdlib.h>

#include "base/checked.h"

// A box spans under 2 * RUN elements along the first dimensions, where the input is contiguous,
// and as many along the last, where the output is.
enum { RUN = 512, BOX_ELEMENTS = 4 * RUN * RUN, BOX_BYTES = 8 * BOX_ELEMENTS };

typedef struct {
    Fp8Source *from, *to;
    const Fp8Tensor *tensor;
    Fp8Shape shape;
    size_t element_bytes, swapped_bytes;
    uint64_t origin[FP8_MAX_RANK], extent[FP8_MAX_RANK];
    uint8_t *as_read, *as_written;
} Box;

// Counts through `limits` in steps, last dimension fastest. False after the last position.
static bool advance(uint64_t *index, const uint64_t *limits, const uint64_t *steps, uint32_t rank) {
    while (rank--) {
        index[rank] += steps ? steps[rank] : 1;
        if (index[rank] < limits[rank])
            return true;
        index[rank] = 0;
    }
    return false;
}

// Moves the box between its buffer and the file, a contiguous run at a time. Fortran order is
// row-major order with the dimensions reversed.
static bool transfer(const Box *box, bool reading, Fp8Error *error) {
    const uint32_t rank = box->shape.rank;
    uint64_t dims[FP8_MAX_RANK] = {0}, origin[FP8_MAX_RANK] = {0}, extent[FP8_MAX_RANK] = {0};
    for (uint32_t i = 0; i < rank; i++) {
        const uint32_t k = reading ? rank - 1 - i : i;
        dims[i] = box->shape.dims[k];
        origin[i] = box->origin[k];
        extent[i] = fp8_min(box->extent[k], dims[i] - origin[i]);
    }
    uint32_t outer = rank - 1;
    size_t run = extent[outer] * box->element_bytes;
    while (outer && extent[outer] == dims[outer])
        run *= extent[--outer];
    uint64_t index[FP8_MAX_RANK] = {0};
    uint8_t *bytes = reading ? box->as_read : box->as_written;
    do {
        uint64_t element = 0;
        for (uint32_t i = 0; i < rank; i++)
            element = element * dims[i] + origin[i] + index[i];
        const uint64_t offset = box->tensor->offset + element * box->element_bytes;
        if (!(reading ? fp8_source_read(box->from, bytes, run, offset, false, error)
                      : fp8_source_fill(box->to, bytes, run, offset, error)))
            return false;
        bytes += run;
    } while (advance(index, extent, NULL, outer));
    return true;
}

static void permute(const Box *box) {
    const uint32_t rank = box->shape.rank;
    const size_t swap = box->swapped_bytes - 1;
    uint64_t extent[FP8_MAX_RANK] = {0}, stride[FP8_MAX_RANK] = {0}, index[FP8_MAX_RANK] = {0};
    for (uint32_t i = 0; i < rank; i++) {
        extent[i] = fp8_min(box->extent[i], box->shape.dims[i] - box->origin[i]);
        stride[i] = i ? stride[i - 1] * extent[i - 1] : box->element_bytes;
    }
    uint8_t *to = box->as_written;
    do {
        const uint8_t *from = box->as_read;
        for (uint32_t i = 0; i + 1 < rank; i++)
            from += index[i] * stride[i];
        for (uint64_t k = 0; k < extent[rank - 1]; k++, from += stride[rank - 1])
            for (size_t byte = 0; byte < box->element_bytes; byte++)
                *to++ = from[byte ^ swap];
    } while (advance(index, extent, NULL, rank - 1));
}

static void choose_extent(Box *box) {
    const uint32_t rank = box->shape.rank;
    for (uint32_t i = 0; i < rank; i++)
        box->extent[i] = 1;
    for (int from_end = 0; from_end < 2; from_end++) {
        const uint64_t wanted = rank == 1 ? BOX_ELEMENTS : RUN;
        uint64_t covered = 1;
        for (uint32_t i = 0; i < rank && covered < wanted; i++) {
            const uint32_t k = from_end ? rank - 1 - i : i;
            const uint64_t extent = fp8_min(box->shape.dims[k], fp8_divide_up(wanted, covered));
            box->extent[k] = fp8_max(box->extent[k], extent);
            covered *= fp8_max(extent, 1);
        }
    }
}

static bool rewrite(Box *box, const Fp8NpyHeader *header, Fp8Error *error) {
    const Fp8Dtype *dtype = box->tensor->dtype;
    box->shape =
        header->fortran_order ? header->shape : (Fp8Shape){1, {fp8_shape_elements(&header->shape)}};
    box->element_bytes = dtype->bits / 8;
    const size_t parts = fp8_equal(dtype->name, "c64") ? 2 : 1;
    box->swapped_bytes = header->big_endian ? box->element_bytes / parts : 1;
    choose_extent(box);
    do {
        if (!transfer(box, true, error))
            return false;
        permute(box);
        if (!transfer(box, false, error))
            return false;
    } while (advance(box->origin, box->shape.dims, box->extent, box->shape.rank));
    return true;
}

bool fp8_npy_normalise(Fp8File *file, const Fp8NpyHeader *headers, Fp8Error *error) {
    bool needed = false;
    for (size_t i = 0; i < file->tensors.count; i++)
        needed |= headers[i].fortran_order || headers[i].big_endian;
    if (!needed)
        return true;
    Box box = {.from = file->source, .as_read = calloc(2, BOX_BYTES)};
    if (!box.as_read)
        return FP8_FAIL_MEMORY(error);
    box.as_written = box.as_read + BOX_BYTES;
    bool ok = fp8_source_stand_in(&file->source, error);
    box.to = file->source;
    for (size_t i = 0; ok && i < file->tensors.count; i++) {
        box.tensor = file->tensors.items[i];
        ok = !box.tensor->bytes || rewrite(&box, &headers[i], error);
    }
    free(box.as_read);
    return ok;
}
