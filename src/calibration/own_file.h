// The file that fp8conv-calibrate writes, which docs/calibration.md describes.
#pragma once

#include "calibration/calibration.h"

bool fp8_own_calibration_read(Fp8Calibration *calibration, Fp8Arena *arena,
                              const Fp8Contents *contents, bool is_whole);
