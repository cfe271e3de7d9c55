// Tells the kinds of statistics file apart, and checks all but the factors.
#pragma once

#include "calibration/calibration.h"

// `contents` is of the model's first checkpoint, and `is_whole` unless that may be one shard.
// Close the calibration in either case.
bool fp8_calibration_open(Fp8Calibration *calibration, Fp8Arena *arena, const char *path,
                          const Fp8Contents *contents, bool is_whole,
                          const Fp8ReadOptions *options);
