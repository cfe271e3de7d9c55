// One output whose tensors go to buffers of their own. The bytes around them are not written.
#pragma once

#include "io/sink.h"

typedef struct {
    uint64_t offset, size; // in the output
    uint8_t *bytes;
} Fp8MemoryPlace;

// The places must outlive the set, which lives in the arena. NULL if memory ran out.
Fp8SinkSet *fp8_memory_sinks(Fp8Arena *arena, const Fp8MemoryPlace *places, size_t count);
