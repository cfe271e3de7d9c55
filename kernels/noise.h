// Random bits for stochastic rounding: a hash of a key and an element's index in its tensor, so
// that they depend on neither the device nor how the tensor is cut up.
#pragma once

#include "kernels/bits.h"

// The noise of element `first + offset`. 32-bit lanes throughout, for the vector units.
FP8_INLINE uint32_t fp8_noise(uint64_t key, uint64_t first, uint32_t offset) {
    const uint32_t low = (uint32_t)first + offset;
    const uint32_t high = (uint32_t)(first >> 32) + (low < offset);
    uint32_t hash = low + (uint32_t)key;
    hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
    hash ^= (uint32_t)(key >> 32) + high;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
    return hash ^ hash >> 16;
}
