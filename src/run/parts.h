// Shares a model's shards among the runs of --part.
#ifndef FP8_RUN_PARTS_H
#define FP8_RUN_PARTS_H

#include "plan/plan.h"

// Marks as skipped every output that is not part `part`'s, counted from 1. Files other than shards
// are left to the final run.
bool fp8_parts_assign(Fp8Plan *plan, Fp8Arena *arena, uint64_t part, uint64_t parts);

#endif
