// Any back end, with a buffer, behind one call.
#pragma once

#include "backend/cpu.h"
#include "backend/gpu.h"
#include "tests/kernels/sample.h"

// The buffer's first half is for input and its second for output.
typedef struct {
    Fp8Cpu cpu;
    Fp8Gpu *gpu;
    Fp8GpuSlot *slot;
    uint8_t *buffer;
    size_t bytes;
    Fp8GpuCopy factors, statistics;
} Backend;

enum { POISON = 0xCD };

// `name` is "cuda" or one that FP8CONV_CPU takes.
bool backend_open(Backend *backend, const char *name, size_t bytes, Fp8Error *error);
void backend_close(Backend *backend);

Room backend_room(const Backend *backend);

// That of the list's first operation.
bool backend_upload_side_data(Fp8OpList *list, Backend *backend, Fp8Error *error);

// Fills the output that `room` has handed out with POISON, and runs the operations.
bool backend_run(Backend *backend, Fp8OpResult *results, const Fp8Op *ops, size_t count, Room room,
                 Fp8Error *error);
