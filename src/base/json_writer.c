#include "base/json_writer.h"

#include <inttypes.h>
#include <math.h>

static void quote(Fp8Text *text, const char *string) {
    fp8_text_add(text, "\"");
    const char *run = string;
    while (*string) {
        const uint8_t byte = (uint8_t)*string;
        const size_t length = fp8_utf8_length(string);
        // C1 controls are escaped too, since this text may go to a terminal.
        const bool c1 = length == 2 && byte == 0xC2 && (uint8_t)string[1] < 0xA0;
        if (length && !c1 && byte >= 0x20 && byte != 0x7F && byte != '"' && byte != '\\') {
            string += length;
            continue;
        }
        fp8_text_append(text, run, (size_t)(string - run));
        if (byte == '"' || byte == '\\')
            fp8_text_print(text, "\\%c", byte);
        else
            fp8_text_print(text, "\\u%04x", !length ? 0xFFFD : c1 ? (uint8_t)string[1] : byte);
        run = string += length ? length : 1;
    }
    fp8_text_append(text, run, (size_t)(string - run));
    fp8_text_add(text, "\"");
}

static void break_line(Fp8JsonWriter *json, int depth) {
    fp8_text_print(json->text, "\n%*s", 2 * depth, "");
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
        quote(json->text, key);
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
    quote(json->text, value);
}

void fp8_json_count(Fp8JsonWriter *json, const char *key, uint64_t value) {
    begin_value(json, key);
    fp8_text_print(json->text, "%" PRIu64, value);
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
    fp8_json_raw(json, key, isfinite(value) ? fp8_label("%.9g", value).text : "null");
}

void fp8_json_bool(Fp8JsonWriter *json, const char *key, bool value) {
    fp8_json_raw(json, key, value ? "true" : "false");
}
