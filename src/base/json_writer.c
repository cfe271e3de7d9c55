#include "base/json_writer.h"

#include <math.h>
#include <stdio.h>

static bool is_plain(uint8_t character) {
    return character >= ' ' && character <= '~' && character != '"' && character != '\\';
}

// With no way out of the loop, it takes many characters at a step.
static bool is_all_plain(const char *string, size_t length) {
    uint8_t special = 0;
    for (size_t i = 0; i < length; i++)
        special |= !is_plain((uint8_t)string[i]);
    return !special;
}

// Returns how many bytes that took.
static size_t add_special(Fp8Text *text, const char *at) {
    const uint8_t *bytes = (const uint8_t *)at;
    const size_t length = fp8_utf8_length(at);
    // C1 controls are escaped too, since this text may go to a terminal.
    const bool c1 = length == 2 && bytes[0] == 0xC2 && bytes[1] < 0xA0;
    if (*at == '"' || *at == '\\')
        fp8_text_append(text, (const char[]){'\\', *at}, 2);
    else if (length > 1 && !c1)
        fp8_text_append(text, at, length);
    else
        fp8_text_print(text, "\\u%04x", length ? bytes[c1] : 0xFFFD);
    return length ? length : 1;
}

static void add_escaped(Fp8Text *text, const char *string) {
    while (*string) {
        const char *run = string;
        while (is_plain((uint8_t)*string))
            string++;
        fp8_text_append(text, run, (size_t)(string - run));
        if (*string)
            string += add_special(text, string);
    }
}

void fp8_json_quote(Fp8Text *text, const char *string) {
    const size_t length = strlen(string);
    fp8_text_add(text, "\"");
    if (is_all_plain(string, length))
        fp8_text_append(text, string, length);
    else
        add_escaped(text, string);
    fp8_text_add(text, "\"");
}

static void break_line(Fp8JsonWriter *json, int depth) {
    fp8_text_add(json->text, "\n");
    for (int i = 0; i < depth; i++)
        fp8_text_add(json->text, "  ");
}

static void begin_value(Fp8JsonWriter *json, const char *key) {
    const bool spaced = json->indented_levels > 0;
    if (json->needs_comma)
        fp8_text_add(json->text, ",");
    if (json->depth && json->depth <= json->indented_levels)
        break_line(json, json->depth);
    else if (spaced && json->needs_comma)
        fp8_text_add(json->text, " ");
    if (key) {
        fp8_json_quote(json->text, key);
        fp8_text_add(json->text, spaced ? ": " : ":");
    }
    json->needs_comma = true;
}

void fp8_json_open(Fp8JsonWriter *json, const char *key, char bracket) {
    begin_value(json, key);
    fp8_text_append(json->text, &bracket, 1);
    json->depth++;
    json->needs_comma = false;
}

void fp8_json_close(Fp8JsonWriter *json, char bracket) {
    if (json->needs_comma && json->depth <= json->indented_levels)
        break_line(json, json->depth - 1);
    fp8_text_append(json->text, &bracket, 1);
    json->depth--;
    json->needs_comma = true;
}

void fp8_json_raw(Fp8JsonWriter *json, const char *key, const char *value) {
    begin_value(json, key);
    fp8_text_add(json->text, value);
}

void fp8_json_string(Fp8JsonWriter *json, const char *key, const char *value) {
    begin_value(json, key);
    fp8_json_quote(json->text, value);
}

void fp8_json_count(Fp8JsonWriter *json, const char *key, uint64_t value) {
    begin_value(json, key);
    fp8_text_add_count(json->text, value);
}

void fp8_json_counts(Fp8JsonWriter *json, const char *key, const uint64_t *values, size_t count) {
    fp8_json_open(json, key, '[');
    for (size_t i = 0; i < count; i++)
        fp8_json_count(json, NULL, values[i]);
    fp8_json_close(json, ']');
}

void fp8_json_strings(Fp8JsonWriter *json, const char *key, const Fp8Strings *values) {
    fp8_json_open(json, key, '[');
    for (size_t i = 0; i < values->count; i++)
        fp8_json_string(json, NULL, values->items[i]);
    fp8_json_close(json, ']');
}

void fp8_json_number(Fp8JsonWriter *json, const char *key, double value) {
    char text[sizeof "-1.23456789e-308"] = "null";
    if (isfinite(value))
        snprintf(text, sizeof text, "%.9g", value);
    fp8_json_raw(json, key, text);
}

void fp8_json_bool(Fp8JsonWriter *json, const char *key, bool value) {
    fp8_json_raw(json, key, value ? "true" : "false");
}
