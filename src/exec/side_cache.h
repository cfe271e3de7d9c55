// Side data is what many chunks of a weight need whole: its moments, and its adapters' factors.
// Each is read once, and copied once to each GPU.
#pragma once

#include <pthread.h>

#include "backend/gpu.h"

typedef enum { FP8_SIDE_MOMENTS, FP8_SIDE_FACTORS, FP8_SIDE_KINDS } Fp8SideKind;

typedef struct {
    const void *source; // these three are under the cache's lock
    size_t users;
    uint64_t last_use;

    pthread_mutex_t lock; // guards changes of the rest
    bool is_loaded;
    uint8_t *data;
    size_t bytes, capacity;
    Fp8GpuCopy copies[FP8_MAX_GPUS];
} Fp8CacheLine;

typedef struct {
    pthread_mutex_t lock;
    uint64_t uses;
    size_t count;
    Fp8CacheLine lines[];
} Fp8SideCache;

// For this many users at a time. NULL if memory ran out.
Fp8SideCache *fp8_cache_create(size_t users);

// `source` is an Fp8Moments or an Fp8Delta, by the kind. Release the line in either case.
bool fp8_cache_acquire(Fp8CacheLine **line, Fp8SideCache *cache, Fp8SideKind kind,
                       const void *source, Fp8Error *error);
void fp8_cache_release(Fp8SideCache *cache, Fp8CacheLine *line); // accepts NULL

// The line's address on the slot's GPU, which has this index; NULL after a failure.
const uint8_t *fp8_cache_on_gpu(Fp8CacheLine *line, Fp8GpuSlot *slot, size_t gpu_index,
                                Fp8Error *error);

// These are for when no line is in use. The first is due before the sources are freed.
void fp8_cache_forget(Fp8SideCache *cache);
void fp8_cache_leave_gpu(Fp8SideCache *cache, Fp8Gpu *gpu, size_t gpu_index);
void fp8_cache_free(Fp8SideCache *cache); // accepts NULL
