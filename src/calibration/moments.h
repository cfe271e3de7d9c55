// Reads one input's moments into the form that the kernels take, and checks them.
#pragma once

#include "calibration/calibration.h"

// Fails unless `count` f32 values in the file are finite and not negative. `range` gets the least
// and the largest, and may be NULL; `name` is for the message.
bool fp8_check_sizes(float range[2], Fp8Source *source, uint64_t offset, uint64_t count,
                     const char *name, Fp8Error *error);

size_t fp8_moments_bytes(const Fp8Moments *moments);

// `data` is aligned as by malloc. Safe from several threads.
bool fp8_moments_load(uint8_t *data, const Fp8Moments *moments, Fp8Error *error);

typedef struct {
    Fp8Range items[4];
} Fp8MomentRanges;

Fp8MomentRanges fp8_moments_ranges(const Fp8Moments *moments); // what loading reads; some are empty
