#include "calibration/imatrix_file.h"

#include "base/checked.h"
#include "calibration/gguf.h"
#include "calibration/moments.h"

#define SUMS ".in_sum2"

// It has no signature, but starts with a count and then a weight's name.
static bool probe_legacy(const uint8_t *head, size_t size) {
    const uint64_t length = size > 8 ? fp8_load_le(head + 4, 4) : 0;
    bool is_name = length && length <= FP8_LONGEST_FIELD_NAME;
    for (size_t i = 8; is_name && i < fp8_min(size, 8 + length); i++)
        is_name = head[i] > ' ' && head[i] <= '~';
    return is_name;
}

bool fp8_imatrix_probe(const uint8_t *head, size_t size) {
    return fp8_gguf_probe(head, size) || probe_legacy(head, size);
}

static bool list_legacy(Fp8ImatrixEntries *entries, Fp8Cursor *cursor) {
    Fp8Arena *arena = cursor->arena;
    uint64_t count;
    if (!fp8_cursor_number(&count, cursor, 4))
        return false;
    if (count > FP8_MOST_IMATRIX_TENSORS)
        return FP8_FAIL(arena->error, "it has more entries than the limit of %d" FP8_FETCH_AGAIN,
                        FP8_MOST_IMATRIX_TENSORS);
    for (; count; count--) {
        Fp8ImatrixEntry entry = {0};
        if (!fp8_cursor_name(&entry.name, cursor, 4) ||
            !fp8_cursor_number(&entry.calls, cursor, 4) ||
            !fp8_cursor_number(&entry.values, cursor, 4))
            return false;
        if (entry.calls > INT32_MAX)
            return FP8_FAIL(arena->error, "it is damaged: a count is negative" FP8_FETCH_AGAIN) ||
                   FP8_LOCATE(arena->error, NULL, entry.name);
        entry.calls = fp8_max(entry.calls, 1); // llama.cpp takes the values as they are for 0
        entry.offset = cursor->offset;
        if (!fp8_cursor_skip(cursor, entry.values, sizeof(float)) ||
            !FP8_APPEND(arena, *entries, entry))
            return false;
    }
    // The oldest files end here; others with the number of chunks and the data set's name.
    uint64_t length;
    return cursor->offset == cursor->size ||
           (fp8_cursor_skip(cursor, 4, 1) && fp8_cursor_number(&length, cursor, 4) &&
            fp8_cursor_skip(cursor, length, 1));
}

static bool list_gguf(Fp8ImatrixEntries *entries, Fp8Cursor *cursor) {
    Fp8Arena *arena = cursor->arena;
    Fp8Tensors tensors = {0};
    Fp8Names by_name = {0};
    bool ok = fp8_gguf_list_imatrix(&tensors, cursor);
    for (size_t i = 0; ok && i < tensors.count; i++) {
        const Fp8Tensor *tensor = tensors.items[i];
        ok = (!fp8_names_get(&by_name, tensor->name) ||
              FP8_FAIL(arena->error, "it is damaged: two tensors have this name" FP8_FETCH_AGAIN) ||
              FP8_LOCATE(arena->error, NULL, tensor->name)) &&
             fp8_names_put(&by_name, arena, tensor->name, tensor);
    }
    for (size_t i = 0; ok && i < tensors.count; i++) {
        const Fp8Tensor *sums = tensors.items[i];
        if (!fp8_ends_with(sums->name, SUMS))
            continue;
        const size_t length = strlen(sums->name) - strlen(SUMS);
        const Fp8ImatrixEntry entry = {
            .name = fp8_arena_copy(arena, sums->name, length),
            .offset = sums->offset,
            .values = fp8_shape_elements(sums->shape),
            .counts = fp8_names_get_joined(&by_name, sums->name, length, ".counts")};
        if (!entry.counts || fp8_shape_elements(entry.counts->shape) != fp8_shape_rows(sums->shape))
            return FP8_FAIL(
                       arena->error,
                       "it is damaged: its counts are missing or do not fit" FP8_FETCH_AGAIN) ||
                   FP8_LOCATE(arena->error, NULL, sums->name);
        ok = entry.name && FP8_APPEND(arena, *entries, entry) &&
             fp8_check_sizes(NULL, cursor->source, entry.counts->offset,
                             fp8_shape_rows(sums->shape), entry.name, arena->error);
    }
    return ok;
}

bool fp8_imatrix_list(Fp8ImatrixEntries *entries, Fp8Arena *arena, Fp8Source *source) {
    Fp8Cursor cursor = {.source = source, .arena = arena};
    uint8_t head[4];
    bool ok = fp8_source_size(source, &cursor.size, arena->error) &&
              fp8_source_read(source, head, sizeof head, 0, true, arena->error) &&
              (fp8_gguf_probe(head, sizeof head) ? list_gguf : list_legacy)(entries, &cursor);
    for (size_t i = 0; ok && i < entries->count; i++) {
        const Fp8ImatrixEntry *entry = &entries->items[i];
        ok = fp8_check_sizes(NULL, source, entry->offset, entry->values, entry->name, arena->error);
    }
    return ok;
}
