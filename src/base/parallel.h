// Runs independent steps side by side, and returns when all are done.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef bool Fp8ParallelStep(void *context, size_t index, Fp8Error *error);

// Uses up to `threads`, the caller's among them. The error is that of the first step that failed.
bool fp8_parallel(size_t count, size_t threads, Fp8ParallelStep *step, void *context,
                  Fp8Error *error);
