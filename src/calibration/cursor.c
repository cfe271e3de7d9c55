#include "calibration/cursor.h"

#include <inttypes.h>

#include "base/checked.h"

bool fp8_cursor_skip(Fp8Cursor *cursor, uint64_t count, uint64_t bytes_each) {
    uint64_t bytes;
    if (!fp8_checked_multiply(&bytes, count, bytes_each) || bytes > cursor->size - cursor->offset)
        return FP8_FAIL(cursor->arena->error,
                        "it is truncated or damaged: it describes more than its %" PRIu64
                        " bytes" FP8_FETCH_AGAIN,
                        cursor->size);
    cursor->offset += bytes;
    return true;
}

static bool read_bytes(void *bytes, Fp8Cursor *cursor, size_t size) {
    return fp8_cursor_skip(cursor, size, 1) &&
           fp8_source_read(cursor->source, bytes, size, cursor->offset - size, true,
                           cursor->arena->error);
}

bool fp8_cursor_number(uint64_t *number, Fp8Cursor *cursor, int bytes) {
    uint8_t stored[sizeof *number] = {0};
    const bool ok = read_bytes(stored, cursor, (size_t)bytes);
    *number = fp8_load_le(stored, bytes);
    return ok;
}

bool fp8_cursor_name(const char **name, Fp8Cursor *cursor, int length_bytes) {
    uint64_t length;
    if (!fp8_cursor_number(&length, cursor, length_bytes))
        return false;
    if (length > FP8_LONGEST_FIELD_NAME)
        return FP8_FAIL(cursor->arena->error,
                        "it is damaged: a name is over the limit of %d bytes" FP8_FETCH_AGAIN,
                        FP8_LONGEST_FIELD_NAME);
    char *text = FP8_NEW(cursor->arena, char, length + 1);
    *name = text;
    return text && read_bytes(text, cursor, length);
}
