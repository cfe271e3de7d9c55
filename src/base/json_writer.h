// Writes JSON text. cJSON's printer is not used, since it rounds large integers.
#pragma once

#include "base/text.h"

typedef struct {
    Fp8Text *text;
    int indented_levels; // members deeper than this share a line; 0 gives compact text
    int depth;
    bool needs_comma;
} Fp8JsonWriter;

// `key` is NULL inside an array and for the outermost value. `bracket` is one of { [ ] }.
void fp8_json_open(Fp8JsonWriter *json, const char *key, char bracket);
void fp8_json_close(Fp8JsonWriter *json, char bracket);
void fp8_json_string(Fp8JsonWriter *json, const char *key, const char *value);
void fp8_json_count(Fp8JsonWriter *json, const char *key, uint64_t value);
void fp8_json_counts(Fp8JsonWriter *json, const char *key, const uint64_t *values, size_t count);
void fp8_json_strings(Fp8JsonWriter *json, const char *key, const Fp8Strings *values);
void fp8_json_number(Fp8JsonWriter *json, const char *key, double value); // null unless finite
void fp8_json_bool(Fp8JsonWriter *json, const char *key, bool value);
void fp8_json_raw(Fp8JsonWriter *json, const char *key, const char *value);

void fp8_json_quote(Fp8Text *text, const char *string);
