// A growing string. Running out of memory is remembered, so callers check once, at the end.
#pragma once

#include <string.h>

#include "base/arena.h"

// Takes the next bytes of a text that is too long to hold. Returning false fails the text.
typedef bool Fp8TextDrain(void *context, const char *bytes, size_t size);

// Empty when zeroed.
typedef struct {
    char *bytes;
    size_t size, capacity;
    bool failed;
    Fp8TextDrain *drain; // if set, `bytes` holds only what that has not been given yet
    void *context;
} Fp8Text;

bool fp8_text_flush(Fp8Text *text); // into its drain

bool fp8_text_reserve(Fp8Text *text, size_t more);

static inline void fp8_text_append(Fp8Text *text, const void *bytes, size_t size) {
    if (text->size + size >= text->capacity && !fp8_text_reserve(text, size))
        return;
    if (size)
        memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
    text->bytes[text->size] = '\0';
}

static inline void fp8_text_add(Fp8Text *text, const char *string) {
    fp8_text_append(text, string, strlen(string));
}

void fp8_text_add_count(Fp8Text *text, uint64_t count); // in a fraction of printf's time
FP8_PRINTF(2) void fp8_text_print(Fp8Text *text, const char *format, ...);

// For terminals: control characters and broken UTF-8 are spelled \xNN.
void fp8_text_add_printable(Fp8Text *text, const char *string);

const char *fp8_text_string(const Fp8Text *text); // never NULL
void fp8_text_free(Fp8Text *text);

// Moves the text into the arena. NULL if memory ran out at any point.
char *fp8_text_finish(Fp8Text *text, Fp8Arena *arena);

// The length of the UTF-8 character at `at`, within a NUL-terminated string; 0 if it is broken.
size_t fp8_utf8_length(const char *at);

// Short text that is returned by value.
typedef struct {
    char text[256];
} Fp8Label;

FP8_PRINTF(1) Fp8Label fp8_label(const char *format, ...);
Fp8Label fp8_size_label(uint64_t bytes); // "16.1 GB"
