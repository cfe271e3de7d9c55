// The modules that loaders must be told to leave alone.
#pragma once

#include "arch/architecture.h"
#include "arch/roles.h"

// A float tensor of two or more dimensions that stays wide.
typedef struct {
    const Fp8Weight *weight;
    Fp8Role role;
} Fp8WideWeight;

typedef struct {
    const Fp8Architecture *architecture;
    const Fp8Layout *layout;
    Fp8Engines engines;   // whose names count
    Fp8Weights quantized; // as written
    FP8_LIST(Fp8WideWeight) wide;
} Fp8QuantizedModel;

// As exact names and, if the layout takes them, as "re:" patterns.
bool fp8_ignore_list(Fp8Strings *ignored, Fp8Arena *arena, const Fp8QuantizedModel *model);
