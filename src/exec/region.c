#include "exec/region.h"

#include "base/checked.h"
#include "exec/unpack.h"
#include "io/source.h"

enum { TILE_BYTES = FP8_TILE_ROWS * FP8_TILE_COLS, FEWEST_BORROWED_BYTES = 512 << 10 };

// A region's bytes in the file: runs of equal length at equal distances.
typedef struct {
    uint64_t offset, stride;
    size_t count, bytes;
} Runs;

size_t fp8_region_pitch(const Fp8Region *region) {
    return fp8_packed_bytes(region->plane->format, region->cols);
}

static Runs runs_of(const Fp8Region *region) {
    const Fp8Plane *plane = region->plane;
    const uint64_t start = plane->tensor ? plane->tensor->offset : 0;
    Runs runs;
    if (plane->tiled) {
        const uint64_t band = region->row / FP8_TILE_ROWS;
        const uint64_t tile = region->col / FP8_TILE_COLS;
        runs.stride = fp8_divide_up(plane->cols, FP8_TILE_COLS) * TILE_BYTES;
        runs.offset = start + band * runs.stride + tile * TILE_BYTES;
        runs.count = fp8_divide_up(region->row + region->rows, FP8_TILE_ROWS) - band;
        runs.bytes = (fp8_divide_up(region->col + region->cols, FP8_TILE_COLS) - tile) * TILE_BYTES;
    } else if (plane->transposed_rows) {
        const uint64_t size = fp8_packed_bytes(plane->format, 1);
        const uint64_t matrix = region->row / plane->transposed_rows;
        runs.stride = plane->transposed_rows * size;
        runs.offset = start + (matrix * plane->cols + region->col) * runs.stride +
                      region->row % plane->transposed_rows * size;
        runs.count = region->cols;
        runs.bytes = region->rows * size;
    } else {
        runs.stride = fp8_packed_bytes(plane->format, plane->cols);
        runs.offset =
            start + region->row * runs.stride + fp8_packed_bytes(plane->format, region->col);
        runs.count = region->rows;
        runs.bytes = fp8_region_pitch(region);
    }
    return runs.bytes == runs.stride ? (Runs){runs.offset, 0, 1, runs.count * runs.bytes} : runs;
}

static bool is_reordered(const Fp8Region *region) {
    return region->plane->tiled || region->plane->transposed_rows;
}

static Fp8Rectangle rectangle_of(const Fp8Region *region) {
    return (Fp8Rectangle){region->row, region->col, region->rows, region->cols};
}

size_t fp8_region_scratch_bytes(const Fp8Region *region) {
    if (region->plane->packing)
        return fp8_unpack_scratch_bytes(region->plane->packing, rectangle_of(region));
    if (!is_reordered(region))
        return 0;
    const Runs runs = runs_of(region);
    return runs.count * runs.bytes;
}

static void move(uint8_t *row_major, uint8_t *stored, size_t size, bool reading) {
    memcpy(reading ? row_major : stored, reading ? stored : row_major, size);
}

static void reorder_tiles(const Fp8Region *region, uint8_t *stored, bool reading) {
    const size_t first_row = region->row % FP8_TILE_ROWS;
    const size_t first_col = region->col % FP8_TILE_COLS;
    const size_t band_bytes = fp8_divide_up(first_col + region->cols, FP8_TILE_COLS) * TILE_BYTES;
    uint8_t *at = region->data;
    for (size_t row = first_row; row < first_row + region->rows; row++) {
        uint8_t *line = stored + row / FP8_TILE_ROWS * band_bytes + row % 32 * 16 +
                        row % FP8_TILE_ROWS / 32 * 4;
        for (size_t col = first_col; col < first_col + region->cols; col++)
            move(at++, line + col / FP8_TILE_COLS * TILE_BYTES + col % FP8_TILE_COLS, 1, reading);
    }
}

FP8_INLINE void transpose(const Fp8Region *region, uint8_t *stored, size_t size, bool reading) {
    enum { STRIP = 32 }; // rows whose cache lines stay hot while the columns pass
    for (size_t first = 0; first < region->rows; first += STRIP)
        for (size_t col = 0; col < region->cols; col++)
            for (size_t row = first; row < fp8_min(first + STRIP, region->rows); row++)
                move(region->data + (row * region->cols + col) * size,
                     stored + (col * region->rows + row) * size, size, reading);
}

static void reorder(const Fp8Region *region, uint8_t *stored, bool reading) {
    const size_t size = fp8_packed_bytes(region->plane->format, 1);
    if (region->plane->tiled)
        reorder_tiles(region, stored, reading);
    else if (size == 2)
        transpose(region, stored, 2, reading);
    else
        transpose(region, stored, size, reading);
}

bool fp8_region_read(const Fp8Region *region, uint8_t *scratch, bool keep, Fp8Error *error) {
    if (region->plane->packing)
        return fp8_unpack((float *)region->data, region->plane->packing, rectangle_of(region),
                          scratch, error);
    const Runs runs = runs_of(region);
    uint8_t *bytes = is_reordered(region) ? scratch : region->data;
    for (size_t i = 0; i < runs.count; i++)
        if (!fp8_source_read(region->plane->tensor->file->source, bytes + i * runs.bytes,
                             runs.bytes, runs.offset + i * runs.stride,
                             keep || region->plane->tiled, error))
            return false;
    if (is_reordered(region))
        reorder(region, scratch, true);
    return true;
}

bool fp8_region_borrow(Fp8Region *region) {
    if (!region->plane->tensor || region->plane->packing || is_reordered(region))
        return false;
    const Runs runs = runs_of(region);
    const uint8_t *lent = runs.count == 1 && runs.bytes >= FEWEST_BORROWED_BYTES
                              ? fp8_source_lend(region->plane->tensor->file->source,
                                                runs.bytes + FP8_BUFFER_PADDING, runs.offset)
                              : NULL;
    region->data = lent ? (uint8_t *)lent : region->data;
    return lent;
}

bool fp8_region_read_rest(Fp8Region *region, Fp8Error *error) {
    const Fp8Tensor *tensor = region->plane->tensor;
    const Runs runs = runs_of(region);
    size_t got;
    if (!fp8_source_read_some(tensor->file->source, region->data, runs.bytes, runs.offset, false,
                              &got, error))
        return false;
    region->cols = (uint32_t)(got * FP8_UNIT / fp8_packed_bytes(region->plane->format, FP8_UNIT));
    return got * 8 % tensor->dtype->bits == 0 ||
           FP8_FAIL(error,
                    "the stream ends in the middle of a %s value, so it is truncated or --dtype is "
                    "wrong",
                    tensor->dtype->name) ||
           FP8_LOCATE(error, tensor->file->path, NULL);
}

bool fp8_region_write(Fp8Sink *sink, const Fp8Region *region, uint8_t *scratch, Fp8Error *error) {
    const Runs runs = runs_of(region);
    const uint8_t *bytes = is_reordered(region) ? scratch : region->data;
    if (region->plane->tiled)
        memset(scratch, 0, runs.count * runs.bytes);
    if (is_reordered(region))
        reorder(region, scratch, false);
    for (size_t i = 0; i < runs.count; i++)
        if (!sink->write(
                sink,
                (Fp8Extent){runs.offset + i * runs.stride, bytes + i * runs.bytes, runs.bytes},
                error))
            return false;
    return true;
}
