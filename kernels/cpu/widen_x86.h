// Dequantizing to bf16 with what compilers do not find by themselves: f16 holds every FP4, INT4 and
// FP8 value, a byte shuffle or a shift leads there, and the CPU widens f16 in one step.
#pragma once

#include "kernels/cpu/load.h"

#ifdef __F16C__
#include <immintrin.h>

// Codes are moved a stride at a time, and scaled a step at a time.
enum { STRIDE = 32, STEP = 16, F16_DROPPED = 13, F16_INFINITY = 0x7C00 };

// Each lane of the sums takes 64 terms of a tile, as in a run.
typedef struct {
    __m256 error_squares[2], signal_squares[2];
    __m256i max_error;
} VectorSums;

// Even and odd elements are kept apart, so that a lane ends up with a pair.
FP8_INLINE __m128i *halves_of(Tile *tile, bool odd) {
    return (__m128i *)(odd ? tile->picked : tile->codes);
}

FP8_INLINE void store_halves(Tile *tile, bool odd, size_t first, __m256i halves) {
    _mm256_store_si256((__m256i *)halves_of(tile, odd) + first / STRIDE, halves);
}

// The codes' fields are moved as they are, so the values are off by the difference in bias. False
// if one is NaN or Inf.
static bool fp8_to_halves(Tile *tile, const uint8_t *bytes, size_t count, const Fp8Codec *codec) {
    const uint32_t shift = codec->dropped - F16_DROPPED;
    const __m256i fields = _mm256_set1_epi16((int16_t)(0x8000 | INT8_MAX << shift));
    __m256i largest = _mm256_setzero_si256();
    __m256i least = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += STRIDE) {
        const __m256i codes = _mm256_loadu_si256((const __m256i *)(bytes + i));
        largest = _mm256_max_epu8(largest, codes & _mm256_set1_epi8(INT8_MAX));
        least = _mm256_min_epi8(least, codes);
        store_halves(tile, false, i,
                     _mm256_srai_epi16(_mm256_slli_epi16(codes, 8), (int)(8 - shift)) & fields);
        store_halves(tile, true, i, _mm256_srai_epi16(codes, (int)(8 - shift)) & fields);
    }
    const __m256i beyond = _mm256_cmpgt_epi8(largest, _mm256_set1_epi8((char)codec->max_code));
    const __m256i negative_zero = _mm256_cmpeq_epi8(least, _mm256_set1_epi8(INT8_MIN));
    return !_mm256_movemask_epi8(beyond) &&
           (codec->zero_sign_code || !_mm256_movemask_epi8(negative_zero));
}

// With three significant bits at most, a value's lower byte is zero.
static void list_nibbles(uint8_t *upper_bytes, const Fp8Codec *codec) {
    for (uint32_t code = 0; code < 16; code++)
        upper_bytes[code] = _cvtss_sh(fp8_decode_finite(codec, codec->family, code), 0) >> 8;
}

static void nibbles_to_halves(Tile *tile, const uint8_t *bytes, size_t count, bool high_first) {
    const __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((__m128i *)tile->nibbles));
    const __m256i nibble = _mm256_set1_epi16(15);
    for (size_t i = 0; i < count; i += STRIDE) {
        const __m256i pairs =
            _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(bytes + i / 2)));
        const __m256i low = _mm256_shuffle_epi8(table, pairs & nibble);
        const __m256i high = _mm256_shuffle_epi8(table, _mm256_srli_epi16(pairs, 4));
        store_halves(tile, high_first, i, _mm256_slli_epi16(low, 8));
        store_halves(tile, !high_first, i, _mm256_slli_epi16(high, 8));
    }
}

