#include "exec/factors.h"

#include <stdlib.h>

#include "backend/cpu.h"
#include "base/checked.h"
#include "io/source.h"

enum { PIECE = 1 << 15 };

typedef struct {
    float *factors;
    const Fp8Delta *delta;
    uint32_t first_rank; // of the term at hand
    uint64_t first_row;  // likewise
    Fp8Cpu cpu;
    double stored[PIECE + FP8_BUFFER_PADDING];
    float values[PIECE + FP8_BUFFER_PADDING];
} Loader;

// One of a term's two tensors.
typedef struct {
    const Fp8Tensor *tensor;
    bool is_rank_last; // as in `up`
    bool spans_rows;   // of the weight; else its columns
    float factor;
} Side;

size_t fp8_factors_bytes(const Fp8Delta *delta) {
    return fp8_up_index(delta->rank, delta->cols, delta->rows) * sizeof(float);
}

static uint64_t index_of(const Loader *self, const Side *side, uint64_t row, uint64_t col) {
    const Fp8Delta *delta = self->delta;
    const uint32_t k = self->first_rank + (uint32_t)(side->is_rank_last ? col : row);
    const uint64_t along = side->is_rank_last ? row : col;
    return side->spans_rows ? fp8_up_index(delta->rank, delta->cols, self->first_row + along) + k
                            : fp8_down_index(delta->rank, k, along);
}

FP8_INLINE void place_run(float *restrict to, uint64_t stride, const float *restrict values,
                          size_t count, float factor) {
    for (size_t i = 0; i < count; i++)
        to[i * stride] = values[i] * factor;
}

static void place_piece(const Loader *self, const Side *side, uint64_t first, size_t count) {
    const uint64_t cols = fp8_shape_elements(side->tensor->shape) / side->tensor->shape->dims[0];
    // Within a strip, neighbours go equally far apart.
    const uint64_t stride = index_of(self, side, 0, 1) - index_of(self, side, 0, 0);
    uint64_t row = first / cols;
    for (size_t done = 0, col = first % cols; done < count;) {
        const size_t run = fp8_min(fp8_min(count - done, cols - col), FP8_STRIP - col % FP8_STRIP);
        float *to = self->factors + index_of(self, side, row, col);
        // Other workers wait for this, so the usual run gets vector code.
        if (stride == 1 && run == FP8_STRIP)
            place_run(to, 1, self->values + done, FP8_STRIP, side->factor);
        else
            place_run(to, stride, self->values + done, run, side->factor);
        done += run;
        row += col + run == cols;
        col = col + run == cols ? 0 : col + run;
    }
}

static bool load_side(Loader *self, Side side, Fp8Error *error) {
    const Fp8Tensor *tensor = side.tensor;
    const uint64_t elements = fp8_shape_elements(tensor->shape);
    const size_t size = tensor->dtype->bits / 8;
    for (uint64_t first = 0; first < elements; first += PIECE) {
        const uint32_t count = (uint32_t)fp8_min(PIECE, elements - first);
        Fp8OpResult result = {0};
        if (!fp8_source_read(tensor->file->source, self->stored, count * size,
                             tensor->offset + first * size, true, error))
            return false;
        self->cpu.run(&result, &(Fp8Op){.kind = FP8_OP_CONVERT,
                                        .rows = 1,
                                        .cols = count,
                                        .in = {.data = (uint8_t *)self->stored,
                                               .codec = fp8_codec(tensor->dtype->format)},
                                        .out = {.data = (uint8_t *)self->values,
                                                .codec = fp8_codec(FP8_F32)}});
        if (result.stats.nonfinite)
            return FP8_FAIL(error,
                            "it holds NaN or Inf; use an earlier checkpoint of the adapter") ||
                   FP8_LOCATE(error, tensor->file->path, tensor->name);
        place_piece(self, &side, first, count);
    }
    return true;
}

bool fp8_factors_load(float *factors, const Fp8Delta *delta, Fp8Error *error) {
    Loader *self = malloc(sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    self->factors = factors;
    self->delta = delta;
    self->first_rank = 0;
    const size_t strip = (size_t)delta->rank * FP8_STRIP;
    memset(factors + fp8_up_index(delta->rank, delta->cols, 0) - strip, 0, strip * sizeof *factors);
    if (delta->has_slices)
        memset(factors + fp8_up_index(delta->rank, delta->cols, 0), 0,
               delta->rows * delta->rank * sizeof *factors);
    bool ok = fp8_cpu_choose(&self->cpu, error);
    for (size_t i = 0; ok && i < delta->terms.count; i++) {
        const Fp8DeltaTerm *term = &delta->terms.items[i];
        self->first_row = term->first_row;
        ok = load_side(self, (Side){term->up, true, !term->transposed, (float)term->factor},
                       error) &&
             load_side(self, (Side){term->down, false, term->transposed, 1}, error);
        self->first_rank += term->rank;
    }
    free(self);
    return ok;
}
