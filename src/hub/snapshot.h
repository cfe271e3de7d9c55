// What the cache of huggingface_hub has of a repository. It is only read.
#pragma once

#include "hub/repository.h"

// Sets the commit and the files to those that the cache has for the revision, if it has any.
// What it is known to lack is told in the warning.
bool fp8_snapshot_list(Fp8Repository *repository, Fp8Arena *arena);

// Where a file or folder of the commit would lie. NULL if memory ran out.
const char *fp8_snapshot_path(const Fp8Repository *repository, Fp8Arena *arena, const char *path);

// A whole copy of the file, or else "". NULL if memory ran out.
const char *fp8_snapshot_find(const Fp8HubEntry *file, Fp8Arena *arena);
