// What the process may use, the time, and the request to stop.
#pragma once

#include "base/cancel.h"

// Both respect affinity and control groups, so a container gets its share and not the host's.
unsigned fp8_usable_cores(void);
uint64_t fp8_usable_memory(void);

uint64_t fp8_peak_resident_bytes(void);
double fp8_seconds(void); // on a monotonic clock
