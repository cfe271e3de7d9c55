// Checks that writing an output can harm nothing.
#pragma once

#include "container/model.h"
#include "output/destination.h"

#define FP8_REPORT_SUFFIX ".report.json" // after the output's name, by default

// Refuses an output that exists without -f, is no model, or overlaps the input or the calibration.
bool fp8_guard_destination(const Fp8Destination *destination, Fp8Arena *arena,
                           const Fp8OutputOptions *options, const Fp8Model *input);

// Refuses an output that would replace this file, which may be NULL. `kind` is for the message.
bool fp8_guard_spared_file(const Fp8Destination *destination, Fp8Arena *arena, const char *file,
                           const char *kind);

#define FP8_FAIL_TERMINAL(error)                                                               \
    FP8_FAIL_USAGE(error, "binary output will not be written to a terminal; use -o FILE or a " \
                          "pipe")
