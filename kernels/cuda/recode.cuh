// From E4M3 to NVFP4 with no arithmetic for each weight. Under one input scale, a group's own scale
// and the places where its codes step up depend only on its largest input code. A thread block
// tabulates those for its part of an input block, and then compares four bytes at once.
#pragma once

#include "kernels/cuda/convert.cuh"

using Bytes = Fragment<8, 16>;
using Nibbles = Fragment<4, 16>;

constexpr int STEPS = 7; // between E2M1's magnitudes

struct Recoding {
    uint2 bytes; // for each step, what carries a magnitude that takes it into 128; the scale's code
    float scale; // negated if the largest value saturates
};

FP8_INLINE Recoding tabulate(Tally &tally, const Task &task, float factor, uint32_t largest) {
    const Fp8Codec &in = task.op.in.codec, &out = task.op.out.codec;
    const auto value_of = [&](uint32_t code) { return decode_top_bits(in, code << 24) * factor; };
    const uint32_t scale_code = plain_scale_code(task.op, fp8_bits(value_of(largest)));
    const float scale = scale_value(task.op.out.scales, scale_code);
    const float reciprocal = 1.0F / scale, ratio = scale / factor;
    if (!fp8_is_moderate_scale(scale) || !fp8_is_moderate_scale(factor) ||
        !fp8_is_moderate_scale(value_of(in.max_code)))
        decline(tally);
    Fragment<8, 8> bytes = {};
    bytes.put(STEPS, scale_code);
#pragma unroll
    for (uint32_t step = 0; step < STEPS; step++) {
        const float tie = (fp8_decode_magnitude(&out, out.family, step) +
                           fp8_decode_magnitude(&out, out.family, step + 1)) /
                          2;
        // Only the code nearest to the tie is in doubt. A tie goes to the even code.
        const uint32_t nearest = fp8_round_magnitude(&in, in.family, fp8_bits(tie * ratio)).code;
        const float quotient = fp8_divide(value_of(nearest), scale, reciprocal);
        bytes.put(step, 127 - nearest + (step % 2 ? quotient >= tie : quotient > tie));
    }
    const bool saturates =
        fp8_divide(value_of(largest), scale, reciprocal) > fp8_float(out.overflow_bits);
    return {{bytes.words[0], bytes.words[1]}, saturates ? -scale : scale};
}

// A 16-bit lane orders by its upper byte.
FP8_INLINE uint32_t largest_code(const Bytes &magnitudes) {
    uint32_t pair = 0;
    for (uint32_t word : magnitudes.words)
        pair = __vmaxu2(pair, __vmaxu2(word, word << 8));
    return max(pair, pair << 16) >> 24;
}

FP8_INLINE uint32_t blend(uint32_t mask, uint32_t where_set, uint32_t elsewhere) {
    return (where_set & mask) | (elsewhere & ~mask);
}

FP8_INLINE Nibbles recode(const Bytes &source, const Bytes &magnitudes, uint2 addends) {
    constexpr uint32_t TOPS = 0x80808080U;
    uint32_t codes[4]; // in the upper half of each byte
    for (int i = 0; i < 4; i++) {
        // The steps that are taken come first, so parities give the bits of their count.
        const auto taken = [&](int step) {
            return magnitudes.words[i] + __byte_perm(addends.x, addends.y, 0x1111 * step);
        };
        const uint32_t fours = taken(3), twos = taken(1) ^ fours ^ taken(5);
        const uint32_t ones = twos ^ taken(0) ^ taken(2) ^ taken(4) ^ taken(6);
        codes[i] = blend(TOPS, source.words[i],
                         blend(TOPS, fours, blend(TOPS, twos, ones >> 1) >> 1) >> 1);
    }
    Nibbles nibbles;
    for (int i = 0; i < 2; i++)
        nibbles.words[i] = blend(0xF0F0F0F0U, __byte_perm(codes[2 * i], codes[2 * i + 1], 0x7531),
                                 __byte_perm(codes[2 * i], codes[2 * i + 1], 0x6420) >> 4);
    return nibbles;
}

