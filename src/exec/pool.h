// The workers' buffers and the devices. One pool serves all inputs, so CUDA starts once.
#pragma once

#include "backend/gpu.h"
#include "base/text.h"
#include "exec/side_cache.h"

enum { FP8_MAX_THREADS = 1024 };

typedef enum { FP8_DEVICE_AUTO, FP8_DEVICE_CPU, FP8_DEVICE_CUDA } Fp8DeviceChoice;

typedef struct {
    Fp8DeviceChoice device;
    int ordinals[FP8_MAX_GPUS];
    size_t gpu_count;
    unsigned threads; // 0 for the default
    uint64_t memory;  // likewise
    bool holds_rows;  // each buffer must take a band of whole rows
} Fp8PoolOptions;

typedef struct {
    double read, copy_in, kernel, copy_out, write;
} Fp8StageSeconds;

// What one worker thread owns.
typedef struct {
    uint8_t *buffer;
    size_t index;
    Fp8GpuSlot *gpu;
    Fp8CacheLine *side[FP8_SIDE_KINDS]; // of the work unit at hand; each may be NULL
    Fp8StageSeconds seconds;
    uint64_t cpu_elements, gpu_elements;
} Fp8Slot;

typedef struct Fp8Pool Fp8Pool;

// `--device cuda` starts here, in the background. Close the pool in either case.
bool fp8_pool_open(Fp8Pool **pool, const Fp8PoolOptions *options, Fp8Error *error);
void fp8_pool_close(Fp8Pool *pool);

unsigned fp8_pool_threads(const Fp8Pool *pool);
Fp8Slot *fp8_pool_slot(Fp8Pool *pool, size_t index);
size_t fp8_pool_room(const Fp8Pool *pool); // of each buffer

Fp8SideCache *fp8_pool_cache(const Fp8Pool *pool);

// Whether the expected input is better used in the page cache than read into a slot.
bool fp8_pool_borrows(const Fp8Pool *pool);

// The size that suits the device now in use, or else the CPU.
size_t fp8_pool_chunk_bytes(const Fp8Pool *pool, bool for_device);

// Tells of work, with what it would take one CPU thread; `auto` may start a GPU for it.
void fp8_pool_expect(Fp8Pool *pool, uint64_t bytes, double cpu_seconds, bool can_be_lent);

// While this holds, work for the device would wait.
bool fp8_pool_is_starting(const Fp8Pool *pool);

// Waits for a GPU that is worth it or that the user insisted on. Fails if the latter is missing.
bool fp8_pool_await(Fp8Pool *pool, Fp8Error *error);

// From a slot's own thread.
bool fp8_pool_compute(Fp8Pool *pool, Fp8Slot *slot, const Fp8OpList *list, Fp8Error *error);
void fp8_pool_upload_side(Fp8Pool *pool, Fp8Slot *slot); // ahead of time; a failure shows later
void fp8_pool_compute_on_cpu(const Fp8Pool *pool, Fp8OpResult *result, const Fp8Op *op);

typedef struct {
    bool used_gpu;
    Fp8Label name, reason;
    Fp8Label failure; // of a GPU that the CPU stood in for; else empty
    unsigned threads;
    double gpu_share;
    Fp8StageSeconds seconds;
    uint64_t buffer_bytes, gpu_bytes;
} Fp8PoolSummary;

// Ends the pool's work. The GPUs are released in the background, which takes a while.
void fp8_pool_finish(Fp8PoolSummary *summary, Fp8Pool *pool);
