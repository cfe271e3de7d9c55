// Reads a rectangle of packed integers as rows of f32 values.
#pragma once

#include "core/packing.h"

typedef struct {
    uint64_t row, col;
    size_t rows, cols;
} Fp8Rectangle;

size_t fp8_unpack_scratch_bytes(const Fp8Packing *packing, Fp8Rectangle whole);

// A stream keeps these bytes, since neighbouring rectangles share words, scales and zeros.
bool fp8_unpack(float *values, const Fp8Packing *packing, Fp8Rectangle whole, uint8_t *scratch,
                Fp8Error *error);
