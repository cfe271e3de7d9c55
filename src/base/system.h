// What the process may use, the time, and the request to stop.
#pragma once

#include <stdatomic.h>

#include "base/error.h"

// Both respect affinity and control groups, so a container gets its share and not the host's.
unsigned fp8_usable_cores(void);
uint64_t fp8_usable_memory(void);

uint64_t fp8_peak_resident_bytes(void);
double fp8_seconds(void); // on a monotonic clock

// Long loops and waits look at this.
typedef struct {
    atomic_bool requested;
    atomic_int signal_number;
    atomic_bool worker_failed; // so the others should not go on waiting for a pipe
} Fp8Cancel;

// Fails once a stop has been requested. Accepts NULL.
bool fp8_keep_going(const Fp8Cancel *cancel, Fp8Error *error);
