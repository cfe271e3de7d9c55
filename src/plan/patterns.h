// Applies --include, --exclude and --only.
#ifndef FP8_PLAN_PATTERNS_H
#define FP8_PLAN_PATTERNS_H

#include "plan/input.h"
#include "plan/request.h"

typedef struct {
    bool included, excluded, dropped;
} Fp8Wish;

// Also marks the patterns that match.
Fp8Wish fp8_patterns_apply(Fp8Request *request, const Fp8Weight *weight);
void fp8_patterns_mark(Fp8Request *request, const Fp8Input *input);

// A pattern that has matched nothing is misuse.
bool fp8_patterns_check(const Fp8Request *request, Fp8Error *error);

#endif
