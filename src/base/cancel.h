// The request to stop.
#pragma once

#include <stdatomic.h>

#include "base/error.h"

// Long loops and waits look at this.
typedef struct {
    atomic_bool requested;
    atomic_int signal_number;
    atomic_bool worker_failed; // so the others should not go on waiting for a pipe
} Fp8Cancel;

// Fails once a stop has been requested. Accepts NULL.
bool fp8_keep_going(const Fp8Cancel *cancel, Fp8Error *error);
