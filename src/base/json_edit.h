// Changes members of JSON objects and keeps every other byte: parsing and printing would turn
// 10000.0 into 10000, which strict loaders refuse. The text must have passed fp8_json_parse.
#pragma once

#include "base/json.h"

// Sets `key` to the JSON text `value`, or removes it if that is NULL. With a `parent`, the key is
// one of that member's, and nothing happens unless that member is an object. Removing what was
// added gives the original back. NULL if memory ran out.
const char *fp8_json_edit(Fp8Arena *arena, const char *text, const char *parent, const char *key,
                          const char *value);

// Where the value of one of the root's members lies.
typedef struct {
    const char *begin, *end;
    const char *line_break;   // with the indentation, as they stand before its key
    size_t line_break_length; // 0 if it starts no line
} Fp8JsonSpan;

Fp8JsonSpan fp8_json_span(const char *text, const char *key); // the member must exist

#define FP8_JSON_REMOVED ""

// Returns the JSON text for this place, FP8_JSON_REMOVED, or NULL to keep the value and look
// inside.
typedef const char *Fp8JsonEditor(void *context, const Fp8JsonPlace *place);

// Edits at any depth in one pass. `root` is what `text` was parsed into. NULL if memory ran out.
const char *fp8_json_edit_all(Fp8Arena *arena, const char *text, const cJSON *root,
                              Fp8JsonEditor *edit, void *context);
