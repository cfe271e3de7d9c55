// Applies --include, --exclude, --only and --recipe.
#pragma once

#include "plan/input.h"
#include "plan/request.h"

typedef struct {
    bool included, excluded, dropped;
    const Fp8Pattern *recipe; // the last that matches; may be NULL
} Fp8Selection;

// Once all patterns are known, and before the functions below.
bool fp8_patterns_index(Fp8Request *request, Fp8Arena *arena);

Fp8Selection fp8_patterns_select(const Fp8Request *request, const Fp8Weight *weight);

// Marks the patterns that match any of its weights.
void fp8_patterns_mark(Fp8Request *request, const Fp8Input *input);

// A pattern that has matched nothing is misuse.
bool fp8_patterns_check(const Fp8Request *request, Fp8Error *error);
