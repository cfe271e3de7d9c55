// What is known of an output file before any tensor data: its size, and the bytes around the data.
#pragma once

#include "io/composition.h"

// The CRC-32 of [begin, end) is stored at two places within later literals, as zip wants.
typedef struct {
    uint64_t begin, end;
    uint8_t *places[2];
} Fp8Checksum;

typedef struct {
    uint64_t bytes;
    bool endless; // then `bytes` is not known
    bool gzip;
    Fp8Composition head;
    FP8_LIST(Fp8Extent) literals;    // after that, in order of offset
    FP8_LIST(Fp8Checksum) checksums; // likewise
} Fp8Framing;

static inline bool fp8_framing_needs_order(const Fp8Framing *framing) {
    return framing->endless || framing->gzip || framing->checksums.count;
}
