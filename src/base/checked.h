// Arithmetic on sizes. Those that come from a file go through the checked forms.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// JSON numbers are exact up to here, and a few such sizes can be summed or turned into bits.
#define FP8_MAX_SIZE (UINT64_C(1) << 53)

#define FP8_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline bool fp8_checked_add(uint64_t *sum, uint64_t a, uint64_t b) {
    return !__builtin_add_overflow(a, b, sum) && *sum <= FP8_MAX_SIZE;
}

static inline bool fp8_checked_multiply(uint64_t *product, uint64_t a, uint64_t b) {
    return !__builtin_mul_overflow(a, b, product) && *product <= FP8_MAX_SIZE;
}

static inline uint64_t fp8_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t fp8_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t fp8_divide_up(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t fp8_round_up(uint64_t value, uint64_t multiple) {
    return fp8_divide_up(value, multiple) * multiple;
}

static inline uint64_t fp8_load_le(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

static inline void fp8_store_le(uint8_t *bytes, uint64_t value, int size) {
    for (int i = 0; i < size; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
}
