// Output scales on the CPU: amax per block, and the search.
#pragma once

#include "kernels/cpu/amax.h"
#include "kernels/cpu/search.h"

FP8_INLINE void amax_to_codes(Fp8Family family, uint32_t *restrict codes, size_t count,
                              const Fp8Op *restrict op) {
    if (op->choice.rule == FP8_SCALE_MICROSCALE)
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_MICROSCALE, family, codes[i]);
    else if (op->choice.rule == FP8_SCALE_POW2)
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_POW2, family, codes[i]);
    else
        for (size_t i = 0; i < count; i++)
            codes[i] = fp8_scale_code(op, FP8_SCALE_AMAX, family, codes[i]);
}

// The region is one row of blocks: as many as fit in a tile, or a single wider one.
static void choose_region_scales(Tile *tile, const Fp8Op *op, Region region) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t width = scales->block_cols;
    const uint32_t blocks = (region.col_end - region.col - 1) / width + 1;
    uint32_t *codes = tile->block_codes;
    memset(codes, 0, blocks * sizeof *codes);
    for (uint32_t row = region.row; row < region.row_end; row++) {
        const Span span = {row, region.col, region.col_end - region.col};
        if (row + 2 < region.row_end)
            prefetch_span(&op->in, span, 2 * op->in.pitch_bytes);
        raise_amax(codes, tile, op, span, width);
    }
    WITH_FAMILY(scales->codec.family, amax_to_codes, codes, blocks, op);
    if (op->choice.candidates)
        search(codes, blocks, tile, op, region);
    pack(scale_address(scales, region.row / scales->block_rows, region.col / width), codes, blocks,
         scales->codec.width, false);
}
