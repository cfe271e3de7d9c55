// Single members of configs that say how some of the weights are stored, such as expert_dtype.
// Engines follow them whatever the quantization config says.
#pragma once

#include "layout/layout.h"

// Sets of these say how weights are stored.
enum {
    FP8_HELD_WIDE = 1 << 0,
    FP8_HELD_FP8 = 1 << 1,
    FP8_HELD_MXFP4 = 1 << 2,
    FP8_HELD_NVFP4 = 1 << 3,
    FP8_HELD_OTHERWISE = 1 << 4,
    FP8_HELD_POWER_SCALES = 1 << 5,
    FP8_HELD_BYTE_SCALES = 1 << 6,
    FP8_HELD_ANEW = 1 << 7, // not as the input had them

    FP8_HELD_FP4 = FP8_HELD_MXFP4 | FP8_HELD_NVFP4,
    FP8_HELD_QUANTIZED = FP8_HELD_FP8 | FP8_HELD_FP4 | FP8_HELD_OTHERWISE,
};

typedef enum {
    FP8_ALL_WEIGHTS,
    FP8_ROUTED_EXPERTS,
    FP8_MTP_LAYERS,
    FP8_NGRAM_EMBEDDING,
    FP8_ATTENTION,
    FP8_DENSE_MLPS,
    FP8_INDEXER_KEYS,
    FP8_SCOPE_COUNT,
} Fp8Scope;

// How the matrices of each scope are stored; 0 for a scope that has none.
typedef struct {
    unsigned by_scope[FP8_SCOPE_COUNT];
} Fp8Holdings;

unsigned fp8_held_as(const Fp8Weight *weight);
void fp8_holdings_add(Fp8Holdings *holdings, const char *name, unsigned held);

typedef struct {
    const char *keys, *values; // globs; the values in lower case
    Fp8Scope scope;
    unsigned held;       // it is true if any of these is; 0 if the value is unknown to us
    bool in_main_config; // elsewhere the key means something else
    bool acts_alone;     // engines follow it even where the weights are wide
    bool overrides;      // it puts a method of its own in the place of the config's
} Fp8Claim;

const Fp8Claim *fp8_claim_at(const Fp8JsonPlace *place); // NULL if there is none
bool fp8_claim_is_false(const Fp8Claim *claim, const Fp8Holdings *holdings);

// Whether an FP8 config makes an exception for the experts.
bool fp8_claims_fp4_experts(const cJSON *quantization);

#define FP8_DTYPE_KEYS "dtype torch_dtype"
#define FP8_EXPERT_DTYPE "expert_dtype"

// Whether vLLM takes this model's experts for FP4 unless FP8_EXPERT_DTYPE says otherwise.
bool fp8_experts_default_to_fp4(const Fp8Config *config);
