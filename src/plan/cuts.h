// --shard-size: where a checkpoint's output is cut, and what the shards are called.
#pragma once

#include "plan/plan.h"

// What cannot be parted: a product, or one weight of a product that splits a stack of experts.
typedef struct {
    const Fp8Decision *decision;
    Fp8Product product;
    uint64_t input_bytes;
    const char *shard; // the name of the shard that it starts; else NULL
} Fp8Piece;

typedef struct {
    FP8_LIST(Fp8Piece) pieces;
    size_t shards;
    const char *index_name;
} Fp8Cuts;

// Takes the checkpoint's decisions from `*next` on, up to those of its unlisted files. Each shard
// will have this metadata, besides that on its own quantized weights.
bool fp8_find_cuts(Fp8Cuts *cuts, size_t *next, const Fp8Plan *plan, const Fp8Planning *planning,
                   size_t checkpoint, const Fp8Pairs *metadata);
