// Between stored bytes and one code per 32-bit lane. Narrow codes are a little-endian bit stream.
// Both directions finish the last group of codes, so they may run a few elements past `count`.
#pragma once

#include "kernels/cpu/tile.h"
#include "kernels/measure.h"

typedef uint16_t __attribute__((may_alias)) Fp8Word16;
typedef uint32_t __attribute__((may_alias, aligned(2))) Fp8WordPair;
typedef uint64_t __attribute__((may_alias)) Fp8Word64;

// Codes of `width` bits, as many as fill three bytes.
FP8_INLINE void unpack_triples(uint32_t *restrict codes, const uint8_t *restrict bytes,
                               size_t count, uint32_t width) {
    const size_t group = 24 / width;
    for (size_t i = 0; i < (count + group - 1) / group; i++) {
        const uint32_t word = bytes[3 * i] | bytes[3 * i + 1] << 8 | bytes[3 * i + 2] << 16;
        for (size_t k = 0; k < group; k++)
            codes[group * i + k] = word >> (width * k) & ((1U << width) - 1);
    }
}

FP8_INLINE void pack_triples(uint8_t *restrict bytes, const uint32_t *restrict codes, size_t count,
                             uint32_t width) {
    const size_t group = 24 / width;
    for (size_t i = 0; i < (count + group - 1) / group; i++) {
        uint32_t word = 0;
        for (size_t k = 0; k < group; k++)
            word |= codes[group * i + k] << (width * k);
        bytes[3 * i] = (uint8_t)word;
        bytes[3 * i + 1] = (uint8_t)(word >> 8);
        bytes[3 * i + 2] = (uint8_t)(word >> 16);
    }
}

static void unpack(uint32_t *restrict codes, const uint8_t *restrict bytes, size_t count,
                   uint32_t width, bool high_first) {
    const uint32_t even_shift = high_first ? 4 : 0;
    switch (width) {
    case 4:
        for (size_t i = 0; i < (count + 1) / 2; i++) {
            codes[2 * i] = (uint32_t)bytes[i] >> even_shift & 15;
            codes[2 * i + 1] = (uint32_t)bytes[i] >> (4 - even_shift) & 15;
        }
        break;
    case 6:
        unpack_triples(codes, bytes, count, 6);
        break;
    case 8:
        for (size_t i = 0; i < count; i++)
            codes[i] = bytes[i];
        break;
    case 12:
        unpack_triples(codes, bytes, count, 12);
        break;
    case 16:
        for (size_t i = 0; i < count; i++)
            codes[i] = ((const Fp8Word16 *)bytes)[i];
        break;
    default:
        memcpy(codes, bytes, count * sizeof *codes);
    }
}

// From a byte for each code.
static void join_nibbles(uint8_t *restrict bytes, const Fp8Word16 *restrict pairs, size_t count,
                         bool high_first) {
    // NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): filled as bytes
    if (high_first)
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)(pairs[i] << 4 | pairs[i] >> 8);
    else
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)(pairs[i] | pairs[i] >> 4);
    // NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult)
}

// Narrowing to bytes first leaves the pairing to 16-bit lanes, which is much cheaper.
static void pack_nibbles(uint8_t *restrict bytes, const uint32_t *restrict codes, size_t pairs,
                         bool high_first) {
    alignas(64) uint16_t narrowed[TILE / 2];
    for (size_t i = 0; i < 2 * pairs; i++)
        ((uint8_t *)narrowed)[i] = (uint8_t)codes[i];
    join_nibbles(bytes, narrowed, pairs, high_first);
}

static uint8_t *output_at(const Fp8View *view, Span span) {
    return view->data + span.row * view->pitch_bytes + (size_t)span.col * view->codec.width / 8;
}

// Takes at most a tile. Zeroes the unit of codes after `count`, which become a row's padding bits.
static void pack(uint8_t *restrict bytes, uint32_t *restrict codes, size_t count, uint32_t width,
                 bool high_first) {
    memset(codes + count, 0, FP8_UNIT * sizeof *codes);
    switch (width) {
    case 4:
        pack_nibbles(bytes, codes, (count + 1) / 2, high_first);
        break;
    case 6:
        pack_triples(bytes, codes, count, 6);
        break;
    case 8:
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)codes[i];
        break;
    case 12:
        pack_triples(bytes, codes, count, 12);
        break;
    case 16:
        for (size_t i = 0; i < count; i++)
            ((Fp8Word16 *)bytes)[i] = (uint16_t)codes[i];
        break;
    case 32:
        memcpy(bytes, codes, count * sizeof *codes);
        break;
    default:
        for (size_t i = 0; i < count; i++)
            ((Fp8Word64 *)bytes)[i] = fp8_widen_to_f64(codes[i]);
    }
}
