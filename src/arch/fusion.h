// Layers that engines join into one, and that must therefore be quantized alike.
#pragma once

#include "core/weight.h"

// The length of a name up to the end of ".experts", for a routed expert; else 0.
size_t fp8_experts_length(const char *name);

// False for a weight in a layout that no engine loads which fuses layers, such as our own.
bool fp8_may_be_fused(const Fp8Weight *weight);

// Each set is the last parts of its modules' names, separated by spaces. These start a list with
// the sets that hold for any model, and add one to it, joining those that overlap.
bool fp8_fused_sets_start(Fp8Strings *sets, Fp8Arena *arena);
bool fp8_fused_sets_add(Fp8Strings *sets, Fp8Arena *arena, const char *set);

// Layers that engines concatenate have equal keys: a prefix of the name, and a label.
typedef struct {
    const char *name;
    size_t prefix_length;
    const char *label; // NULL for a layer that is fused with none
} Fp8FusionKey;

Fp8FusionKey fp8_fusion_key(const Fp8Strings *sets, const char *name);

// Likewise for layers that must be all quantized or all wide, which takes in a layer's experts.
Fp8FusionKey fp8_uniform_key(const Fp8Strings *sets, const char *name);

// For tables by key. Gives the value that the key has already, else `value`, which it then gets if
// it has a label. NULL if memory ran out.
void *fp8_fusion_join(Fp8Names *groups, Fp8Arena *arena, Fp8FusionKey key, const void *value);
