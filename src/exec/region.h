// Moves a rectangle of a plane between a file and packed rows in memory.
#pragma once

#include "core/stats.h"
#include "core/weight.h"
#include "io/sink.h"

typedef struct {
    const Fp8Plane *plane; // NULL if the region is unused
    uint64_t row, col;     // `col` starts a byte
    uint32_t rows, cols;
    uint32_t skip; // columns that are only here to reach that byte
    uint8_t *data;
} Fp8Region;

size_t fp8_region_pitch(const Fp8Region *region);
size_t fp8_region_scratch_bytes(const Fp8Region *region); // to reorder or unpack a plane

// `keep` as in fp8_source_read.
bool fp8_region_read(const Fp8Region *region, uint8_t *scratch, bool keep, Fp8Error *error);

// Points `data` at the file's own bytes, until fp8_loan_end. False if they have to be read.
bool fp8_region_borrow(Fp8Region *region);

// For an endless stream: narrows a region of one row to what is left.
bool fp8_region_read_rest(Fp8Region *region, Fp8Error *error);

// A tiled region covers whole tiles, but for the plane's edges.
bool fp8_region_write(Fp8Sink *sink, const Fp8Region *region, uint8_t *scratch, Fp8Error *error);
