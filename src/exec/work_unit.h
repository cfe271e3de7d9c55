// A work unit is the chunks that a worker takes in one turn: read together, computed, written
// together.
#pragma once

#include "exec/chunk.h"
#include "exec/pool.h"

typedef struct {
    size_t count, bytes, scratch_bytes;
    Fp8Chunk chunks[FP8_MAX_OPS];
    const Fp8OpResult *results[FP8_MAX_OPS];
    const void *side[FP8_SIDE_KINDS]; // the only data of each kind that its chunks need, or NULL

    const void *upcoming[FP8_SIDE_KINDS]; // likewise, of a task that will start soon

    Fp8OpList list;
    uint8_t *scratch;
    Fp8Op ops[FP8_MAX_OPS];
    Fp8OpResult storage[FP8_MAX_OPS];
    bool stream_ended; // by an endless task
} Fp8WorkUnit;

// With `may_borrow`, the same thread must go on to compute it, and may have to read it again.
bool fp8_work_unit_read(Fp8WorkUnit *unit, Fp8Slot *slot, bool may_borrow, Fp8Error *error);
bool fp8_work_unit_compute(Fp8WorkUnit *unit, Fp8Pool *pool, Fp8Slot *slot, Fp8Error *error);
// Loads the upcoming side data, so that no worker will have to wait for it.
bool fp8_work_unit_look_ahead(const Fp8WorkUnit *unit, Fp8Pool *pool, Fp8Slot *slot,
                              Fp8Error *error);
bool fp8_work_unit_write(const Fp8WorkUnit *unit, Fp8Sink *sink, Fp8Error *error);
