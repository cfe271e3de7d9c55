// The plan fixes the place of every output byte, and the tasks that produce them, from headers,
// options and single scales. It lives in an arena, and fails through that arena's error.
#pragma once

#include "plan/product.h"
#include "plan/verdicts.h"

// A file to write. The checks have one with no container, which only holds their tasks.
typedef struct {
    Fp8File file;
    Fp8Framing framing;
    Fp8Tasks tasks;
    bool is_shard;
    uint64_t input_bytes; // of the tensors that a shard is made from, whatever becomes of them
} Fp8Output;

typedef FP8_LIST(Fp8Output *) Fp8Outputs;

typedef struct {
    Fp8Descriptions layers;
    Fp8Choices choices;
    Fp8Products products;
    Fp8Outputs outputs;
    Fp8Names superseded; // the input's other files that are rewritten or left out, by name
    Fp8Pairs left_out;   // path and reason
    const Fp8Verdicts
        *verdicts; // one for each checkpoint, from quantize and verify --for; else NULL
} Fp8Plan;

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         const Fp8Request *request);

// These free what is no longer needed, so that the results, and then the report, can take its room.
// The first is for when planning is over. The second, for when the tasks have run, frees the
// output's tensors and weights: the outputs keep their names, and the tasks all but `output`.
void fp8_plan_forget_layers(Fp8Plan *plan);
void fp8_plan_forget_written(Fp8Plan *plan);
