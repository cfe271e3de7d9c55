// An opened input, with its tensors paired into weights.
#pragma once

#include "container/model.h"
#include "layout/detect.h"

typedef struct {
    Fp8Model model;
    Fp8Contents *contents; // one for each of the model's checkpoints
} Fp8Input;

// Faults in the files become findings; this fails only if there is nothing to look at. The arena
// and the options must outlive the model, which needs closing in either case.
bool fp8_input_open(Fp8Input *input, Fp8Arena *arena, const char *path,
                    const Fp8ReadOptions *options);

// After its first checkpoint gained a wide tensor, which can bring no new finding.
bool fp8_input_regroup(Fp8Input *input);

// The file of an input that is one file; else NULL.
const Fp8File *fp8_input_file(const Fp8Input *input);
