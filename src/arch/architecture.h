// One checkpoint's architecture: its types of layer, and the catalog's profiles that fit them best.
#pragma once

#include "arch/catalog.h"
#include "arch/stacks.h"

// The layers whose names differ only in their numbers.
typedef struct {
    // A dot and the module's name, with # for a number, or + for that of an MTP layer.
    const char *pattern;
    size_t index;
    bool is_linear; // by the rules on names
    bool is_draft;  // in an MTP layer
} Fp8LayerType;

// Its own model type's, its text model's where that one leaves layers unknown, and any model's.
enum { FP8_OWN_PROFILE, FP8_TEXT_PROFILE, FP8_GENERAL_PROFILE, FP8_PROFILES };

typedef struct {
    const Fp8Contents *contents;
    const char *name, *text_type; // "" if the config does not say
    uint64_t layer_count;         // likewise 0
    bool is_diffusion, has_draft;
    Fp8ExpertForm usual_experts;
    FP8_LIST(Fp8LayerType *) types;
    Fp8Names types_by_pattern;
    Fp8Strings fused_sets;
    const Fp8Profile *profiles[FP8_ENGINE_COUNT][FP8_PROFILES]; // any may be NULL
} Fp8Architecture;

// In this order: start it, add each weight of two or more dimensions, and look it up.
bool fp8_architecture_start(Fp8Architecture *architecture, Fp8Arena *arena,
                            const Fp8Contents *contents);
Fp8LayerType *fp8_architecture_add(Fp8Architecture *architecture, Fp8Arena *arena,
                                   const char *name);
bool fp8_architecture_look_up(Fp8Architecture *architecture, Fp8Arena *arena, const char *catalog);

// The length of the attention module's name, if this weight projects keys that are cached; else 0.
// An MTP layer's do not count, since calibration does not run it.
size_t fp8_cached_attention_length(const Fp8Architecture *architecture, const Fp8Weight *weight);

// The form that `wanted` comes to, which is the usual one if it is FP8_NO_EXPERTS.
static inline Fp8ExpertForm fp8_experts_in(const Fp8Architecture *architecture,
                                           Fp8ExpertForm wanted) {
    return wanted && architecture->usual_experts ? wanted : architecture->usual_experts;
}

// As the catalog has it: the recipe's key, and the form if there are experts.
Fp8Label fp8_trial_key(const Fp8Layout *layout, const Fp8Recipe *recipe, Fp8ExpertForm experts);

// The trial that speaks for this key: a failure if its profiles have one. NULL if it was never
// tried.
const Fp8RecipeTrial *fp8_architecture_trial(const Fp8Architecture *architecture, Fp8Engine engine,
                                             const char *key);

// The globs for the types of layer that some engines need wide under one key.
typedef struct {
    const char *lists[FP8_ENGINE_COUNT * FP8_PROFILES];
    size_t count;
} Fp8WideTypes;

Fp8WideTypes fp8_wide_types(const Fp8Architecture *architecture, Fp8Engines engines,
                            const char *key);
bool fp8_wide_types_have(const Fp8WideTypes *wide, const Fp8LayerType *type);

bool fp8_engine_needs_wide(const Fp8Architecture *architecture, Fp8Engine engine, const char *key,
                           const Fp8LayerType *type);

// Whether transformers must be told to decompress on loading, since generate() would miss that.
bool fp8_needs_early_decompression(const Fp8Architecture *architecture, const char *key);

// Whether the engine builds an MTP layer as it does the model's own, whatever the ignore list says.
bool fp8_needs_quantized_draft(const Fp8Architecture *architecture, Fp8Engine engine,
                               const char *key);

// Adds the names that this engine wants on an ignore list for a module, if it does not go by the
// module's own. One that ends in a dot stands for that module and all below it.
bool fp8_engine_names(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                      Fp8Engine engine, const char *name);

// Likewise by a list of rules such as a profile has.
bool fp8_names_by_rules(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                        const char *rules, const char *name);

// Likewise for the linear layers that no file stores.
bool fp8_engine_unstored(Fp8Strings *names, Fp8Arena *arena, const Fp8Architecture *architecture,
                         Fp8Engine engine);
