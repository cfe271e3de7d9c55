// What a mistyped or pasted word may have meant.
#pragma once

#include "base/text.h"

// Set `typed`, `length` and `prefix`, and zero the rest.
typedef struct {
    const char *typed, *prefix;
    size_t length, least;
    Fp8Label hint; // empty unless something is near
} Fp8Suggestion;

void fp8_suggestion_consider(Fp8Suggestion *suggestion, const char *word, size_t length);

// Refuses a word with the dashes, quotes or spaces that editors and web pages put in place of the
// plain ones, unless a file has that name.
bool fp8_check_pasted(const char *word, Fp8Error *error);
