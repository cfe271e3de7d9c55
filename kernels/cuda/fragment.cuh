// A run of packed elements in registers.
#pragma once

#include "kernels/op.h"

template <int Bytes> struct Access;
template <> struct Access<2> { using Type = uint16_t; };
template <> struct Access<4> { using Type = uint32_t; };
template <> struct Access<8> { using Type = uint2; };
template <> struct Access<16> { using Type = uint4; };

template <int Width, int Count> struct Fragment {
    static constexpr int BYTES = Width * Count / 8;
    static constexpr int ALIGNMENT = BYTES % 16 ? BYTES & -BYTES : 16;
    using Part = typename Access<ALIGNMENT>::Type;

    uint32_t words[(BYTES + 3) / 4];

    __device__ void load(const uint8_t *data, uint32_t index) {
        const Part *parts = (const Part *)(data + (uint64_t)index * BYTES);
        for (int i = 0; i < BYTES / ALIGNMENT; i++) {
            const Part part = __ldg(parts + i);
            if constexpr (ALIGNMENT == 2)
                words[i / 2] = i % 2 ? words[i / 2] | part << 16 : part;
            else
                memcpy(words + i * ALIGNMENT / 4, &part, ALIGNMENT);
        }
    }

    __device__ void store(uint8_t *data, uint32_t index) const {
        Part *parts = (Part *)(data + (uint64_t)index * BYTES);
        for (int i = 0; i < BYTES / ALIGNMENT; i++) {
            Part part;
            memcpy(&part, words + i * ALIGNMENT / 4, ALIGNMENT);
            __stwb(parts + i, part);
        }
    }

    // Elements i and i + 1, which lie in one word.
    __device__ uint32_t pair(int i) const {
        return words[i * Width / 32] >> (i * Width % 32) & (0xFFFFFFFFU >> (32 - 2 * Width));
    }

    // Element i in the top bits, above others.
    __device__ uint32_t on_top(int i) const {
        const int word = ((i + 1) * Width - 1) / 32;
        const int shift = 32 * (word + 1) - (i + 1) * Width;
        return shift + Width > 32 ? __funnelshift_l(words[word - 1], words[word], shift)
                                  : words[word] << shift;
    }

    // Adds to bits that are zero, since a multiply-add has twice the throughput of a shift.
    __device__ void put(int i, uint32_t bits) {
        const int word = i * Width / 32;
        const int shift = i * Width % 32;
        words[word] += bits << shift;
        if (shift + Width > 32)
            words[word + 1] += bits >> (32 - shift);
    }

    // Gives codes without a sign those of these values, for widths that divide a word.
    __device__ void add_signs(const float (&values)[Count]) {
        for (int word = 0; word < BYTES / 4; word++) {
            uint32_t tops = 0;
            for (int i = 32 / Width; i-- > 0;)
                tops = __funnelshift_l(fp8_bits(values[word * 32 / Width + i]), tops, Width);
            words[word] |= tops & in_each(1U << (Width - 1));
        }
    }

    // How many codes are neither +0 nor -0. Adding all ones to any other magnitude carries into its
    // sign bit.
    __device__ uint32_t count_nonzero() const {
        uint32_t count = 0;
        uint64_t sum = 0;
        for (int word = 0; word < BYTES / 4; word++) {
            uint32_t signs = 0;
#pragma unroll
            for (int bit = 0; bit < 32; bit++)
                signs |= (uint32_t)((32 * word + bit + 1) % Width == 0) << bit;
            sum = (sum >> 32) + (words[word] & ~signs) + ~signs;
            count += Width == 16 ? __vminu2(words[word] & ~signs, 0x00010001U)
                                 : __popc((uint32_t)sum & signs);
        }
        return Width == 16 ? (count >> 16) + (count & 0xFFFFU) : count;
    }

    // A word with this code in every place, for widths that divide it.
    __device__ static uint32_t in_each(uint32_t code) {
        return code * (0xFFFFFFFFU / (0xFFFFFFFFU >> (32 - Width)));
    }

    __device__ void flip(uint32_t bits) {
        for (uint32_t &word : words)
            word ^= in_each(bits);
    }

    // Likewise, of integers in two's complement.
    __device__ uint32_t count_nonzero_integers() const {
        const uint32_t signs = in_each(1U << (Width - 1));
        uint32_t count = 0;
        for (uint32_t word : words)
            count += __popc((((word & ~signs) + ~signs) | word) & signs);
        return count;
    }

    __device__ void order_nibbles(const Fp8View &view) {
        if (Width == 4 && view.high_first)
            for (uint32_t &word : words)
                word = (word >> 4 & 0x0F0F0F0FU) | (word << 4 & 0xF0F0F0F0U);
    }
};

// From two fragments in a row to their even and their odd elements.
template <int Count>
FP8_INLINE void separate(Fragment<16, Count> &first, Fragment<16, Count> &second) {
    constexpr int WORDS = Count / 2;
    uint32_t words[2 * WORDS];
    for (int i = 0; i < WORDS; i++) {
        words[i] = first.words[i];
        words[WORDS + i] = second.words[i];
    }
    for (int i = 0; i < WORDS; i++) {
        first.words[i] = __byte_perm(words[2 * i], words[2 * i + 1], 0x5410);
        second.words[i] = __byte_perm(words[2 * i], words[2 * i + 1], 0x7632);
    }
}

// Whether a byte is NaN or Inf. Each sum carries into the sign bits that it asks about.
template <int Count>
FP8_INLINE bool holds_specials(const Fragment<8, Count> &fragment, const Fp8Codec &codec) {
    constexpr uint32_t EACH = 0x01010101U;
    const uint32_t nan_if_zero = (codec.sign_code - codec.zero_sign_code) * EACH;
    uint32_t found = 0;
    for (uint32_t word : fragment.words) {
        const uint32_t magnitudes = word & 0x7F * EACH;
        found |= magnitudes + (0x7F - codec.max_code) * EACH;
        found |= word & nan_if_zero & ~(magnitudes + 0x7F * EACH);
    }
    return found & 0x80 * EACH;
}

// The code of the largest magnitude: codes order as their values do, with NaN on top.
template <int Count> FP8_INLINE uint32_t largest_code(const Fragment<16, Count> &fragment) {
    uint32_t pair = 0;
    for (uint32_t word : fragment.words)
        pair = __vmaxu2(pair, word & 0x7FFF7FFFU);
    return max(pair >> 16, pair & 0xFFFFU);
}
