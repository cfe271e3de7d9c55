// Finds one weight's scales, by fp8conv's own metadata or by the names that other writers use.
#pragma once

#include "layout/comfyui.h"
#include "layout/metadata.h"

// Both leave the tensors that they found in the weight's planes, also when they fail.

// `weight` is one of the entry's. Its codes stay NULL if they are gone or wide again. `scratch`
// takes the names that are looked up.
bool fp8_find_own_scales(Fp8Weight *weight, Fp8Arena *arena, Fp8Arena *scratch,
                         const Fp8Names *tensors, const Fp8OwnEntry *entry);

// `weight` is a plain tensor, and stays one if no scale is named after it.
bool fp8_find_foreign_scales(Fp8Weight *weight, Fp8Arena *arena, const Fp8Names *tensors,
                             const Fp8Config *config, const Fp8ComfyLayers *comfy);

// For tensors that are left over. True if no wide tensor would have this name.
bool fp8_is_surely_codes(const char *name);

// The name of a scale's codes: the start of the scale's own, and a suffix.
typedef struct {
    size_t stem_length;
    const char *suffix; // NULL if the name may be something other than a scale's
} Fp8CodesName;

Fp8CodesName fp8_codes_name_of(const char *scale);
