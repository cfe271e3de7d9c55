#include "container/strided.h"

#include <stdlib.h>

#include "base/checked.h"

// The view is cut into boxes with runs of RUN elements both in the input and in the output. A gap
// of up to GAP_BYTES is cheaper to read than to skip.
enum { RUN = 512, BOX_ELEMENTS = 4 * RUN * RUN, WINDOW_BYTES = 1 << 20, GAP_BYTES = 4096 };

typedef struct {
    uint64_t origin[FP8_MAX_RANK], extent[FP8_MAX_RANK];
} Box;

typedef struct {
    Fp8Source *source;
    const Fp8Strided *view;
    uint32_t rank;
    uint32_t by_stride[FP8_MAX_RANK]; // the dimensions, from the smallest stride
    Box box;
    uint64_t pitches[FP8_MAX_RANK]; // the strides of `gathered`, which holds the box
    uint8_t *window, *gathered;
    uint64_t *allowance;
    Fp8Error *error;
} Copier;

bool fp8_strided_span(uint64_t *bytes, const Fp8Strided *view) {
    uint64_t elements = 1;
    *bytes = 0;
    for (uint32_t i = 0; i < view->shape.rank; i++)
        if (!view->shape.dims[i])
            return true;
    for (uint32_t i = 0; i < view->shape.rank; i++) {
        uint64_t reach;
        if (!fp8_checked_multiply(&reach, view->shape.dims[i] - 1, view->strides[i]) ||
            !fp8_checked_add(&elements, elements, reach))
            return false;
    }
    return fp8_checked_multiply(bytes, elements, view->element_bytes);
}

void fp8_strided_simplify(Fp8Strided *view) {
    const Fp8Strided given = *view;
    view->shape = (Fp8Shape){1, {1}};
    memset(view->strides, 0, sizeof view->strides);
    view->strides[0] = 1;
    for (uint32_t i = 0; i < given.shape.rank; i++) {
        const uint64_t size = given.shape.dims[i];
        uint32_t last = view->shape.rank - 1;
        if (size == 1)
            continue;
        if (view->shape.dims[last] > 1 && view->strides[last] != size * given.strides[i])
            view->shape.dims[last = view->shape.rank++] = 1;
        view->shape.dims[last] *= size;
        view->strides[last] = given.strides[i];
    }
}

bool fp8_strided_is_plain(const Fp8Strided *simplified) {
    return simplified->shape.rank == 1 && simplified->strides[0] == 1 &&
           simplified->swapped_bytes <= 1 && !simplified->flipped_bits;
}

// Counts through the first `rank` dimensions. False after the last position.
static bool count_on(uint64_t *index, const uint64_t *limits, uint32_t rank) {
    while (rank && ++index[rank - 1] == limits[rank - 1])
        index[--rank] = 0;
    return rank;
}

static uint64_t dot(const uint64_t *index, const uint64_t *strides, uint32_t rank) {
    uint64_t sum = 0;
    for (uint32_t i = 0; i < rank; i++)
        sum += index[i] * strides[i];
    return sum;
}

static inline void move_run(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                            size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, size);
}

// From the window into the box, with the part's longest side innermost.
static void scatter(const Copier *self, Box part) {
    const size_t size = self->view->element_bytes;
    uint32_t inner = 0;
    for (uint32_t i = 0; i < self->rank; i++)
        inner = part.extent[i] >= part.extent[inner] ? i : inner;
    const size_t count = part.extent[inner];
    const size_t to_step = self->pitches[inner], from_step = self->view->strides[inner];
    uint8_t *corner = self->gathered + dot(part.origin, self->pitches, self->rank) * size;
    uint64_t index[FP8_MAX_RANK] = {0};
    part.extent[inner] = 1;
    do {
        uint8_t *to = corner + dot(index, self->pitches, self->rank) * size;
        const uint8_t *from = self->window + dot(index, self->view->strides, self->rank) * size;
        // A constant size makes each copy one instruction.
        if (size == 2)
            move_run(to, to_step, from, from_step, count, 2);
        else if (size == 4)
            move_run(to, to_step, from, from_step, count, 4);
        else
            move_run(to, to_step, from, from_step, count, size);
    } while (count_on(index, part.extent, self->rank));
}

// Halves a part of the box until one read is a good way to get it.
static bool gather(const Copier *self, Box part) {
    const Fp8Strided *view = self->view;
    const size_t size = view->element_bytes;
    uint64_t span = size;
    uint32_t outer = 0;
    bool has_gap = false;
    for (uint32_t i = 0; i < self->rank; i++) {
        const uint32_t k = self->by_stride[i];
        if (part.extent[k] == 1)
            continue;
        has_gap |= view->strides[k] * size > span + GAP_BYTES;
        span += (part.extent[k] - 1) * view->strides[k] * size;
        outer = k;
    }
    if (has_gap || span > WINDOW_BYTES) {
        Box rest = part;
        part.extent[outer] /= 2;
        rest.origin[outer] += part.extent[outer];
        rest.extent[outer] -= part.extent[outer];
        return gather(self, part) && gather(self, rest);
    }
    if (span + GAP_BYTES > *self->allowance)
        return FP8_FAIL(self->error, "its tensors are scattered so thinly over their storages that "
                                     "gathering them is over the limit of reads; save them with "
                                     "contiguous()");
    *self->allowance -= span + GAP_BYTES;
    const uint64_t first = dot(self->box.origin, view->strides, self->rank) +
                           dot(part.origin, view->strides, self->rank);
    if (!fp8_source_read(self->source, self->window, span, view->offset + first * size, true,
                         self->error))
        return false;
    scatter(self, part);
    return true;
}

