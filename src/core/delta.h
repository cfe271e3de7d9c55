// What adapters do to one weight. The weight counts as a matrix of its first dimension by the rest.
#pragma once

#include "core/tensor.h"

enum { FP8_HIGHEST_RANK = 4096 }; // of all of a weight's terms together

// factor x up x down, where up is [outputs, rank] and down is [rank, inputs].
typedef struct {
    const Fp8Tensor *up, *down;
    double factor;
    uint64_t first_row; // of the weight
    uint32_t rank;
    bool transposed; // the weight is [inputs, outputs]
} Fp8DeltaTerm;

typedef struct {
    const struct Fp8Weight *replacement; // the terms are added to this instead; may be NULL
    FP8_LIST(Fp8DeltaTerm) terms;
    uint64_t rows, cols;
    uint32_t rank;   // of all terms
    bool has_slices; // a term leaves some rows out
} Fp8Delta;
