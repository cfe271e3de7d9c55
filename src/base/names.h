// Small helpers for names, and a hash table from names to pointers.
#pragma once

#include <string.h>

#include "base/arena.h"

static inline bool fp8_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool fp8_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool fp8_ends_with(const char *text, const char *suffix) {
    const size_t length = strlen(text);
    const size_t tail = strlen(suffix);
    return length >= tail && memcmp(text + length - tail, suffix, tail) == 0;
}

bool fp8_has_extension(const char *path, const char *extension); // in any case
const char *fp8_base_name(const char *path);

// `globs` are separated by spaces, and their only wildcard is *.
bool fp8_matches_any(const char *text, const char *globs);

// FNV-1a. Stochastic rounding is keyed by it, so it can never change.
#define FP8_HASH_START UINT64_C(0xCBF29CE484222325)
uint64_t fp8_hash(uint64_t hash, const void *bytes, size_t size);

// Takes eight bytes at a step. It may change with the version, and may not tell trailing zeros.
uint64_t fp8_quick_hash(uint64_t hash, const void *bytes, size_t size);

// Empty when zeroed. It keeps the names' pointers, not copies.
typedef struct {
    struct Fp8NameSlot *slots;
    size_t count, capacity;
} Fp8Names;

bool fp8_names_reserve(Fp8Names *names, Fp8Arena *arena, size_t more);
bool fp8_names_put(Fp8Names *names, Fp8Arena *arena, const char *name, const void *value);
void *fp8_names_get(const Fp8Names *names, const char *name);

// Looks up the first `length` bytes of `stem` followed by `suffix`.
void *fp8_names_get_joined(const Fp8Names *names, const char *stem, size_t length,
                           const char *suffix);
