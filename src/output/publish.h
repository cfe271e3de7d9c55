// Gives a finished file or folder its final name, atomically where the file system can.
#pragma once

#include "base/error.h"

// Only with `replace` may `path` exist, other than as an empty folder. What it named ends up at
// `finished` or at `aside`, for the caller to remove.
bool fp8_publish(const char *finished, const char *path, const char *aside, bool replace,
                 Fp8Error *error);

// Puts back what a run that was killed in the middle of fp8_publish had set aside.
// False, with errno set, if that stays aside although `path` is free.
bool fp8_publish_recover(const char *path, const char *aside);
