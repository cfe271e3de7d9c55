// One number as a file holds it, in f32, f16 or bf16.
#pragma once

#include "core/dtype.h"

typedef struct {
    const Fp8Dtype *dtype; // NULL if there is no number
    uint32_t bits;
} Fp8Scalar;

float fp8_scalar_value(Fp8Scalar scalar);

// The least one that is not below a positive value; it may be Inf.
Fp8Scalar fp8_scalar_at_least(const Fp8Dtype *dtype, double value);
