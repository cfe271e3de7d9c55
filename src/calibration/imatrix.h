// Gives a model's weights the mean squares that an imatrix has for them.
#pragma once

#include "calibration/calibration.h"

bool fp8_imatrix_read(Fp8Calibration *calibration, Fp8Arena *arena, const Fp8Contents *contents,
                      bool is_whole);
