// The two files that llama-imatrix writes: GGUF, and the legacy one.
#pragma once

#include "calibration/cursor.h"
#include "core/tensor.h"

// Sums of squared inputs in f32: one vector, or one for each expert.
typedef struct {
    const char *name; // GGUF's for the weight
    uint64_t offset, values;
    const Fp8Tensor *counts; // of tokens, for each vector; NULL in a legacy file
    uint64_t calls;          // there: what each mean was multiplied by
} Fp8ImatrixEntry;

typedef FP8_LIST(Fp8ImatrixEntry) Fp8ImatrixEntries;

bool fp8_imatrix_probe(const uint8_t *head, size_t size);

// Also checks that every value is finite and not negative.
bool fp8_imatrix_list(Fp8ImatrixEntries *entries, Fp8Arena *arena, Fp8Source *source);
