// Groups a checkpoint's tensors into weights, whoever wrote them.
#pragma once

#include "layout/comfyui.h"
#include "layout/config.h"

typedef struct {
    const Fp8Checkpoint *checkpoint;
    Fp8Config config;
    Fp8Weights weights; // every tensor is in exactly one; in the order of their codes
    Fp8Names stacks;    // those of three dimensions, by name
    bool fuses_layers;  // its loaders do
    bool is_foreign;    // quantized by an unknown method, so our other checks do not apply
} Fp8Contents;

// What is wrong with a weight becomes a finding, and that weight is marked as obscured.
bool fp8_detect(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                const Fp8Checkpoint *checkpoint, Fp8TensorReader *read);
