// A checkpoint with its tensors grouped into weights.
#pragma once

#include "layout/config.h"

typedef struct {
    const Fp8Checkpoint *checkpoint;
    Fp8Config config;
    Fp8Weights weights; // every tensor is in exactly one; in the order of their codes
    Fp8Names stacks;    // those of three dimensions, by name
    bool fuses_layers;  // its loaders do
    bool is_foreign;    // quantized by an unknown method, so our other checks do not apply
} Fp8Contents;
