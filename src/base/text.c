#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

enum { LONG_BYTES = 64 << 10 };

bool fp8_text_flush(Fp8Text *text) {
    text->failed = text->failed || !text->drain(text->context, text->bytes, text->size);
    text->size = 0;
    return !text->failed;
}

bool fp8_text_reserve(Fp8Text *text, size_t more) {
    if (text->drain && text->size >= LONG_BYTES)
        (void)fp8_text_flush(text);
    if (text->failed || text->size + more < text->capacity)
        return !text->failed;
    const size_t capacity = fp8_max(2 * text->capacity, text->size + more + 256);
    char *bytes = realloc(text->bytes, capacity);
    if (!bytes) {
        text->failed = true;
        return false;
    }
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void fp8_text_add_count(Fp8Text *text, uint64_t count) {
    size_t length = 1;
    for (uint64_t rest = count / 10; rest; rest /= 10)
        length++;
    if (!fp8_text_reserve(text, length))
        return;
    char *at = text->bytes + (text->size += length);
    for (*at = '\0'; length--; count /= 10)
        *--at = (char)('0' + count % 10);
}

void fp8_text_print(Fp8Text *text, const char *format, ...) {
    for (size_t needed = 64; fp8_text_reserve(text, needed);) {
        va_list arguments;
        va_start(arguments, format);
        const size_t room = text->capacity - text->size;
        needed = (size_t)vsnprintf(text->bytes + text->size, room, format, arguments);
        va_end(arguments);
        if (needed < room) {
            text->size += needed;
            return;
        }
    }
}

size_t fp8_utf8_length(const char *at) {
    const uint8_t *bytes = (const uint8_t *)at;
    const uint8_t lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
    const uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (bytes[1] < low || bytes[1] > high)
        return 0;
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

static bool is_control(const uint8_t *at) {
    const bool reorders_text =
        at[0] == 0xE2 && ((at[1] == 0x80 && at[2] >= 0xAA && at[2] <= 0xAE) ||
                          (at[1] == 0x81 && at[2] >= 0xA6 && at[2] <= 0xA9));
    return at[0] < 0x20 || at[0] == 0x7F || (at[0] == 0xC2 && at[1] < 0xA0) || reorders_text;
}

void fp8_text_add_printable(Fp8Text *text, const char *string) {
    const char *run = string;
    while (*string) {
        const size_t length = fp8_utf8_length(string);
        if (length && !is_control((const uint8_t *)string)) {
            string += length;
            continue;
        }
        fp8_text_append(text, run, (size_t)(string - run));
        fp8_text_print(text, "\\x%02x", (uint8_t)*string);
        run = ++string;
    }
    fp8_text_append(text, run, (size_t)(string - run));
}

const char *fp8_text_string(const Fp8Text *text) {
    return text->bytes && text->size ? text->bytes : "";
}

void fp8_text_free(Fp8Text *text) {
    free(text->bytes);
    *text = (Fp8Text){0};
}

char *fp8_text_finish(Fp8Text *text, Fp8Arena *arena) {
    char *copy = NULL;
    if (text->failed) {
        (void)FP8_FAIL_MEMORY(arena->error);
    } else if (text->size < LONG_BYTES) {
        copy = fp8_arena_copy(arena, text->bytes, text->size);
    } else {
        char *trimmed = realloc(text->bytes, text->size + 1);
        copy = trimmed ? trimmed : text->bytes;
        text->bytes = NULL;
        copy = fp8_arena_adopt(arena, copy) ? copy : NULL;
    }
    fp8_text_free(text);
    return copy;
}

Fp8Label fp8_label(const char *format, ...) {
    Fp8Label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

Fp8Label fp8_size_label(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < FP8_COUNT(units); unit++)
        value /= 1000;
    return fp8_label("%.3g %s", value, units[unit]);
}
