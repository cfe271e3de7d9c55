// Reads a binary header field by field, without passing the end of its file.
#pragma once

#include "base/arena.h"
#include "io/source.h"

enum { FP8_LONGEST_FIELD_NAME = 255 };

typedef struct {
    Fp8Source *source;
    Fp8Arena *arena;
    uint64_t offset, size; // of the next field; of the file
} Fp8Cursor;

bool fp8_cursor_skip(Fp8Cursor *cursor, uint64_t count, uint64_t bytes_each);
bool fp8_cursor_number(uint64_t *number, Fp8Cursor *cursor, int bytes); // little-endian, unsigned

// A length of `length_bytes`, then that much text.
bool fp8_cursor_name(const char **name, Fp8Cursor *cursor, int length_bytes);

#define FP8_FETCH_AGAIN "; download or make the file again"
