// The file that fp8conv-calibrate writes, which docs/calibration.md describes.
#pragma once

#include "calibration/calibration.h"

#define FP8_NO_CALIBRATION \
    "it holds no statistics; --calibration takes what fp8conv-calibrate or llama-imatrix writes"

bool fp8_own_calibration_read(Fp8Calibration *calibration, Fp8Arena *arena);
