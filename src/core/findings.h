// What is wrong with a checkpoint. Readers collect these and go on, so that `verify` can list all.
#pragma once

#include "base/arena.h"

typedef enum {
    FP8_NOTE,     // worth a warning
    FP8_FAULT,    // a loader may trip over it, but the values are not in doubt
    FP8_OBSCURED, // some weight's values cannot be known, though its bytes can be copied
    FP8_BROKEN,   // some bytes cannot be had
} Fp8Severity;

typedef struct {
    Fp8Severity severity;
    const char *file, *tensor, *message; // never NULL
} Fp8Finding;

typedef FP8_LIST(Fp8Finding) Fp8Findings;

// `file` and `tensor` may be NULL, and are copied. False only if memory ran out.
FP8_PRINTF(6)
bool fp8_findings_add(Fp8Findings *findings, Fp8Arena *arena, Fp8Severity severity,
                      const char *file, const char *tensor, const char *format, ...);

// Turns the arena's error into a finding. False if the error is the system's, not the file's.
bool fp8_findings_add_error(Fp8Findings *findings, Fp8Arena *arena, Fp8Severity severity);

// Appends `more`. Findings that are at least as severe as `least`, and say the same of different
// tensors of one model, become one.
bool fp8_findings_merge(Fp8Findings *findings, Fp8Arena *arena, const Fp8Findings *more,
                        Fp8Severity least);

// Fails with the first finding that is at least this severe.
bool fp8_findings_allow(const Fp8Findings *findings, Fp8Severity refused, Fp8Error *error);
