// Which of the base's weights an adapter means by a name.
#pragma once

#include "adapter/adapter.h"
#include "layout/contents.h"

// A weight, or one of the layers that it holds on top of one another.
typedef struct {
    Fp8Weight *weight;
    const Fp8Contents *contents;
    uint32_t slice, slices;
    const Fp8Weight *rival;    // with the same key; else NULL
    const Fp8Adapter *adapter; // the last that added a term
    const Fp8Tensor *down;     // of that term
} Fp8AdapterTarget;

typedef struct {
    Fp8Arena *arena;
    Fp8Names by_name[FP8_NETWORKS], by_key[FP8_NETWORKS];
} Fp8AdapterTargets;

// `contents` has one item for each checkpoint of the base.
bool fp8_targets_list(Fp8AdapterTargets *targets, const Fp8Model *base,
                      const Fp8Contents *contents);

// NULL, with an error, unless there is exactly one.
Fp8AdapterTarget *fp8_targets_find(const Fp8AdapterTargets *targets, const Fp8AdapterEntry *entry);
