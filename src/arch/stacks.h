// Experts stacked as [experts, out, in], which go to engines as one tensor per expert and part.
#pragma once

#include "layout/detect.h"

typedef struct {
    uint64_t experts, parts; // both 0 if the weight is no such stack
    const char *part_names[2];
} Fp8Stack;

static inline Fp8Shape fp8_stack_slice_shape(const Fp8Weight *weight, const Fp8Stack *stack) {
    return (Fp8Shape){2, {weight->shape.dims[1] / stack->parts, weight->shape.dims[2]}};
}

Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight);
const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice);
