// Whether an engine loads a checkpoint rightly: by the catalog, and by sizes and types.
#pragma once

#include "arch/architecture.h"
#include "arch/roles.h"

// What a checkpoint asks of its loaders. Set the first seven, and add each of its layers.
typedef struct {
    const Fp8Architecture *architecture;
    const Fp8Layout *layout; // NULL if no config or marker declares one
    bool is_folder;
    bool decompresses_early;  // its config says so, where that is needed
    bool has_foreign_scales;  // for activations, from another tool
    bool has_foreign_packing; // of integers, in a way that fp8conv does not write
    uint8_t *uses;            // zeroed, one for each type of layer

    Fp8Recipe recipe;        // the first quantized layer's; it has no scheme if there is none
    Fp8Recipe second, third; // likewise, the next that differ from those before
    Fp8Recipe expert_recipe; // likewise among the experts
    Fp8ExpertForm experts;
    unsigned facts;
    const char *forced_name;          // something quantized that is no linear layer
    const char *only_wide_in_comfyui; // likewise, a weight that ComfyUI takes only wide
    unsigned most_gpus;        // that tensor parallelism can use; 0 if it is not held below 8
    const char *limiting_name; // the layer that holds it there
} Fp8Usage;

typedef struct {
    const char *name;
    const Fp8LayerType *type;
    Fp8Role role;
    bool is_expert;
    // The rest is for one that is quantized.
    bool is_fused;
    const Fp8Recipe *recipe; // NULL if it is wide
    const Fp8Shape *shape;
    const Fp8Dtype *original;
} Fp8LayerUse;

void fp8_usage_add(Fp8Usage *usage, const Fp8LayerUse *layer);

// The texts are sentences that lack their subject, which is the engine.
typedef struct {
    Fp8Loading loading;
    Fp8Label reason;    // empty if it loads
    const char *caveat; // on a checkpoint that it may load; else NULL
} Fp8Verdict;

static inline bool fp8_loading_fails(Fp8Loading loading) {
    return loading > FP8_UNTESTED;
}

// Whether one of these engines passes over the model's scales for keys and values.
bool fp8_loses_cache_scales(const Fp8Usage *usage, Fp8Engines engines);

Fp8Verdict fp8_judge(const Fp8Usage *usage, Fp8Engine engine);
