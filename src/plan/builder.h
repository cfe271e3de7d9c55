// The state that the stages of planning share. Private to the plan layer.
#ifndef FP8_PLAN_BUILDER_H
#define FP8_PLAN_BUILDER_H

#include "dialect/announce.h"
#include "plan/plan.h"

typedef struct {
    const char *name; // of an output tensor
    const Fp8Weight *source;
} Fp8Written;

typedef struct {
    Fp8Plan *plan;
    Fp8Arena *arena;
    const Fp8Input *input;
    Fp8Request *request;
    const Fp8Layout *layout; // NULL unless the output is quantized

    // Of the checkpoint at hand.
    const Fp8Contents *contents;
    FP8_LIST(Fp8Written) written;
    Fp8Names leaders;
    Fp8Outcome outcome;

    Fp8Output *output; // at hand
} Fp8Builder;

Fp8Item *fp8_builder_add_item(Fp8Builder *builder, const Fp8Weight *weight, size_t checkpoint,
                              Fp8Action action);
bool fp8_builder_start_output(Fp8Builder *builder, const char *name, const Fp8Container *container);
const Fp8Tensor *fp8_builder_add_tensor(Fp8Builder *builder, Fp8Item *item,
                                        const Fp8Tensor *tensor);
Fp8Task *fp8_builder_add_task(Fp8Builder *builder, const Fp8Task *task);

// A plane, or a tensor's bytes, as a weight without scales. NULL if memory ran out.
const Fp8Weight *fp8_builder_bare(Fp8Builder *builder, Fp8Plane plane);
const Fp8Weight *fp8_builder_bytes(Fp8Builder *builder, const Fp8Tensor *tensor);

// The stages. select.c makes the items; the others turn one into tensors and tasks.
bool fp8_select_items(Fp8Builder *builder);
bool fp8_emit_copy(Fp8Builder *builder, Fp8Item *item, const Fp8Tensor *tensor);
bool fp8_emit_wide(Fp8Builder *builder, Fp8Item *item);
bool fp8_emit_quantized(Fp8Builder *builder, Fp8Item *item);

// headers.c: lays out the outputs from `first_output` on, and refuses clashing names.
typedef struct {
    const char *index, *quantization; // for a folder; NULL if it needs none
} Fp8Texts;

bool fp8_write_headers(Fp8Texts *texts, const Fp8Builder *builder, size_t first_output);

// review.c: notes or refuses a plan that will not do what its user hopes.
bool fp8_review_plan(Fp8Builder *builder);

// swiglu.c: names and shapes the result; and fills in a task's inputs.
bool fp8_swiglu_select(Fp8Builder *builder, size_t first_item);
bool fp8_swiglu_prepare(Fp8Task *task, Fp8Builder *builder, const Fp8Item *item);

// repack.c. `task` is the one that would quantize, and has its output's blocks.
bool fp8_can_keep_codes(const Fp8Weight *weight, const Fp8Recipe *recipe);
bool fp8_find_unshared(Fp8Builder *builder, size_t first_item);
bool fp8_can_repack(const Fp8Task *task, const Fp8Recipe *recipe);
bool fp8_emit_repack(Fp8Builder *builder, const Fp8Task *task);

uint64_t fp8_noise_key(const Fp8Recipe *recipe, const char *name); // 0 unless it is stochastic

#endif
