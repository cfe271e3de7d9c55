// What is known of an output file before any tensor data: its size, and the bytes around the data.
#ifndef FP8_IO_OUTLINE_H
#define FP8_IO_OUTLINE_H

#include "base/arena.h"

typedef struct {
    uint64_t offset;
    const uint8_t *bytes;
    size_t size;
} Fp8Extent;

// The CRC-32 of [begin, end) is stored at two places within later literals, as zip wants.
typedef struct {
    uint64_t begin, end;
    uint8_t *places[2];
} Fp8Checksum;

typedef struct {
    uint64_t bytes;
    bool endless; // then `bytes` is not known
    bool gzip;
    FP8_LIST(Fp8Extent) literals;    // in order of offset
    FP8_LIST(Fp8Checksum) checksums; // likewise
} Fp8Outline;

static inline bool fp8_outline_needs_order(const Fp8Outline *outline) {
    return outline->endless || outline->gzip || outline->checksums.count;
}

#endif
