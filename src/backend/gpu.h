// Runs operations on an NVIDIA GPU. The driver is loaded on demand.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "kernels/op.h"

enum {
    FP8_MAX_GPUS = 16,
    FP8_MAX_OPS = 256,          // the most operations in one list
    FP8_BUFFER_ALIGNMENT = 256, // of every region and scale array within a slot's buffer
};

typedef struct Fp8Gpu Fp8Gpu;

// A pinned host buffer, its twin on the device and a stream. One thread uses it at a time.
typedef struct Fp8GpuSlot Fp8GpuSlot;

// Operations whose pointers, but for statistics and factors, lie in the slot's host buffer. What
// they read lies in [0, in_bytes) and what they write in [out_offset, out_offset + out_bytes).
// Merges come first: later operations may read their output, which can lie anywhere and stay on the
// device.
typedef struct {
    const Fp8Op *ops;
    Fp8OpResult *results; // one for each, zeroed by the caller
    size_t count;
    size_t in_bytes, out_offset, out_bytes;
    const uint8_t *statistics; // the device's copy of those that the operations have, all the same
    const float *factors;      // likewise, of the merges
} Fp8OpList;

typedef struct {
    double copy_in, kernel, copy_out;
} Fp8GpuSeconds;

// False if the executable was built without nvcc.
bool fp8_gpu_is_built(void);

// Sets variables that make the driver start sooner, unless the user has set them. Call it while
// the process has only one thread.
void fp8_gpu_prepare_environment(void);

// Takes a few tenths of a second, so call it on a thread of its own. The error says why there is
// no usable GPU: not built in, no driver, no such device, too old, out of memory.
bool fp8_gpu_open(Fp8Gpu **gpu, int ordinal, Fp8Error *error);
const char *fp8_gpu_name(const Fp8Gpu *gpu);
uint64_t fp8_gpu_peak_bytes(const Fp8Gpu *gpu); // of device memory that slots held
void fp8_gpu_close(Fp8Gpu *gpu);

// Pins `buffer`, which is page-aligned and stays the caller's. Safe from several threads.
bool fp8_gpu_attach(Fp8GpuSlot **slot, Fp8Gpu *gpu, uint8_t *buffer, size_t bytes, Fp8Error *error);
void fp8_gpu_detach(Fp8GpuSlot *slot);

// Data on the device that slots share. It starts as zeros.
typedef struct {
    uint8_t *device;
    size_t capacity;
    bool is_current;
} Fp8GpuCopy;

// Returns when the bytes have arrived.
bool fp8_gpu_upload(Fp8GpuCopy *copy, Fp8GpuSlot *slot, const void *bytes, size_t size,
                    Fp8Error *error);
void fp8_gpu_discard(Fp8GpuCopy *copy, Fp8Gpu *gpu);

// Copies in, runs, copies out and waits; adds to `seconds`. Takes no FP8_OP_SCAN or
// FP8_OP_COMPARE. The input part of the buffer is left as it was, also after a failure.
bool fp8_gpu_run(Fp8GpuSlot *slot, Fp8GpuSeconds *seconds, const Fp8OpList *list, Fp8Error *error);
