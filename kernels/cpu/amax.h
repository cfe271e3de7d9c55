// The largest finite magnitude of each block.
#pragma once

#include "kernels/cpu/load.h"

FP8_INLINE uint32_t largest_magnitude(const float *values, size_t count) {
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        const int32_t bits = (int32_t)fp8_finite_magnitude_bits(values[i]);
        largest = bits > largest ? bits : largest;
    }
    return (uint32_t)largest;
}

// Codes order as their magnitudes do, with NaN and Inf on top.
FP8_INLINE uint32_t largest_half(const Fp8Word16 *words, size_t count) {
    int16_t largest = 0;
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        const int16_t magnitude = (int16_t)(words[i] & INT16_MAX);
        largest = (int16_t)(magnitude > largest ? magnitude : largest);
    }
    return (uint32_t)largest;
}

// Takes floats or, with `halves`, 16-bit codes.
FP8_INLINE uint32_t largest_in(bool halves, const void *data, size_t first, size_t count) {
    return halves ? largest_half((const Fp8Word16 *)data + first, count)
                  : largest_magnitude((const float *)data + first, count);
}

FP8_INLINE void largest_of_blocks(bool halves, uint32_t *restrict largest, const void *data,
                                  size_t count, size_t width) {
    const size_t whole = count / width;
    for (size_t i = 0; i < whole; i++)
        largest[i] = largest_in(halves, data, i * width, width);
    if (count % width)
        largest[whole] = largest_in(halves, data, whole * width, count % width);
}

FP8_INLINE void largest_of_each(bool halves, uint32_t *largest, const void *data, size_t count,
                                size_t width) {
    // Short blocks get a loop of their own: a general one's overhead would exceed their work.
    if (width == 16)
        largest_of_blocks(halves, largest, data, count, 16);
    else if (width == 32)
        largest_of_blocks(halves, largest, data, count, 32);
    else
        largest_of_blocks(halves, largest, data, count, width);
}

// For short blocks of 16-bit codes: neighbours meet across the whole span, round after round, where
// a search of each block would end in a slow reduction. Only AVX-512 shuffles fast enough to gain.
FP8_INLINE void largest_by_rounds(uint32_t *restrict largest, uint32_t *restrict scratch,
                                  const Fp8WordPair *restrict pairs, size_t blocks, size_t width) {
    size_t count = blocks * width / 2;
    for (size_t i = 0; i < count; i++)
        scratch[i] = fp8_max31(pairs[i] & INT16_MAX, pairs[i] >> 16 & INT16_MAX);
    for (uint32_t *from = scratch; count > blocks;) {
        uint32_t *to = count / 2 == blocks ? largest : from + count;
        count /= 2;
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            to[i] = fp8_max31(from[2 * i], from[2 * i + 1]);
        from = to;
    }
}

// Finite 16-bit input is searched as it is stored, with twice the lanes and no decoding.
static bool amax_of_halves(Tile *tile, const Fp8Op *op, Span span, uint32_t width,
                           uint32_t blocks) {
    const Fp8View *in = &op->in;
    if (in->codec.width != 16 || in->scales.data || in->interleaved || op->swiglu.enabled)
        return false;
    const Fp8Word16 *words = halves_at(in, span);
    if (FP8_CPU_LANES >= 16 && (width == 16 || width == 32) && span.count % width == 0)
        largest_by_rounds(tile->picked, tile->codes, (const Fp8WordPair *)words, blocks, width);
    else
        largest_of_each(true, tile->picked, words, span.count, width);
    uint32_t largest = 0;
    for (size_t i = 0; i < blocks; i++)
        largest = fp8_max31(largest, tile->picked[i]);
    if (largest > in->codec.max_code)
        return false;
    WITH_FAMILY(in->codec.family, decode_codes, tile->block_scales, tile->picked, blocks,
                in->codec);
    memcpy(tile->picked, tile->block_scales, blocks * sizeof *tile->picked);
    return true;
}

FP8_INLINE void raise_to_picked(uint32_t *amax, const Tile *tile, uint32_t blocks) {
    for (size_t i = 0; i < blocks; i++)
        amax[i] = fp8_max31(amax[i], tile->picked[i]);
}

// Raises the amax of each block of `width` elements that the span holds. A span that is longer than
// a tile lies in one block.
static void raise_amax(uint32_t *amax, Tile *tile, const Fp8Op *op, Span span, uint32_t width) {
    const uint32_t blocks = (span.count - 1) / width + 1;
    if (amax_of_halves(tile, op, span, width, blocks)) {
        raise_to_picked(amax, tile, blocks);
        return;
    }
    for (uint32_t done = 0; done < span.count; done += TILE) {
        const Span part = {span.row, span.col + done, smaller(TILE, span.count - done)};
        largest_of_each(false, tile->picked, load(tile, op, part), part.count, width);
        raise_to_picked(amax, tile, blocks);
    }
}
