#include "io/ranges.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static size_t first_ending_after(const Fp8Ranges *ranges, uint64_t offset) {
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

// Replaces the members [first, last) by at most two others.
static bool splice(Fp8Ranges *ranges, size_t first, size_t last, const Fp8Range *others,
                   size_t count, Fp8Error *error) {
    if (ranges->count + count >= ranges->capacity) {
        const size_t capacity = 2 * ranges->capacity + 16;
        Fp8Range *items = realloc(ranges->items, capacity * sizeof *items);
        if (!items)
            return FP8_FAIL_MEMORY(error);
        ranges->items = items;
        ranges->capacity = capacity;
    }
    if (first + count != last)
        memmove(ranges->items + first + count, ranges->items + last,
                (ranges->count - last) * sizeof *others);
    memcpy(ranges->items + first, others, count * sizeof *others);
    ranges->count = ranges->count + count - (last - first);
    return true;
}

bool fp8_ranges_add(Fp8Ranges *ranges, Fp8Range range, Fp8Error *error) {
    if (range.begin == range.end)
        return true;
    const size_t first = range.begin ? first_ending_after(ranges, range.begin - 1) : 0;
    size_t last = first;
    for (; last < ranges->count && ranges->items[last].begin <= range.end; last++)
        range = (Fp8Range){fp8_min(range.begin, ranges->items[last].begin),
                           fp8_max(range.end, ranges->items[last].end)};
    return splice(ranges, first, last, &range, 1, error);
}

bool fp8_ranges_remove(Fp8Ranges *ranges, Fp8Range range, Fp8Error *error) {
    const size_t index = first_ending_after(ranges, range.begin);
    const Fp8Range member = ranges->items[index];
    Fp8Range rest[2];
    size_t count = 0;
    if (member.begin < range.begin)
        rest[count++] = (Fp8Range){member.begin, range.begin};
    if (range.end < member.end)
        rest[count++] = (Fp8Range){range.end, member.end};
    return splice(ranges, index, index + 1, rest, count, error);
}

Fp8Range fp8_ranges_from(const Fp8Ranges *ranges, uint64_t offset) {
    const size_t index = first_ending_after(ranges, offset);
    return index < ranges->count ? ranges->items[index] : (Fp8Range){UINT64_MAX, UINT64_MAX};
}
