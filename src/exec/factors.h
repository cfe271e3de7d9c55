// Reads the terms of a delta into the factors of kernels/low_rank.h, side by side along the rank.
#pragma once

#include "core/delta.h"

size_t fp8_factors_bytes(const Fp8Delta *delta);
bool fp8_factors_load(float *factors, const Fp8Delta *delta, Fp8Error *error);
