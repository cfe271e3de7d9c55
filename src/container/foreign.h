// Names what a file is when it is none of our containers.
#pragma once

#include <stddef.h>

#include "base/error.h"

// `head` holds the file's first `size` bytes and a NUL. Returns false.
bool fp8_fail_foreign(const uint8_t *head, size_t size, Fp8Error *error);
