// What each engine's loader was seen to do with each architecture. scripts/engines derives it, and
// docs/architectures.md describes the lines that it is stored as.
#pragma once

#include "core/engine.h"

extern const char fp8_built_in_catalog[];

// The rest are failures.
typedef enum {
    FP8_LOADS,
    FP8_UNTESTED,
    FP8_MISREADS,
    FP8_MISREADS_DRAFT,
    FP8_RAISES,
    FP8_RAISES_IN_FORWARD,
    FP8_RAISES_IN_GENERATE,
} Fp8Loading;

// Here and below, lists are separated by spaces, and layers are globs on their patterns.
typedef struct {
    const char *keys; // globs on a recipe's key, with its form of experts
    Fp8Loading loading;
    // Layers that must stay so for it to load, and settings such as "@dequantize". Under a key for
    // excluded layers, those that must not.
    const char *wide;
} Fp8RecipeTrial;

// One engine with one tiny model. No string is NULL.
typedef struct {
    Fp8Engine engine;
    const char *text_type; // the model type of its text_config
    const char *linear;    // the layers that were quantized
    const char *fused;     // sets, with commas between their members
    const char *names;    // STORED>LISTED, where the ignore list needs another name than the file's
    const char *unstored; // linear layers that are in no file
    FP8_LIST(Fp8RecipeTrial) trials;
} Fp8Profile;

typedef FP8_LIST(const Fp8Profile *) Fp8Profiles;

// `model_type` is "" for files without a config, and "*" for what holds for any model.
bool fp8_catalog_find(Fp8Profiles *profiles, Fp8Arena *arena, const char *catalog,
                      const char *model_type);

Fp8Label fp8_catalog_version(const char *catalog, Fp8Engine engine); // empty if it has none

const Fp8RecipeTrial *fp8_profile_trial(const Fp8Profile *profile, const char *key); // or NULL
