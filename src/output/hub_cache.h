// The Hugging Face Hub's cache, whose tools call a repository corrupted if it gains other files.
#pragma once

#include "base/arena.h"

// Whether the folder is part of a cache: within a repository, or the one that holds them.
bool fp8_hub_cache_holds(bool *held, Fp8Arena *arena, const char *folder);

// For a path in a cached repository, a name made of the repository's and the path below the
// snapshot; for any other, NULL.
bool fp8_hub_cache_name(const char **name, Fp8Arena *arena, const char *path);
