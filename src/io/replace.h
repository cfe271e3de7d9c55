// Writes a file under a temporary name and renames it, so readers see the old contents or the
// new.
#pragma once

#include <stddef.h>

#include "base/system.h"
#include "base/text.h"

// `cancel`, which may be NULL, only ends the wait for a stream's reader.
bool fp8_file_replace(const char *path, const void *bytes, size_t size, const Fp8Cancel *cancel,
                      Fp8Error *error);

// The same for a text of any length, which is written while `compose` adds to it.
typedef void Fp8Composer(Fp8Text *text, const void *subject);
bool fp8_file_replace_with(const char *path, Fp8Composer *compose, const void *subject,
                           const Fp8Cancel *cancel, Fp8Error *error);
