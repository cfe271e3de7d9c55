// Tells loaders about a newly quantized checkpoint, and users about the loaders that will fail.
#ifndef FP8_DIALECT_ANNOUNCE_H
#define FP8_DIALECT_ANNOUNCE_H

#include "dialect/rules.h"

// A float tensor of two or more dimensions that stays wide.
typedef struct {
    const Fp8Weight *weight;
    Fp8Role role;
} Fp8WideWeight;

typedef struct {
    const Fp8Contents *contents; // the input
    const Fp8Layout *layout;
    const Fp8Recipe *recipe;
    Fp8Weights quantized; // as written
    FP8_LIST(Fp8WideWeight) wide;
    const char *forced_name; // something quantized by --include that is no linear layer
} Fp8Outcome;

// The value of config.json's quantization_config. NULL if memory ran out.
const char *fp8_announce_config(Fp8Arena *arena, const Fp8Outcome *outcome);

// The modules that loaders must leave alone, as exact names and, if wanted, as "re:" patterns.
bool fp8_announce_ignored(Fp8Strings *ignored, Fp8Arena *arena, const Fp8Outcome *outcome,
                          bool with_patterns);

// Adds a note for each known loader that will refuse or misread the result.
bool fp8_announce_warnings(Fp8Findings *findings, Fp8Arena *arena, const Fp8Outcome *outcome);

#endif
