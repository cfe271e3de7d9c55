// fp8conv's own entry in __metadata__, which it writes in every layout.
#pragma once

#include "layout/layout.h"

// Adds the entries for a file that holds these weights, and "format", which some loaders insist on.
bool fp8_metadata_write(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Layout *layout,
                        const Fp8Weights *weights);
bool fp8_metadata_is_on_quantization(const Fp8Pairs *metadata, Fp8Pair entry);

typedef struct {
    const Fp8Layout *layout;
    Fp8Weights weights; // names, shapes, original types and recipes only
} Fp8OwnEntry;

bool fp8_own_entry_parse(Fp8OwnEntry *entry, Fp8Arena *arena, const char *text);
