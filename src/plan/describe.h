// The first pass: what each weight is to its model, whatever is to become of it.
#pragma once

#include "arch/architecture.h"
#include "arch/roles.h"
#include "plan/input.h"
#include "plan/request.h"

// What every pass works from.
typedef struct {
    Fp8Arena *arena;
    const Fp8Input *input;
    const Fp8Request *request;
} Fp8Planning;

typedef struct {
    const Fp8Weight *weight;
    size_t checkpoint;
    // The rest is filled in only for a request with a recipe, and for verify.
    const Fp8LayerType *type; // NULL unless it has two or more dimensions
    Fp8LayerKind kind;
    bool is_expert, is_fused;
    bool tied;             // it stands for other tensors too
    const Fp8Stack *stack; // never NULL
    // A set goes by the index of its first member.
    size_t fused_set;           // layers that engines concatenate
    size_t uniform_set;         // layers that must be all quantized or all wide
    uint32_t global_scale_bits; // if it has one that may be kept; else 0
    // The last --recipe that matches it, and the one that holds for its uniform set; may be NULL.
    const Fp8Pattern *own_pattern, *pattern;
} Fp8Description;

typedef struct {
    Fp8Description *items;
    size_t count;
    Fp8Architecture *architectures; // one for each checkpoint
    Fp8Arena *arena;                // of the items alone
} Fp8Descriptions;

// In the order of the input's bytes. Global scales are the only data that it reads.
bool fp8_describe(Fp8Descriptions *descriptions, const Fp8Planning *planning);
