// Copies a strided view into row-major, little-endian form, in bounded memory.
#pragma once

#include "core/tensor.h"
#include "io/source.h"

typedef struct {
    Fp8Shape shape;
    uint64_t strides[FP8_MAX_RANK]; // in elements
    uint64_t offset;                // of the first element, in bytes
    uint32_t element_bytes;
    uint32_t swapped_bytes; // the size of the parts whose bytes are reversed; 0 for none
    uint64_t flipped_bits;  // of each element, once it is little-endian
} Fp8Strided;

// From the first element's start to the last one's end. False past FP8_MAX_SIZE.
bool fp8_strided_span(uint64_t *bytes, const Fp8Strided *view);

// The others need a view with elements, and with a size and a span within FP8_MAX_SIZE.

// Drops and merges dimensions as far as that leaves the elements in their order.
void fp8_strided_simplify(Fp8Strided *view);

bool fp8_strided_is_plain(const Fp8Strided *simplified); // so that it needs no copy

// Reads from `source` and fills it at `offset`.
// Each read takes its bytes and a page more from `allowance`, and fails if that is used up.
bool fp8_strided_copy(Fp8Source *source, uint64_t offset, const Fp8Strided *simplified,
                      uint64_t *allowance, Fp8Error *error);
