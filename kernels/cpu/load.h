// From stored elements to f32 values: decoding, input scales and SwiGLU.
#pragma once

#include "kernels/cpu/pack.h"
#include "kernels/cpu/tile.h"
#include "kernels/noise.h"
#include "kernels/scale.h"
#include "kernels/swiglu.h"

typedef double __attribute__((may_alias)) Fp8Double;

FP8_INLINE void decode_codes(Fp8Family family, float *restrict values,
                             const uint32_t *restrict codes, size_t count, Fp8Codec codec) {
    if (codec.nan_code)
        for (size_t i = 0; i < count; i++)
            values[i] = fp8_decode(&codec, family, codes[i]);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = fp8_decode_finite(&codec, family, codes[i]);
}

FP8_INLINE void decode_scales(Fp8Family family, float *restrict values,
                              const uint32_t *restrict codes, size_t count, Fp8Scales scales) {
    for (size_t i = 0; i < count; i++)
        values[i] = fp8_scale_value(&scales, family, codes[i]);
}

static void scale_values(float *values, const uint32_t *codes, size_t count,
                         const Fp8Scales *scales) {
    WITH_FAMILY(scales->codec.family, decode_scales, values, codes, count, *scales);
}

static uint8_t *scale_address(const Fp8Scales *scales, uint32_t block_row, uint32_t block_col) {
    return scales->data + ((size_t)block_row * scales->pitch + block_col) * scales->codec.width / 8;
}

FP8_INLINE void spread_scales(Tile *tile, size_t blocks, size_t width) {
    for (size_t block = 0; block < blocks; block++) {
        const float scale = tile->block_scales[block];
#pragma omp simd
        for (size_t i = 0; i < width; i++)
            tile->scales[block * width + i] = scale;
    }
}

// The stored scales of the blocks that a span touches.
typedef struct {
    const uint8_t *data;
    uint32_t count;
} StoredScales;

FP8_INLINE StoredScales scales_at(const Fp8Scales *scales, Span span) {
    const uint32_t start = span.col + scales->col_offset;
    const uint32_t first = start / scales->block_cols;
    const uint32_t block_row = (span.row + scales->row_offset) / scales->block_rows;
    return (StoredScales){scale_address(scales, block_row, first),
                          (start + span.count - 1) / scales->block_cols - first + 1};
}

// Overwrites tile->codes.
static void load_block_scales(Tile *tile, const Fp8Scales *scales, StoredScales stored) {
    unpack(tile->codes, stored.data, stored.count, scales->codec.width, false);
    scale_values(tile->block_scales, tile->codes, stored.count, scales);
}

// Whether each is positive, and leaves no product with a code subnormal.
static bool are_moderate(const float *scales, size_t count) {
    int32_t smallest = INT32_MAX;
    for (size_t i = 0; i < count; i++)
        smallest = (int32_t)fp8_min31((uint32_t)smallest, fp8_bits(scales[i]));
    return smallest > (int32_t)fp8_bits(0x1p-100F);
}

// Leaves each element's scale in tile->scales. Overwrites tile->codes.
static void load_scales(Tile *tile, const Fp8Scales *scales, Span span) {
    const uint32_t width = scales->block_cols;
    const uint32_t start = span.col + scales->col_offset;
    const StoredScales stored = scales_at(scales, span);
    const uint32_t blocks = stored.count;
    if (blocks == 1 && stored.data == tile->only_scale && span.count <= tile->only_count)
        return;
    tile->only_scale = blocks == 1 ? stored.data : NULL;
    tile->only_count = span.count;
    load_block_scales(tile, scales, stored);
    // Short blocks get a loop of their own: a general one's overhead would exceed their work.
    if (width == FILL / 2 && start % width == 0)
        spread_scales(tile, blocks, FILL / 2);
    else if (width == FILL && start % width == 0)
        spread_scales(tile, blocks, FILL);
    else
        for (size_t block = 0, from = 0, to = width - start % width; block < blocks;
             block++, from = to, to += width)
            fill(tile->scales + from, tile->block_scales[block],
                 (to < span.count ? to : span.count) - from);
}

static uint64_t first_noise_index(const Fp8Op *op, Span span) {
    return op->first_index + span.row * op->index_pitch + span.col;
}

// The span starts on a whole byte.
static const uint8_t *input_at(const Fp8View *view, Span span) {
    return view->data + span.row * view->pitch_bytes +
           (size_t)(view->skip + span.col) * view->codec.width / 8;
}

// Far enough for the next row to be at hand when its amax is sought.
enum { PREFETCH_BYTES = 32 << 10 };

// Input may lie in the page cache, and not in a buffer that was just filled.
FP8_INLINE void prefetch(const void *bytes, size_t distance, size_t size) {
    for (size_t line = 0; line < size; line += 64)
        __builtin_prefetch((const char *)bytes + distance + line, 0, 2);
}

// Narrow codes are used up slowly enough for the hardware to keep ahead.
FP8_INLINE void prefetch_span(const Fp8View *view, Span span, size_t distance) {
    if (view->codec.width >= 16)
        prefetch(input_at(view, span), distance, (size_t)span.count * view->codec.width / 8);
}

static const Fp8Double *doubles_at(const Fp8View *view, Span span) {
    return (const Fp8Double *)(view->data + span.row * view->pitch_bytes) + view->skip + span.col;
}

static const Fp8Word16 *halves_at(const Fp8View *view, Span span) {
    return (const Fp8Word16 *)(view->data + span.row * view->pitch_bytes) + view->skip + span.col;
}

