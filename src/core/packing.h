// Integer weights that no kernel reads as they are stored. A value is (code - zero) x scale.
#pragma once

#include "core/recipe.h"
#include "core/tensor.h"

// The dimension of a weight whose neighbours share 32-bit words, as a stream from the lowest bit.
typedef enum { FP8_UNPACKED, FP8_PACKS_ROWS, FP8_PACKS_COLS } Fp8PackedAxis;

// How a matrix lies in a tensor.
typedef struct {
    Fp8PackedAxis axis;
    bool transposed;
    bool evens_first; // a word holds its rows 0, 2, 4, 6, 1, 3, 5, 7
} Fp8Weave;

typedef struct {
    const Fp8Tensor *tensor; // NULL if there is none
    Fp8Weave weave;
    uint32_t bits;
    uint64_t rows, cols; // of the matrix, in elements
} Fp8Grid;

typedef enum {
    FP8_ZEROS_AS_STORED,
    FP8_ZEROS_LESS_ONE,         // each of them, so that 0 wraps around
    FP8_ZEROS_LESS_ONE_IN_WORD, // by one subtraction, so that 0 borrows from its neighbour
} Fp8ZeroRule;

// Packed integers are unsigned, and the others signed. Without zeros, the middle code is zero.
typedef struct {
    Fp8Grid codes, zeros, scales;
    Fp8ZeroRule zero_rule;
    Fp8Block block;
    const Fp8Tensor *order; // I32, the group of each column; may be NULL
    bool may_reorder;       // else `order` must say what the block does
    bool is_symmetric;      // then `zeros` must all be the middle code
} Fp8Packing;

// The shape of a grid's tensor.
Fp8Shape fp8_grid_shape(const Fp8Grid *grid);

// The type by which codes of 1 to 8 bits are reported.
const Fp8Dtype *fp8_integer_dtype(uint32_t bits);

// For a symmetric one whose zeros are not.
bool fp8_packing_fail_asymmetric(const Fp8Packing *packing, Fp8Error *error);

// Both take the entries of `order` from `col` on.
bool fp8_packing_keeps_order(const Fp8Packing *packing, const uint32_t *groups, uint64_t col,
                             size_t count);
bool fp8_packing_check_order(const Fp8Packing *packing, const uint32_t *groups, uint64_t col,
                             size_t count, Fp8Error *error);
