// What the fetcher of remote files needs from those who know the protocol and the containers.
#pragma once

#include <stdint.h>

#include "base/cancel.h"
#include "io/ranges.h"

// One request's bytes, which are handed to `take` in order.
typedef struct Fp8Delivery {
    Fp8Range missing; // `take` moves its beginning
    bool (*take)(struct Fp8Delivery *delivery, const uint8_t *bytes, size_t size, Fp8Error *error);
    const Fp8Cancel *cancel;
    bool starts_over; // set by the transport if the server sends the file from its start regardless
} Fp8Delivery;

typedef struct {
    // `*connection` belongs to the calling thread, and is NULL at first. A failure is final.
    bool (*fetch)(void **connection, void *file, Fp8Delivery *delivery, Fp8Error *error);
    void (*hang_up)(void *connection);
} Fp8Transport;

// Where a file's header ends, as far as its first bytes tell; else 0.
typedef uint64_t Fp8HeaderEnd(const uint8_t *head, size_t size);
