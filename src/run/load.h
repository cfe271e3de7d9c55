// A load is the pieces that a worker takes in one turn: read together, computed, written together.
#ifndef FP8_RUN_LOAD_H
#define FP8_RUN_LOAD_H

#include "run/engine.h"
#include "run/piece.h"

typedef struct {
    size_t count, bytes, scratch_bytes;
    Fp8Piece pieces[FP8_BATCH_OPS]; // those for the device are listed in the batch, in this order
    const Fp8Result *results[FP8_BATCH_OPS];

    Fp8Batch batch;
    uint8_t *scratch;
    Fp8Op ops[FP8_BATCH_OPS];
    Fp8Result storage[FP8_BATCH_OPS];
    bool stream_ended; // by an endless task
} Fp8Load;

bool fp8_load_read(Fp8Load *load, Fp8Slot *slot, Fp8Error *error);
bool fp8_load_compute(Fp8Load *load, Fp8Engine *engine, Fp8Slot *slot, Fp8Error *error);
bool fp8_load_write(const Fp8Load *load, Fp8Sink *sink, Fp8Error *error);

#endif
