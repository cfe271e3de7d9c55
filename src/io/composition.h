// Text that grows with the count of tensors is not kept, but composed whenever it is needed.
#pragma once

#include "base/text.h"

typedef struct {
    uint64_t offset;
    const uint8_t *bytes;
    size_t size;
} Fp8Extent;

// It gives the same text each time, from any thread.
typedef void Fp8Composer(Fp8Text *text, const void *subject);

typedef struct {
    Fp8Composer *compose; // NULL for no text
    const void *subject;
} Fp8Composition;

// Hands the text to `take` piece by piece, in order, until that fails.
typedef bool Fp8PieceTaker(void *context, Fp8Extent piece, Fp8Error *error);
bool fp8_composition_pour(Fp8Composition composition, Fp8PieceTaker *take, void *context,
                          Fp8Error *error);

bool fp8_composition_size(uint64_t *bytes, Fp8Composition composition, Fp8Error *error);
