// States a piece's work in the terms that the kernels take.
#ifndef FP8_RUN_OPERATION_H
#define FP8_RUN_OPERATION_H

#include "run/piece.h"

// The piece's windows have their places in the buffer, and its outer scales have been read.
void fp8_operation_describe(Fp8Op *op, const Fp8Piece *piece);

// Only what decides a quantizing task's scales.
void fp8_operation_prepare_scaling(Fp8Op *op, const Fp8Task *task);

#endif
