// A checksum of a file that can be taken over its parts in any order, at memory speed: Fletcher's
// two sums over 32-bit words. It detects accidents, not tampering.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The digest of a file is the sum of its parts' digests.
typedef struct {
    uint64_t sum, weighted_sum; // of the words; of each word times its index
} Fp8Digest;

void fp8_digest_add(Fp8Digest *digest, const uint8_t *bytes, size_t size, uint64_t offset);
