// Removes files and folders.
#pragma once

#include "base/error.h"

// What FUSE and NFS call a file that was removed while it is open.
#define FP8_OPEN_BUT_REMOVED ".fuse_hidden* .nfs*"

// Follows no link and enters no mount. Removes all that it can, and names something that stays.
// What does not exist counts as removed.
bool fp8_remove_tree(const char *path, Fp8Error *error);
