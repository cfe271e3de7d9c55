// Reads JSON through cJSON, closing the gaps where cJSON would lose or invent data.
#pragma once

#include <cJSON.h>

#include "base/text.h"

enum { FP8_MAX_JSON_BYTES = 100000000, FP8_MAX_JSON_DEPTH = 64 };

// Parses one object; `text[size]` is NUL, and `what` names the text in messages. A BOM is skipped,
// and Python's bare NaN and Infinity read as 0. Free the result with cJSON_Delete.
bool fp8_json_parse(cJSON **json, const char *text, size_t size, const char *what, Fp8Error *error);

// Likewise for an object whose tree would be too large: `take` gets one member after another, until
// it fails and fills the error. A fault in the syntax is told instead, wherever it lies. The text
// may be changed.
typedef bool Fp8JsonTaker(void *context, const cJSON *member);
bool fp8_json_parse_members(char *text, size_t size, const char *what, Fp8JsonTaker *take,
                            void *context, Fp8Error *error);

// These accept NULL and values of the wrong type. Of repeated keys the last counts, as in Python.
const cJSON *fp8_json_get(const cJSON *object, const char *key);
const char *fp8_json_get_string(const cJSON *object, const char *key); // "" if there is none
bool fp8_json_size(uint64_t *size, const cJSON *number); // an exact integer, not negative

// A value and the way to it. The root's place has no parent.
typedef struct Fp8JsonPlace {
    const struct Fp8JsonPlace *parent;
    const cJSON *value;
    const char *key; // "" for the root and in an array
    size_t index;
} Fp8JsonPlace;

// Visits every value below the root, in order, and what is inside those for which it returns true.
// The parser's limit on nesting bounds the recursion.
typedef bool Fp8JsonVisitor(void *context, const Fp8JsonPlace *place);
void fp8_json_walk(const cJSON *root, Fp8JsonVisitor *visit, void *context);

Fp8Label fp8_json_path(const Fp8JsonPlace *place); // such as stages[1].text_config.dtype

// Whether a later member with the same key hides this value, or one that holds it.
bool fp8_json_is_hidden(const Fp8JsonPlace *place);

#define FP8_JSON_EACH(item, parent)                                                              \
    for (const cJSON *item /* NOLINT(bugprone-macro-parentheses) */ = (parent) ? (parent)->child \
                                                                               : NULL;           \
         item; (item) = (item)->next)
