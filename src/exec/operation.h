// States a chunk's work in the terms that the kernels take.
#pragma once

#include "exec/chunk.h"

// The chunk's regions have their places in the buffer, and its global scales have been read.
void fp8_operation_for(Fp8Op *op, const Fp8Chunk *chunk);

// What comes before that for a task with a delta. In the amax phase it is all.
void fp8_operation_to_merge(Fp8Op *op, const Fp8Chunk *chunk);

// Only what decides a quantizing chunk's scales.
void fp8_operation_prepare_scaling(Fp8Op *op, const Fp8Chunk *chunk);
