// An opened input, with its tensors paired into weights.
#ifndef FP8_PLAN_INPUT_H
#define FP8_PLAN_INPUT_H

#include "container/model.h"
#include "dialect/detect.h"

typedef struct {
    Fp8Model model;
    Fp8Contents *contents; // one for each of the model's checkpoints
} Fp8Input;

// See fp8_model_open; close the model in either case.
bool fp8_input_open(Fp8Input *input, Fp8Arena *arena, const char *path,
                    const Fp8ReadOptions *options);

// The file of an input that is one file; else NULL.
const Fp8File *fp8_input_file(const Fp8Input *input);

#endif
