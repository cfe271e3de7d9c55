// Checks that writing an output can harm nothing.
#ifndef FP8_RUN_GUARD_H
#define FP8_RUN_GUARD_H

#include "run/destination.h"

// Refuses an output that exists without -f, is no model, or overlaps the input.
bool fp8_guard_destination(const Fp8Destination *destination, Fp8Arena *arena,
                           const Fp8Settings *settings, const Fp8Model *input);

#define FP8_FAIL_TERMINAL(error)                                                               \
    FP8_FAIL_USAGE(error, "binary output will not be written to a terminal; use -o FILE or a " \
                          "pipe")

#endif
