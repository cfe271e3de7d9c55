// The CPU kernels: cpu/op_tmpl.c, compiled once per instruction set.
#pragma once

#include "kernels/op.h"

// Runs on the calling thread, and adds to `result`.
typedef void Fp8CpuKernel(Fp8OpResult *result, const Fp8Op *op);

Fp8CpuKernel fp8_cpu_scalar, fp8_cpu_portable, fp8_cpu_avx2, fp8_cpu_avx512;