FP8_INLINE void narrow_doubles(Fp8Narrowing how, float *restrict values, const Fp8Op *op,
                               const Fp8Double *restrict doubles, Span span) {
    const bool may_overflow = fp8_narrowing_may_overflow(op);
    const uint64_t key = op->noise_key;
    const uint64_t first = first_noise_index(op, span);
    for (uint32_t i = 0; i < span.count; i++)
        values[i] = fp8_narrow(doubles[i], how, may_overflow, fp8_noise(key, first, i));
}

static void load_doubles(float *restrict values, const Fp8Op *op, const Fp8View *view, Span span) {
    const Fp8Narrowing how = fp8_narrowing(op);
    if (how == FP8_NARROW_NEAREST)
        narrow_doubles(FP8_NARROW_NEAREST, values, op, doubles_at(view, span), span);
    else if (how == FP8_NARROW_ODD)
        narrow_doubles(FP8_NARROW_ODD, values, op, doubles_at(view, span), span);
    else
        narrow_doubles(FP8_NARROW_RANDOMLY, values, op, doubles_at(view, span), span);
}

// Bytes are cheap to check for NaN and Inf, which most of decoding's work would go to.
static bool are_finite_bytes(const Fp8Codec *codec, const uint8_t *bytes, size_t count) {
    const uint8_t nan_code = (uint8_t)codec->nan_code;
    uint8_t largest = 0;
    uint8_t nans = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t magnitude = bytes[i] & INT8_MAX;
        largest = magnitude > largest ? magnitude : largest;
        nans |= bytes[i] == nan_code;
    }
    return !nans && largest <= codec->max_code;
}

// The commonest inputs skip the trip through tile->codes.
static bool load_directly(float *restrict values, const Fp8View *view, Span span) {
    const uint8_t *row = view->data + span.row * view->pitch_bytes;
    const size_t first = (size_t)view->skip + span.col;
    const Fp8Codec codec = view->codec;
    if (view->interleaved)
        return false;
    if (codec.format == FP8_BF16) {
        const Fp8Codec bf16 = fp8_codec(FP8_BF16);
        const Fp8Word16 *words = halves_at(view, span);
        for (size_t i = 0; i < span.count; i++)
            values[i] = fp8_decode(&bf16, bf16.family, words[i]);
    } else if (codec.format == FP8_F32) {
        memcpy(values, row + first * sizeof *values, span.count * sizeof *values);
    } else if (codec.width == 8 && codec.family == FP8_FAMILY_SMALL &&
               are_finite_bytes(&codec, row + first, span.count)) {
        for (size_t i = 0; i < span.count; i++)
            values[i] = fp8_decode_finite(&codec, FP8_FAMILY_SMALL, row[first + i]);
    } else {
        return false;
    }
    return true;
}

static void load_codes(float *restrict values, Tile *tile, const Fp8View *view, Span span) {
    const uint8_t *row = view->data + span.row * view->pitch_bytes;
    const size_t step = view->interleaved ? 2 : 1;
    const size_t first = view->skip + span.col * step;
    const size_t lead = first % FP8_UNIT;
    unpack(tile->codes, row + (first - lead) * view->codec.width / 8,
           lead + (span.count - 1) * step + 1, view->codec.width, view->high_first);
    const uint32_t *codes = tile->codes + lead;
    if (view->interleaved) {
        for (size_t i = 0; i < span.count; i++)
            tile->picked[i] = codes[2 * i];
        codes = tile->picked;
    }
    WITH_ELEMENT_FAMILY(view->codec.family, decode_codes, values, codes, span.count, view->codec);
}

static void load_view(float *restrict values, Tile *tile, const Fp8Op *op, const Fp8View *view,
                      Span span) {
    if (view->codec.format == FP8_F64)
        load_doubles(values, op, view, span);
    else if (!load_directly(values, view, span))
        load_codes(values, tile, view, span);
    if (view->scales.data) {
        load_scales(tile, &view->scales, span);
        for (size_t i = 0; i < span.count; i++)
            values[i] *= tile->scales[i];
    }
}

FP8_INLINE void multiply_gated(Fp8Family family, float *restrict gate, const float *restrict up,
                               size_t count, Fp8Swiglu swiglu) {
    if (fp8_swiglu_is_plain(&swiglu))
        for (size_t i = 0; i < count; i++)
            gate[i] = fp8_swiglu_product(&swiglu, family, true, gate[i], up[i]);
    else
        for (size_t i = 0; i < count; i++)
            gate[i] = fp8_swiglu_product(&swiglu, family, false, gate[i], up[i]);
}

FP8_INLINE void round_through(Fp8Family family, float *values, size_t count, Fp8Codec codec) {
    for (size_t i = 0; i < count; i++)
        values[i] = fp8_round_through(&codec, family, values[i]);
}

// The values that the operation encodes. A span inside the last one is not loaded again.
static const float *load(Tile *tile, const Fp8Op *op, Span span) {
    const Span held = tile->loaded;
    if (span.row == held.row && span.col >= held.col &&
        span.col + span.count <= held.col + held.count)
        return tile->values + (span.col - held.col);
    load_view(tile->values, tile, op, &op->in, span);
    if (op->swiglu.enabled) {
        load_view(tile->others, tile, op, &op->second, span);
        WITH_FAMILY(op->swiglu.step.family, multiply_gated, tile->values, tile->others, span.count,
                    op->swiglu);
        WITH_FAMILY(op->swiglu.result.family, round_through, tile->values, span.count,
                    op->swiglu.result);
    }
    tile->loaded = span;
    return tile->values;
}
