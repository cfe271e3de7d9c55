// The names under which loaders know a module, for the lists in a config.
#pragma once

#include "arch/architecture.h"
#include "arch/roles.h"

#define FP8_EMBEDDING_TABLES "embed_tokens.weight *.embed_tokens.weight"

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

// Replaces the list with what the engines call this tensor's module, where that is not the file's.
bool fp8_other_names(Fp8Strings *names, Fp8Arena *arena, const Fp8QuantizedModel *model,
                     const char *name);

// Of a prefix that loaders add or drop, with the separator after it; 0 if the name has none.
size_t fp8_wrapper_length(const char *name, char separator);

// Skips such prefixes, within the first `length` bytes.
const char *fp8_without_wrappers(const char *name, size_t length);

// An "re:" entry for the modules whose name ends so, or for their children. NULL if memory ran out.
const char *fp8_module_pattern(Fp8Arena *arena, const char *tail, bool after_any_prefix,
                               bool covers_children);
