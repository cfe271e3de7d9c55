// The commonest recipes have kernels of their own: the same source, with most of the operation
// constant. The host picks one where making those assumptions would change nothing.
#pragma once

#include "kernels/op.h"

typedef enum { FP8_KNOWN_NOTHING, FP8_KNOWN_NVFP4, FP8_KNOWN_MXFP4, FP8_KNOWN_E4M3 } Fp8Known;

// walk, input bits, output bits, recipe. Each stands in for the kernel of the same walk, if any.
#define FP8_KNOWN_KERNEL_LIST(X) \
    X(SCALES, 16, 4, NVFP4)      \
    X(SCALES, 16, 4, MXFP4)      \
    X(SCALES, 16, 8, E4M3)       \
    X(FEEDBACK, 16, 4, NVFP4)    \
    X(RECODE, 8, 4, NVFP4)       \
    X(GROUPS, 16, 4, NVFP4)

// bf16, or E4M3 with scales.
FP8_INLINE void fp8_assume_input(Fp8View *in, uint32_t bits) {
    in->codec = fp8_codec(bits == 16 ? FP8_BF16 : FP8_E4M3);
    in->interleaved = false;
    in->scales.has_global = false;
    if (bits == 16)
        in->scales.data = NULL;
}

FP8_INLINE void fp8_assume(Fp8Op *op, uint32_t in_bits, Fp8Known recipe) {
    Fp8Scales *scales = &op->out.scales;
    if (recipe == FP8_KNOWN_NOTHING)
        return;
    fp8_assume_input(&op->in, in_bits);
    op->swiglu.enabled = op->stochastic = op->out.high_first = false;
    op->out.codec = fp8_codec(recipe == FP8_KNOWN_E4M3 ? FP8_E4M3 : FP8_E2M1);
    op->choice.rule = recipe == FP8_KNOWN_MXFP4 ? FP8_SCALE_MICROSCALE : FP8_SCALE_AMAX;
    scales->has_global = recipe == FP8_KNOWN_NVFP4;
    scales->global_multiplier = 1;
    if (recipe == FP8_KNOWN_E4M3) {
        scales->codec.family = FP8_FAMILY_TRUNCATED;
        return;
    }
    scales->codec = fp8_codec(recipe == FP8_KNOWN_NVFP4 ? FP8_E4M3 : FP8_E8M0);
    scales->block_rows = 1;
    scales->block_cols = recipe == FP8_KNOWN_NVFP4 ? 16 : 32;
    scales->row_offset = scales->col_offset = 0;
}
