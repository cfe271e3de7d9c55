// The number formats once more, slowly and from their definitions, sharing nothing with kernels/.
#pragma once

#include "tests/kernels/sample.h"

uint32_t oracle_max_code(Fp8Format format);
double oracle_plain_maximum(Fp8Format format); // what a plain scale takes amax to
double oracle_decode(Fp8Format format, uint64_t code);

// Saturating round-to-nearest-even of a number. Not for f64.
uint32_t oracle_encode(Fp8Format format, double value);
bool oracle_overflows(Fp8Format format, double value);

// An element's scale, 1 if it has none, and its value under that scale.
float oracle_scale(const Fp8Scales *scales, uint32_t row, uint32_t col);
double oracle_value(const Fp8View *view, uint32_t row, uint32_t col);
