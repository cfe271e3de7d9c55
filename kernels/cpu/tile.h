// The scratch arrays of the CPU kernels. Work goes through them in plain loops, one step at a
// time: they stay in the L1 cache, and compilers vectorise short loops reliably.
#pragma once

#include <stdalign.h>
#include <stddef.h>

#include "kernels/op.h"

enum { TILE = 1024, FILL = 16, TILE_CAPACITY = TILE + 2 * FILL };

// Part of one row of the region.
typedef struct {
    uint32_t row, col, count;
} Span;

// Rows [row, row_end) and columns [col, col_end) of the region.
typedef struct {
    uint32_t row, row_end, col, col_end;
} Region;

// How bf16 rounds to E4M3 under one scale; see look_up.h.
typedef struct {
    float scale;
    uint16_t base;
    uint8_t addends[16];
} CarryTable;

enum { CARRY_TABLES = 8 };

typedef struct {
    alignas(64) float values[TILE_CAPACITY];
    alignas(64) float others[TILE_CAPACITY]; // SwiGLU's up, then what the codes decode to
    alignas(64) float scales[TILE_CAPACITY]; // one per element
    alignas(64) uint32_t codes[2 * TILE_CAPACITY];
    alignas(64) uint32_t picked[TILE_CAPACITY]; // every second code, or each block's largest
    alignas(64) float block_scales[TILE_CAPACITY];
    alignas(64) uint32_t block_codes[TILE_CAPACITY];
    Span loaded;               // what `values` holds
    const uint8_t *only_scale; // the stored scale that fills the first `only_count` of `scales`
    uint32_t only_count;
    uint8_t nibbles[16]; // the upper byte of each 4-bit input code's value in f16
    bool has_nibbles;
    CarryTable tables[CARRY_TABLES]; // of the last span's blocks
    uint32_t spans_without_tables;   // still to come, after one in which they did not pay
} Tile;

static inline uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

// Fixed-size stores that run past the end are faster than exact ones.
FP8_INLINE void fill(float *floats, float value, size_t count) {
    for (size_t start = 0; start < count; start += FILL)
        for (size_t i = 0; i < FILL; i++)
            floats[start + i] = value;
}

// Calls an inline function with the family as a constant, its first argument.
#define WITH_FAMILY(family, function, ...)               \
    do {                                                 \
        if ((family) == FP8_FAMILY_SMALL)                \
            function(FP8_FAMILY_SMALL, __VA_ARGS__);     \
        else if ((family) == FP8_FAMILY_TRUNCATED)       \
            function(FP8_FAMILY_TRUNCATED, __VA_ARGS__); \
        else                                             \
            function(FP8_FAMILY_EXPONENT, __VA_ARGS__);  \
    } while (0)

// Likewise for the elements of a weight, which may be integers.
#define WITH_ELEMENT_FAMILY(family, function, ...)      \
    do {                                                \
        if ((family) == FP8_FAMILY_INTEGER)             \
            function(FP8_FAMILY_INTEGER, __VA_ARGS__);  \
        else                                            \
            WITH_FAMILY(family, function, __VA_ARGS__); \
    } while (0)

// And for those that get scales.
#define WITH_SCALED_FAMILY(family, function, ...)                               \
    ((family) == FP8_FAMILY_INTEGER ? function(FP8_FAMILY_INTEGER, __VA_ARGS__) \
                                    : function(FP8_FAMILY_SMALL, __VA_ARGS__))
