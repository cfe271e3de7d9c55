// Reads one input's moments into the form that the kernels take, and checks them.
#pragma once

#include "calibration/calibration.h"

size_t fp8_moments_bytes(const Fp8Moments *moments);

// `data` is aligned as by malloc. Safe from several threads.
bool fp8_moments_load(uint8_t *data, const Fp8Moments *moments, Fp8Error *error);
