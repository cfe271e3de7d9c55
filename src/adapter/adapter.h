// A LoRA adapter's file, grouped by the layers that it changes.
#pragma once

#include "container/model.h"

#define FP8_PEFT_CONFIG "adapter_config.json"

// A value of --lora.
typedef struct {
    const char *path;
    double strength;
} Fp8AdapterChoice;

typedef FP8_LIST(Fp8AdapterChoice) Fp8AdapterChoices;

// The network of a diffusion model that a name lies in.
typedef enum {
    FP8_ANY_NETWORK,
    FP8_DENOISER,
    FP8_FIRST_ENCODER,
    FP8_SECOND_ENCODER,
    FP8_THIRD_ENCODER,
    FP8_NETWORKS
} Fp8Network;

// Either a pair of factors, or a whole tensor that replaces the base's.
typedef struct {
    const char *name;   // of the base's tensor, perhaps with _ for its dots
    const char *prefix; // what came before that name
    Fp8Network network;
    const Fp8Tensor *up, *down, *alpha, *whole;
    bool is_embedding;
    double factor;
} Fp8AdapterEntry;

typedef struct {
    Fp8AdapterChoice choice;
    const Fp8File *file;
    Fp8Document config; // PEFT's, or what diffusers keeps of it in the metadata; may have no JSON
    bool has_prefixed_keys; // in that config, as in "transformer.lora_alpha"
    FP8_LIST(Fp8AdapterEntry *) entries;
} Fp8Adapter;

static inline const Fp8Tensor *fp8_entry_tensor(const Fp8AdapterEntry *entry) {
    return entry->whole  ? entry->whole
           : entry->down ? entry->down
           : entry->up   ? entry->up
                         : entry->alpha;
}

#define FP8_LOCATE_TENSOR(error, tensor) FP8_LOCATE(error, (tensor)->file->path, (tensor)->name)
