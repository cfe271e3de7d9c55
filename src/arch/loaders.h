// What loaders must be told about a newly quantized checkpoint, and which of them will fail.
#pragma once

#include "arch/roles.h"

// A float tensor of two or more dimensions that stays wide.
typedef struct {
    const Fp8Weight *weight;
    Fp8Role role;
} Fp8WideWeight;

typedef struct {
    const Fp8Contents *contents; // the input
    const Fp8Layout *layout;
    Fp8Weights quantized; // as written
    FP8_LIST(Fp8WideWeight) wide;
    const char *forced_name; // something quantized by --include that is no linear layer
} Fp8QuantizedModel;

// The modules that loaders must leave alone, as exact names and, if the layout takes them, as "re:"
// patterns.
bool fp8_ignore_list(Fp8Strings *ignored, Fp8Arena *arena, const Fp8QuantizedModel *model);

// Adds a note for each known loader that will refuse or misread the result.
bool fp8_note_loader_defects(Fp8Findings *findings, Fp8Arena *arena,
                             const Fp8QuantizedModel *model);
