// Shares a model's shards among the runs of --part.
#pragma once

#include "plan/results.h"

// Marks as skipped every output that is not part `part`'s, counted from 1. Files other than shards
// are left to the final run.
bool fp8_parts_assign(Fp8Results *results, Fp8Arena *arena, const Fp8Plan *plan, uint64_t part,
                      uint64_t parts);
