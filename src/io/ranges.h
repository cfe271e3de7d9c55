// A set of byte ranges.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct {
    uint64_t begin, end;
} Fp8Range;

// Sorted, and never touching. Empty when zeroed; free `items` when done.
typedef struct {
    Fp8Range *items;
    size_t count, capacity;
} Fp8Ranges;

bool fp8_ranges_add(Fp8Ranges *ranges, Fp8Range range, Fp8Error *error);

// `range` must lie within one member.
bool fp8_ranges_remove(Fp8Ranges *ranges, Fp8Range range, Fp8Error *error);

// The member that holds `offset`, else the next one, else a range that starts at UINT64_MAX.
Fp8Range fp8_ranges_from(const Fp8Ranges *ranges, uint64_t offset);
