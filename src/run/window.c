#include "run/window.h"

#include "base/checked.h"
#include "io/source.h"

enum { TILE_BYTES = FP8_TILE_ROWS * FP8_TILE_COLS };

// A window's bytes in the file: runs of equal length at equal distances.
typedef struct {
    uint64_t offset, stride;
    size_t count, bytes;
} Runs;

size_t fp8_window_pitch(const Fp8Window *window) {
    return fp8_packed_bytes(window->plane->format, window->cols);
}

static Runs runs_of(const Fp8Window *window) {
    const Fp8Plane *plane = window->plane;
    const uint64_t start = plane->tensor ? plane->tensor->offset : 0;
    Runs runs;
    if (plane->tiled) {
        const uint64_t band = window->row / FP8_TILE_ROWS;
        const uint64_t tile = window->col / FP8_TILE_COLS;
        runs.stride = fp8_divide_up(plane->cols, FP8_TILE_COLS) * TILE_BYTES;
        runs.offset = start + band * runs.stride + tile * TILE_BYTES;
        runs.count = fp8_divide_up(window->row + window->rows, FP8_TILE_ROWS) - band;
        runs.bytes = (fp8_divide_up(window->col + window->cols, FP8_TILE_COLS) - tile) * TILE_BYTES;
    } else if (plane->transposed_rows) {
        const uint64_t size = fp8_packed_bytes(plane->format, 1);
        const uint64_t matrix = window->row / plane->transposed_rows;
        runs.stride = plane->transposed_rows * size;
        runs.offset = start + (matrix * plane->cols + window->col) * runs.stride +
                      window->row % plane->transposed_rows * size;
        runs.count = window->cols;
        runs.bytes = window->rows * size;
    } else {
        runs.stride = fp8_packed_bytes(plane->format, plane->cols);
        runs.offset =
            start + window->row * runs.stride + fp8_packed_bytes(plane->format, window->col);
        runs.count = window->rows;
        runs.bytes = fp8_window_pitch(window);
    }
    return runs.bytes == runs.stride ? (Runs){runs.offset, 0, 1, runs.count * runs.bytes} : runs;
}

static bool is_reordered(const Fp8Window *window) {
    return window->plane->tiled || window->plane->transposed_rows;
}

size_t fp8_window_scratch_bytes(const Fp8Window *window) {
    if (!is_reordered(window))
        return 0;
    const Runs runs = runs_of(window);
    return runs.count * runs.bytes;
}

static void move(uint8_t *row_major, uint8_t *stored, size_t size, bool reading) {
    memcpy(reading ? row_major : stored, reading ? stored : row_major, size);
}

static void reorder_tiles(const Fp8Window *window, uint8_t *stored, bool reading) {
    const size_t first_row = window->row % FP8_TILE_ROWS;
    const size_t first_col = window->col % FP8_TILE_COLS;
    const size_t band_bytes = fp8_divide_up(first_col + window->cols, FP8_TILE_COLS) * TILE_BYTES;
    uint8_t *at = window->data;
    for (size_t row = first_row; row < first_row + window->rows; row++) {
        uint8_t *line = stored + row / FP8_TILE_ROWS * band_bytes + row % 32 * 16 +
                        row % FP8_TILE_ROWS / 32 * 4;
        for (size_t col = first_col; col < first_col + window->cols; col++)
            move(at++, line + col / FP8_TILE_COLS * TILE_BYTES + col % FP8_TILE_COLS, 1, reading);
    }
}

FP8_INLINE void transpose(const Fp8Window *window, uint8_t *stored, size_t size, bool reading) {
    enum { STRIP = 32 }; // rows whose cache lines stay hot while the columns pass
    for (size_t first = 0; first < window->rows; first += STRIP)
        for (size_t col = 0; col < window->cols; col++)
            for (size_t row = first; row < fp8_min(first + STRIP, window->rows); row++)
                move(window->data + (row * window->cols + col) * size,
                     stored + (col * window->rows + row) * size, size, reading);
}

static void reorder(const Fp8Window *window, uint8_t *stored, bool reading) {
    const size_t size = fp8_packed_bytes(window->plane->format, 1);
    if (window->plane->tiled)
        reorder_tiles(window, stored, reading);
    else if (size == 2)
        transpose(window, stored, 2, reading);
    else
        transpose(window, stored, size, reading);
}

bool fp8_window_read(const Fp8Window *window, uint8_t *scratch, bool keep, Fp8Error *error) {
    const Runs runs = runs_of(window);
    uint8_t *bytes = is_reordered(window) ? scratch : window->data;
    for (size_t i = 0; i < runs.count; i++)
        if (!fp8_source_read(window->plane->tensor->file->source, bytes + i * runs.bytes,
                             runs.bytes, runs.offset + i * runs.stride,
                             keep || window->plane->tiled, error))
            return false;
    if (is_reordered(window))
        reorder(window, scratch, true);
    return true;
}

bool fp8_window_read_rest(Fp8Window *window, Fp8Error *error) {
    const Fp8Tensor *tensor = window->plane->tensor;
    const Runs runs = runs_of(window);
    size_t got;
    if (!fp8_source_read_some(tensor->file->source, window->data, runs.bytes, runs.offset, false,
                              &got, error))
        return false;
    window->cols = (uint32_t)(got * FP8_UNIT / fp8_packed_bytes(window->plane->format, FP8_UNIT));
    return got * 8 % tensor->dtype->bits == 0 ||
           FP8_FAIL(error,
                    "the stream ends in the middle of a %s value, so it is truncated or --dtype is "
                    "wrong",
                    tensor->dtype->name) ||
           FP8_LOCATE(error, tensor->file->path, NULL);
}

bool fp8_writer_flush(Fp8Writer *writer, Fp8Error *error) {
    const size_t count = writer->count;
    writer->count = 0;
    return !count || writer->sink->write(writer->sink, writer->extents, count, error);
}

bool fp8_writer_add(Fp8Writer *writer, Fp8Extent extent, Fp8Error *error) {
    const Fp8Extent *last = writer->count ? &writer->extents[writer->count - 1] : NULL;
    const bool follows = last && last->offset + last->size == extent.offset;
    if ((!follows || writer->count == FP8_COUNT(writer->extents)) &&
        !fp8_writer_flush(writer, error))
        return false;
    if (extent.size)
        writer->extents[writer->count++] = extent;
    return true;
}

bool fp8_window_write(Fp8Writer *writer, const Fp8Window *window, uint8_t *scratch,
                      Fp8Error *error) {
    const Runs runs = runs_of(window);
    const uint8_t *bytes = is_reordered(window) ? scratch : window->data;
    if (window->plane->tiled)
        memset(scratch, 0, runs.count * runs.bytes);
    if (is_reordered(window))
        reorder(window, scratch, false);
    for (size_t i = 0; i < runs.count; i++)
        if (!fp8_writer_add(
                writer,
                (Fp8Extent){runs.offset + i * runs.stride, bytes + i * runs.bytes, runs.bytes},
                error))
            return false;
    return !is_reordered(window) || fp8_writer_flush(writer, error);
}
