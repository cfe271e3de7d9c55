// Finds the weights in what torch.save was given, and names them.
#pragma once

#include "container/pickle.h"
#include "core/tensor.h"

typedef struct {
    const char *name;
    const Fp8PickleValue *value; // some kind of tensor or storage
} Fp8StateEntry;

typedef struct {
    FP8_LIST(Fp8StateEntry) entries; // at least one, with distinct names
    const char *chosen;              // the keys that lead to them, as "state_dict."; may be ""
    Fp8Pairs left_out;               // dotted keys from the root, and a constant reason
    size_t left_out_with_tensors;    // how many of those have any; they come first
} Fp8StateDict;

// Nested keys are joined by dots. The work is limited in proportion to `pickle_bytes`.
bool fp8_state_dict_find(Fp8StateDict *found, Fp8Arena *arena, Fp8PickleValue *root,
                         size_t pickle_bytes);
