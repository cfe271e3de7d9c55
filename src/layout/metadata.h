// fp8conv's own entry in __metadata__, which it writes in every layout.
#pragma once

#include "layout/layout.h"

// Adds the entries for a file that holds these weights, and "format", which some loaders insist on.
bool fp8_metadata_write(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Layout *layout,
                        const Fp8Weights *weights);
bool fp8_metadata_is_on_quantization(const Fp8Pairs *metadata, Fp8Pair entry);

// A loader would take the `widened` weights for quantized ones as long as these list them: the
// value of a metadata entry, and a JSON map by module. NULL if memory ran out.
const char *fp8_metadata_without(Fp8Arena *arena, Fp8Pair entry, const Fp8Names *widened);
const char *fp8_module_map_without(Fp8Arena *arena, const char *text, const cJSON *json,
                                   const Fp8Names *widened);

typedef struct {
    const Fp8Layout *layout;
    Fp8Weights weights; // names, shapes, original types and recipes only
    bool has_input_scales, has_cache_scales;
} Fp8OwnEntry;

// An entry that was parsed before, with these weights of any file in the place of its own. NULL if
// memory ran out.
const char *fp8_own_entry_for(Fp8Arena *arena, const char *entry, const Fp8Weights *weights);

// A weight shares its name with the one of `tensors` that has it too.
bool fp8_own_entry_parse(Fp8OwnEntry *entry, Fp8Arena *arena, const char *text,
                         const Fp8Names *tensors);
