// Holds bytes that a stream delivers, or is given, out of order. They lie at their own offsets in
// a sparse temporary file, which is made when first needed.
#pragma once

#include "io/ranges.h"

// Empty when zeroed.
typedef struct {
    bool is_open;
    int fd;
    Fp8Ranges held;
} Fp8Spool;

bool fp8_spool_put(Fp8Spool *spool, const void *bytes, size_t size, uint64_t offset,
                   Fp8Error *error);

// Unless `keep`, the bytes' disk space is given back. Asking for bytes that are not held fails.
bool fp8_spool_take(Fp8Spool *spool, void *bytes, size_t size, uint64_t offset, bool keep,
                    Fp8Error *error);

void fp8_spool_close(Fp8Spool *spool);
