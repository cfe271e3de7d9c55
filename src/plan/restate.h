// Brings what one config says about quantization into line with the output's weights.
#pragma once

#include "arch/claims.h"
#include "plan/plan.h"

typedef struct {
    Fp8Arena *arena;
    Fp8Findings *notes; // gets what cannot be updated
    const Fp8Config *config;
    Fp8Holdings holdings;    // of the output
    const Fp8Layout *layout; // of what is newly quantized; NULL if nothing is
    const Fp8Dtype *dense;   // the type of the largest weight that changes; NULL if none does
    bool was_quantized;
    bool keeps; // the input's quantization goes into the output
} Fp8Restating;

Fp8Restating fp8_restating_for(Fp8Plan *plan, const Fp8Planning *planning, size_t checkpoint,
                               bool keeps);

// The document's text without what is stale. If the caller `announces` a new quantization_config,
// an old one at the top keeps its place for it. NULL if memory ran out.
const char *fp8_restate(const Fp8Restating *restating, const Fp8Document *document, bool announces);

// The JSON text that expert_dtype needs; FP8_JSON_REMOVED if no value would be right.
const char *fp8_restated_experts(const Fp8Restating *restating);

// The text of a config that is kept, with the weights that are dequantized on its ignore lists.
// NULL if memory ran out.
const char *fp8_list_dequantized(const Fp8Restating *restating, const char *text,
                                 const Fp8Decisions *decisions, size_t checkpoint);