static void correct(const Copier *self, size_t elements) {
    const Fp8Strided *view = self->view;
    const size_t swap = fp8_max(view->swapped_bytes, 1) - 1;
    for (size_t i = 0; (swap || view->flipped_bits) && i < elements; i++) {
        uint8_t *element = self->gathered + i * view->element_bytes;
        uint64_t bits = view->flipped_bits;
        for (size_t byte = 0; byte < view->element_bytes; byte++)
            bits ^= (uint64_t)element[byte ^ swap] << 8 * byte;
        fp8_store_le(element, bits, (int)view->element_bytes);
    }
}

static bool copy_box(Copier *self, uint64_t offset) {
    const uint64_t *dims = self->view->shape.dims, *extent = self->box.extent;
    const size_t size = self->view->element_bytes;
    uint64_t strides[FP8_MAX_RANK] = {0}, index[FP8_MAX_RANK] = {0};
    uint64_t elements = 1, stride = 1;
    Box whole = {0};
    for (uint32_t i = self->rank; i-- > 0;) {
        self->pitches[i] = elements;
        strides[i] = stride;
        elements *= whole.extent[i] = extent[i];
        stride *= dims[i];
    }
    if (!gather(self, whole))
        return false;
    correct(self, elements);
    uint32_t outer = self->rank - 1;
    while (outer && extent[outer] == dims[outer])
        outer--;
    offset += dot(self->box.origin, strides, self->rank) * size;
    do {
        if (!fp8_source_fill(self->source, self->gathered + dot(index, self->pitches, outer) * size,
                             extent[outer] * self->pitches[outer] * size,
                             offset + dot(index, strides, outer) * size, self->error))
            return false;
    } while (count_on(index, extent, outer));
    return true;
}

// Returns the number of elements in such a box.
static uint64_t choose_sides(uint64_t *sides, const Copier *self) {
    const uint64_t *dims = self->view->shape.dims;
    uint64_t written = 1, read = 1, elements = 1;
    for (uint32_t i = self->rank; i-- > 0;)
        written *= sides[i] = fp8_min(dims[i], fp8_divide_up(RUN, fp8_max(written, 1)));
    for (uint32_t i = 0; i < self->rank; i++) {
        const uint32_t k = self->by_stride[i];
        const uint64_t side = fp8_min(dims[k], fp8_divide_up(RUN, fp8_max(read, 1)));
        read *= side;
        elements *= sides[k] = fp8_max(sides[k], side);
    }
    // Room that is left goes to longer runs, of the input and of the output in turn.
    for (uint64_t before = 0; before < elements;) {
        before = elements;
        for (int of_output = 0; of_output < 2; of_output++)
            for (uint32_t i = 0; i < self->rank && 2 * elements <= BOX_ELEMENTS; i++) {
                const uint32_t k = of_output ? self->rank - 1 - i : self->by_stride[i];
                if (sides[k] == dims[k])
                    continue;
                elements /= sides[k];
                elements *= sides[k] = fp8_min(dims[k], 2 * sides[k]);
                break;
            }
    }
    return elements;
}

bool fp8_strided_copy(Fp8Source *source, uint64_t offset, const Fp8Strided *simplified,
                      uint64_t *allowance, Fp8Error *error) {
    const uint64_t *dims = simplified->shape.dims, *strides = simplified->strides;
    const uint32_t rank = simplified->shape.rank;
    Copier self = {.source = source, .view = simplified, .rank = rank, .error = error};
    self.allowance = allowance;
    for (uint32_t i = 0; i < rank; i++) {
        uint32_t place = i;
        for (; place && strides[self.by_stride[place - 1]] > strides[i]; place--)
            self.by_stride[place] = self.by_stride[place - 1];
        self.by_stride[place] = i;
    }
    uint64_t sides[FP8_MAX_RANK] = {0}, counts[FP8_MAX_RANK] = {0}, index[FP8_MAX_RANK] = {0};
    uint64_t span;
    const size_t window = fp8_strided_span(&span, simplified) ? fp8_min(span, WINDOW_BYTES) : 0;
    const size_t box = choose_sides(sides, &self) * simplified->element_bytes;
    if (!(self.window = malloc(fp8_max(window + box, 1))))
        return FP8_FAIL_MEMORY(error);
    self.gathered = self.window + window;
    for (uint32_t i = 0; i < rank; i++)
        counts[i] = fp8_divide_up(dims[i], fp8_max(sides[i], 1));
    bool ok;
    do {
        for (uint32_t i = 0; i < rank; i++) {
            self.box.origin[i] = index[i] * sides[i];
            self.box.extent[i] = fp8_min(sides[i], dims[i] - self.box.origin[i]);
        }
        ok = copy_box(&self, offset);
    } while (ok && count_on(index, counts, rank));
    free(self.window);
    return ok;
}