FP8_INLINE void measure_recoding(Tally &tally, const Task &task, const Bytes &source,
                                 const Nibbles &nibbles, float factor, float scale) {
    float values[16];
    decode(values, tally, task, source);
    // One long sum of so few distinct terms would drift.
    Tally own = {0, 0, tally.max_error};
    for (int word = 0; word < 2; word++)
        for (int half = 0; half < 2; half++) {
            // In f16, E2M1's magnitudes have only an upper byte.
            const uint32_t codes = (nibbles.words[word] & 0x77777777U) >> 16 * half;
            const uint32_t uppers = __byte_perm(0x3E3C3800U, 0x46444240U, codes);
            for (int k = 0; k < 4; k++) {
                float &value = values[8 * word + 4 * half + k];
                const float2 pair =
                    decode_pair<FP8_F16>(__byte_perm(uppers, 0, k < 2 ? 0x1404 : 0x3424));
                value *= factor;
                tally_signal(own, value);
                tally_error(own, fabsf(value), (k % 2 ? pair.y : pair.x) * fabsf(scale));
            }
        }
    tally.error_squares += own.error_squares;
    tally.signal_squares += own.signal_squares;
    tally.max_error = own.max_error;
    tally.underflowed += source.count_nonzero() - nibbles.count_nonzero();
    if (scale > 0)
        return;
    const float reciprocal = 1.0F / scale;
    for (float value : values)
        tally.saturated +=
            fp8_saturates(&task.op.out.codec, value, fp8_divide(value, scale, reciprocal));
}

// geometry.lanes thread blocks share an input block.
FP8_INLINE void walk_recode(const Task &task) {
    __shared__ uint2 addends[FP8_RECODE_THREADS];
    __shared__ float scales[FP8_RECODE_THREADS];
    const Fp8Op &op = task.op;
    const Fp8Geometry &geometry = task.geometry;
    const Fp8Scales &in = op.in.scales;
    const uint32_t block = blockIdx.x / geometry.lanes, part = blockIdx.x - block * geometry.lanes;
    const uint32_t block_row = block / geometry.by_blocks_across;
    const uint32_t block_col = block - block_row * geometry.blocks_across;
    const uint32_t top = block_row * in.block_rows;
    const uint32_t first_row = max(top, in.row_offset) - in.row_offset;
    const uint32_t rows = min(top + in.block_rows - in.row_offset, op.rows) - first_row;
    const uint32_t across = op.cols / 16;

    uint32_t index[FP8_RECODED_FRAGMENTS]; // UINT32_MAX outside the block
    Bytes sources[FP8_RECODED_FRAGMENTS];
    for (int k = 0; k < FP8_RECODED_FRAGMENTS; k++) {
        const uint32_t fragment =
            (part * FP8_RECODED_FRAGMENTS + k) * FP8_RECODE_THREADS + threadIdx.x;
        const uint32_t row = fragment / geometry.by_block_fragments;
        const uint32_t col = fragment + (block_col - row) * geometry.block_fragments;
        index[k] = row < rows && col < across ? (first_row + row) * across + col : UINT32_MAX;
        if (index[k] != UINT32_MAX)
            sources[k].load(op.in.data, index[k]);
    }

    Tally tally = {};
    const float factor =
        scale_value(in, load_word(in.data, in.codec.width, block_row * in.pitch + block_col));
    const Recoding own = tabulate(tally, task, factor, threadIdx.x);
    addends[threadIdx.x] = own.bytes;
    scales[threadIdx.x] = own.scale;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < FP8_RECODED_FRAGMENTS; k++) {
        if (index[k] == UINT32_MAX)
            continue;
        Bytes magnitudes = sources[k];
        for (uint32_t &word : magnitudes.words)
            word &= 0x7F7F7F7FU;
        const uint32_t largest = largest_code(magnitudes);
        if (largest > op.in.codec.max_code)
            decline(tally);
        const Nibbles nibbles = recode(sources[k], magnitudes, addends[largest]);
        nibbles.store(op.out.data, index[k]);
        store_word(op.out.scales.data, 8, index[k], addends[largest].y >> 24);
        if (op.measure)
            measure_recoding(tally, task, sources[k], nibbles, factor, scales[largest]);
    }
    report(task, tally);
}
