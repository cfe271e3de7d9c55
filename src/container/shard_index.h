// A folder's index, whose weight map is too long to keep as text or as a tree.
#pragma once

#include "core/tensor.h"
#include "io/framing.h"

// Leaves the rest of a parsed index, with its text in the arena and an empty map.
bool fp8_shard_index_drop_map(Fp8Document *index, Fp8Arena *arena);

// Frames a file as the index with its weight map and total size rewritten for these tensors. It
// sorts and keeps their list.
bool fp8_shard_index_lay_out(Fp8Framing *framing, Fp8Arena *arena, const Fp8Document *index,
                             Fp8Tensors tensors);
