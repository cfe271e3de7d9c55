// Which of an imatrix's entries has the inputs of a weight.
#pragma once

#include "base/names.h"

#define FP8_GGUF_LAYER "blk."

typedef struct {
    void *entry; // NULL if there is none, or if its columns may be in another order
    bool has_experts;
    uint64_t expert; // of a weight that is one expert's; else UINT64_MAX
} Fp8ImatrixMatch;

// `entries` are by GGUF's names, and `name` is Hugging Face's.
Fp8ImatrixMatch fp8_imatrix_match(const Fp8Names *entries, const char *name);
