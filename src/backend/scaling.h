// The host's share of choosing scales: an operation's constants, and tensor-wide scales.
#pragma once

#include "kernels/op.h"

// Fills op->choice from op->out.codec, op->out.scales.codec and its global scale. `block_elements`
// is the size of a whole block, which may be more than one region holds. Cheap enough per region.
void fp8_scaling_prepare(Fp8Op *op, Fp8ScaleRule rule, uint64_t block_elements, bool search);

// The stored code of the plain scale for a block with this amax; `op` has been prepared.
uint32_t fp8_scaling_plain_code(const Fp8Op *op, uint32_t amax_bits);

// The winner, given the sums of FP8_OP_SEARCH's candidate_errors over all of a block's regions.
uint32_t fp8_scaling_best_code(const Fp8Op *op, uint32_t plain_code, const uint64_t *errors);

// NVFP4's tensor-wide scale, finite and positive: 2688 / amax if readers divide by it, else
// amax / 2688. It is 1 for a tensor of zeros.
float fp8_scaling_global(uint32_t amax_bits, bool divides);
