// Builds an operation, with generated input, from a short description.
#pragma once

#include <stddef.h>

#include "kernels/op.h"

#define WHOLE UINT32_MAX // a block size: the whole dimension

typedef enum {
    DATA_WEIGHTS, // heavy-tailed, with a spread between rows and between columns
    DATA_LARGE,   // weights around the limits of the narrow formats
    DATA_SPARSE,  // weights with runs of zeros
    DATA_HOLES,   // weights with a few NaN and Inf
    DATA_TINY,    // weights among f32's subnormals
    DATA_HUGE,    // weights up to f32's maximum
    DATA_BITS,    // any bit pattern
    DATA_ZEROS,
    DATA_COUNT
} Data;

typedef enum { NO_OUTER, OUTER_DIVIDES, OUTER_MULTIPLIES } Outer;
typedef enum { NO_GATE, GATE_PLAIN, GATE_UNROUNDED, GATE_CLAMPED } Gate;

typedef struct {
    Fp8Format format; // FP8_NO_FORMAT without scales
    uint32_t rows, cols;
    Outer global;
    uint32_t row_offset, col_offset;
} Grid;

typedef struct {
    Fp8OpKind kind;
    Fp8Format in, out;
    Grid in_scales, out_scales;
    Fp8ScaleRule rule;
    Fp8Overflow overflow;
    Gate gate;
    bool calibrated;
    uint32_t span;            // of feedback
    uint32_t rank, first_col; // of a merge
    bool search, stochastic, interleaved, high_first;
    uint32_t rows, cols, skip;
    Data data;
    uint64_t seed;
} Sample;

// Where the next input and the next output go.
typedef struct {
    uint8_t *in, *out;
} Room;

uint64_t random_bits(uint64_t *state);
uint32_t random_below(uint64_t *state, uint32_t limit);

uint64_t read_code(const Fp8View *view, uint32_t row, uint32_t col);
void write_code(const Fp8View *view, uint32_t row, uint32_t col, uint64_t code);

// The scales of a region, as a view with one element for each block.
Fp8View scales_view(const Fp8Scales *scales);
uint32_t scale_rows(const Fp8Op *op, const Fp8Scales *scales);

// Bytes of elements and scales that the operation reads or writes through this view.
uint64_t view_bytes(const Fp8Op *op, const Fp8View *view);

Fp8Op build_sample(Room *room, const Sample *sample);

const char *format_name(Fp8Format format);
void print_sample(const Sample *sample);