// What the product with 2^16 - 1 loses is what rounding to bf16 does, ties to even included.
FP8_INLINE __m256i round_and_measure(VectorSums *sums, bool odd, __m256 values) {
    const __m256 factor = _mm256_set1_ps(0x1p16F - 1);
    const __m256 errors = _mm256_fnmadd_ps(values, factor, values * factor);
    sums->error_squares[odd] = _mm256_fmadd_ps(errors, errors, sums->error_squares[odd]);
    sums->signal_squares[odd] = _mm256_fmadd_ps(values, values, sums->signal_squares[odd]);
    sums->max_error =
        _mm256_max_epi32(sums->max_error, (__m256i)errors & _mm256_set1_epi32(INT32_MAX));
    return (__m256i)(values - errors);
}

FP8_INLINE float sum_of_lanes(const __m256 sums[2]) {
    const __m256 eight = sums[0] + sums[1];
    const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

FP8_INLINE float largest_lane(__m256i bits) {
    const __m128i four =
        _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
    const __m128 two = (__m128)_mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

// Element i has the block scale (lead + i) >> block_shift.
static void scale_halves(Fp8Stats *stats, uint8_t *out, Tile *tile, size_t count, size_t lead,
                         uint32_t block_shift) {
    const uint32_t step_shift = block_shift - (uint32_t)__builtin_ctz(STEP);
    VectorSums sums = {0};
#pragma GCC unroll 2
    for (size_t i = 0; i < count / STEP; i++) {
        const __m256 scale = _mm256_set1_ps(tile->block_scales[(lead / STEP + i) >> step_shift]);
        const __m256 even = _mm256_cvtph_ps(halves_of(tile, false)[i]) * scale;
        const __m256 odd = _mm256_cvtph_ps(halves_of(tile, true)[i]) * scale;
        const __m256i first = round_and_measure(&sums, false, even);
        const __m256i second = round_and_measure(&sums, true, odd);
        _mm256_storeu_si256((__m256i *)out + i, _mm256_srli_epi32(first, 16) | second);
    }
    stats->error_squares = sum_of_lanes(sums.error_squares);
    stats->signal_squares = sum_of_lanes(sums.signal_squares);
    stats->max_error = largest_lane(sums.max_error);
}

// E5M2FNUZ's top binade is where f16 has NaN and Inf.
static bool fits_f16(const Fp8Codec *codec) {
    return codec->width == 4 || (codec->family == FP8_FAMILY_SMALL &&
                                 codec->max_code << (codec->dropped - F16_DROPPED) < F16_INFINITY);
}

// The span suits widening. False if it does not suit this way, or a code or scale is extreme.
static bool widen_through_f16(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    const Fp8View *in = &op->in;
    const Fp8Codec *codec = &in->codec;
    const uint32_t width = in->scales.block_cols;
    const uint32_t lead = (span.col + in->scales.col_offset) % width;
    const bool in_one_block = span.count <= width - lead;
    const bool in_whole_steps = (width & (width - 1)) == 0 && (width | lead) % STEP == 0;
    if (span.count % STRIDE || !(in_one_block || in_whole_steps) || !fits_f16(codec))
        return false;
    const StoredScales stored = scales_at(&in->scales, span);
    load_block_scales(tile, &in->scales, stored);
    if (!are_moderate(tile->block_scales, stored.count))
        return false;
    if (codec->width == 8) {
        const float rebias = fp8_float(codec->min_normal_bits) * 0x1p14F;
        for (size_t i = 0; i < stored.count; i++)
            tile->block_scales[i] *= rebias;
        if (!fp8_to_halves(tile, input_at(in, span), span.count, codec))
            return false;
    } else {
        if (!tile->has_nibbles)
            list_nibbles(tile->nibbles, codec);
        tile->has_nibbles = true;
        nibbles_to_halves(tile, input_at(in, span), span.count, in->high_first);
    }
    scale_halves(stats, output_at(&op->out, span), tile, span.count, in_one_block ? 0 : lead,
                 in_one_block ? 31 : (uint32_t)__builtin_ctz(width));
    return true;
}
#else
static bool widen_through_f16(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    (void)stats, (void)tile, (void)op, (void)span;
    return false;
}
#endif
