// Writes a file under a temporary name and renames it, so readers see the old contents or the
// new.
#pragma once

#include <stddef.h>

#include "base/system.h"
#include "io/composition.h"

// `cancel`, which may be NULL, only ends the wait for a stream's reader.
bool fp8_file_replace(const char *path, const void *bytes, size_t size, const Fp8Cancel *cancel,
                      Fp8Error *error);
bool fp8_file_replace_with(const char *path, Fp8Composition contents, const Fp8Cancel *cancel,
                           Fp8Error *error);
