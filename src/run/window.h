// Moves a rectangle of a plane between a file and packed rows in memory.
#ifndef FP8_RUN_WINDOW_H
#define FP8_RUN_WINDOW_H

#include "io/sink.h"
#include "model/stats.h"
#include "model/weight.h"

typedef struct {
    const Fp8Plane *plane; // NULL if the window is unused
    uint64_t row, col;     // `col` starts a byte
    uint32_t rows, cols;
    uint32_t skip; // columns that are only here to reach that byte
    uint8_t *data;
} Fp8Window;

size_t fp8_window_pitch(const Fp8Window *window);
size_t fp8_window_scratch_bytes(const Fp8Window *window); // to reorder a tiled or transposed plane

// `keep` as in fp8_source_read.
bool fp8_window_read(const Fp8Window *window, uint8_t *scratch, bool keep, Fp8Error *error);

// For an endless stream: narrows a window of one row to what is left.
bool fp8_window_read_rest(Fp8Window *window, Fp8Error *error);

// Gathers adjacent extents into one write. What it is given must last until it is flushed.
typedef struct {
    Fp8Sink *sink;
    size_t count;
    Fp8Extent extents[64];
} Fp8Writer;

bool fp8_writer_add(Fp8Writer *writer, Fp8Extent extent, Fp8Error *error);
bool fp8_writer_flush(Fp8Writer *writer, Fp8Error *error);

// A tiled window covers whole tiles, but for the plane's edges.
bool fp8_window_write(Fp8Writer *writer, const Fp8Window *window, uint8_t *scratch,
                      Fp8Error *error);

#endif
