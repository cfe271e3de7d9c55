// --shard-size: where a checkpoint's output is cut, and what the shards are called.
#pragma once

#include "plan/placer.h"

// Places all of a checkpoint but its unlisted files, and replaces the index by the one that the new
// shards need, if any.
bool fp8_add_cut_shards(Fp8Placer *self, Fp8Document *index, size_t checkpoint_index);

// Once all outputs are known: their names must differ, and one over the limit gets a note.
bool fp8_check_cut_shards(const Fp8Placer *self);
