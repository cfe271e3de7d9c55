#include "io/memory_sink.h"

#include <stddef.h>
#include <string.h>

typedef struct {
    Fp8SinkSet set;
    Fp8Sink sink;
    const Fp8MemoryPlace *places;
    size_t count;
    atomic_uint_least64_t missing_bytes;
} Memory;

static bool sink_write(Fp8Sink *sink, Fp8Extent extent, Fp8Error *error) {
    Memory *self = (Memory *)((char *)sink - offsetof(Memory, sink));
    for (size_t i = 0; i < self->count; i++) {
        const Fp8MemoryPlace *place = &self->places[i];
        if (extent.offset < place->offset ||
            extent.offset + extent.size > place->offset + place->size)
            continue;
        memcpy(place->bytes + (extent.offset - place->offset), extent.bytes, extent.size);
        self->missing_bytes -= extent.size;
        return true;
    }
    return FP8_FAIL_INCOMPLETE(error);
}

static bool set_open(Fp8SinkSet *set, size_t index, uint64_t mapped_bytes, Fp8Sink **sink,
                     Fp8Error *error) {
    (void)index, (void)mapped_bytes, (void)error;
    *sink = &((Memory *)set)->sink;
    return true;
}

static bool set_finish(Fp8SinkSet *set, size_t index, Fp8Error *error) {
    (void)index;
    return !((Memory *)set)->missing_bytes || FP8_FAIL_INCOMPLETE(error);
}

static void set_locate(const Fp8SinkSet *set, size_t index, Fp8Error *error) {
    (void)set, (void)index, (void)error;
}

Fp8SinkSet *fp8_memory_sinks(Fp8Arena *arena, const Fp8MemoryPlace *places, size_t count) {
    Memory *self = FP8_NEW(arena, Memory, 1);
    if (!self)
        return NULL;
    *self = (Memory){.set = {.open = set_open, .finish = set_finish, .locate = set_locate},
                     .sink = {.write = sink_write},
                     .places = places,
                     .count = count};
    for (size_t i = 0; i < count; i++)
        self->missing_bytes += places[i].size;
    return &self->set;
}
