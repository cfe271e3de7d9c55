// Finds the files that are a folder's weights, and reads their index.
#pragma once

#include "container/model.h"

// `names` are the entries of `folder`; all are relative to the model's folder. The names of the
// files that were taken, the index among them, are put into `taken`.
bool fp8_shards_read(Fp8Checkpoint *checkpoint, Fp8Names *taken, Fp8Model *model,
                     const char *folder, const Fp8Strings *names, const char *index_name);

// Whether transformers or diffusers would take it for pickled weights, or for their index. A folder
// without safetensors is read from these, and they get the names that safetensors would have.
bool fp8_is_pickled_weights_name(const char *name);

// Like model.fp16.safetensors beside model.safetensors, or Mistral's consolidated.safetensors.
bool fp8_is_variant_name(const char *name);

typedef struct {
    const char *stem, *index; // as in unet/diffusion_pytorch_model.fp16
} Fp8ShardNames;

// What loaders would look for, if the checkpoint were saved in other shards.
bool fp8_shards_name(Fp8ShardNames *names, Fp8Arena *arena, const Fp8Checkpoint *checkpoint);
