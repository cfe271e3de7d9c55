// What becomes of one input weight, and why: a row of the report.
#pragma once

#include "arch/roles.h"
#include "arch/stacks.h"
#include "core/scalar.h"
#include "plan/task.h"

#define FP8_ACTION_LIST(X)        \
    X(COPIED, "copied")           \
    X(DROPPED, "dropped")         \
    X(QUANTIZED, "quantized")     \
    X(REQUANTIZED, "requantized") \
    X(REPACKED, "repacked")       \
    X(DEQUANTIZED, "dequantized") \
    X(CONVERTED, "converted")     \
    X(MERGED, "merged")           \
    X(SWIGLUED, "swiglu")         \
    X(LISTED, "listed")           \
    X(CHECKED, "checked")         \
    X(COMPARED, "compared")       \
    X(MISSING, "missing") X(EXTRA, "extra") X(MISSHAPEN, "misshapen") X(DIFFERS, "differs")

typedef enum {
#define FP8_ACTION_ENUM(name, text) FP8_##name,
    FP8_ACTION_LIST(FP8_ACTION_ENUM)

        FP8_ACTION_COUNT
} Fp8Action;

#define FP8_REASON_LIST(X)                                      \
    X(EXCLUDED, "--exclude")                                    \
    X(KEPT, "--recipe keeps it")                                \
    X(HAS_ROOM, "--target-size has room for it")                \
    X(NOT_LISTED, "--only")                                     \
    X(NOT_FLOAT, "not a float")                                 \
    X(TIED, "tied to another tensor")                           \
    X(EMPTY, "empty")                                           \
    X(ENGINE, "an engine takes it only wide")                   \
    X(MISFIT, "a dimension is no multiple of the group")        \
    X(OVER_LIMIT, "error above --keep-above")                   \
    X(WIDE_PARTNER, "fused with a tensor that stays wide")      \
    X(KEPT_PARTNER, "fused with a tensor that keeps its codes") \
    X(NOT_QUANTIZED, "not quantized")                           \
    X(NO_TYPE, "no --to")                                       \
    X(SAME_TYPE, "has that type already")                       \
    X(COMPANION, "belongs to a quantized weight")               \
    X(STALE_COMPANION, "belongs to the input's quantization")   \
    X(SECOND_OPERAND, "the up of swiglu")                       \
    X(NO_OPERAND, "neither gate nor up")                        \
    X(ONLY_IN_FIRST, "the second input lacks it")               \
    X(ONLY_IN_SECOND, "the first input lacks it")

typedef enum {
    FP8_NO_REASON,
    FP8_REASON_LAYER_KIND,
#define FP8_REASON_ENUM(name, text) FP8_REASON_##name,
    FP8_REASON_LIST(FP8_REASON_ENUM)
} Fp8Reason;

typedef struct Fp8Decision {
    const Fp8Weight *weight;
    size_t checkpoint;
    const char *name;      // of the result
    const Fp8Shape *shape; // likewise
    const Fp8Dtype *dtype; // likewise, before any quantizing; NULL for a copy
    Fp8Action action;
    Fp8Reason reason;
    const char *detail;  // told in the reason's place; may be NULL
    Fp8LayerKind kind;   // as the layout sees it
    bool left_wide;      // by quantize
    bool by_user;        // a pattern decided, not a default
    bool is_split;       // into a weight for each expert and projection
    bool is_later_slice; // of a weight whose bytes an earlier decision counts

    const Fp8Recipe *recipe; // complete; fp8_no_recipe unless the result is quantized
    const Fp8Stack *stack; // fp8_no_stack unless it is quantized as the stack of experts that it is
    const struct Fp8Decision *scale_leader; // the first that shares its tensor-wide scale, or NULL
    const Fp8Task *formula; // transform and operands, unless the result is the weight's own values
    Fp8Scalar input_scale;  // the same for each slice
    const Fp8Scalar *cache_scales; // for keys and values, if it projects the keys; else NULL
} Fp8Decision;

typedef FP8_LIST(Fp8Decision) Fp8Decisions;

// As one to copy the weight.
bool fp8_decision_start(Fp8Decision *decision, Fp8Arena *arena, const Fp8Weight *weight,
                        size_t checkpoint);

static inline Fp8Shape fp8_decision_slice_shape(const Fp8Decision *decision) {
    return decision->is_split            ? fp8_stack_slice_shape(decision->weight, decision->stack)
           : decision->stack->transposed ? fp8_stack_shape(decision->weight, decision->stack)
                                         : *decision->shape;
}

// Whether any of the checkpoint's weights is copied with its scales.
bool fp8_any_stays_quantized(const Fp8Decisions *decisions, size_t checkpoint);

// Adds the names of the checkpoint's weights that are dequantized.
bool fp8_find_widened(Fp8Names *names, Fp8Arena *arena, const Fp8Decisions *decisions,
                      size_t checkpoint);

const char *fp8_action_name(Fp8Action action);
const char *fp8_reason_text(const Fp8Decision *decision); // NULL if there is no reason
