// Experts that a checkpoint stores as one tensor of three dimensions.
#pragma once

#include "layout/detect.h"

// How a checkpoint's experts are quantized.
typedef enum {
    FP8_NO_EXPERTS,
    FP8_EXPERTS_SPLIT, // a weight for each expert and projection
    FP8_EXPERTS_STACKED,
    FP8_EXPERTS_WIDE,
} Fp8ExpertForm;

// All zero if the weight is no stack of a known kind.
typedef struct {
    uint64_t experts, projections; // gate and up are two
    const char *const *projection_names;
    size_t prefix_length; // of the name, up to the layer that holds the experts
    bool transposed;      // as [experts, in, out]
    bool is_split_by_default;
} Fp8Stack;

extern const Fp8Stack fp8_no_stack;

Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight);

Fp8Shape fp8_stack_shape(const Fp8Weight *weight, const Fp8Stack *stack); // [experts, out, in]
Fp8Shape fp8_stack_slice_shape(const Fp8Weight *weight, const Fp8Stack *stack);

// The weight in that shape; a view of it if it is transposed. These are NULL if memory ran out.
const Fp8Weight *fp8_stack_by_rows(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack);
const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice);
