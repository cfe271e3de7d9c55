// The moments that the workers are using, each read once and copied once to each GPU.
#pragma once

#include <pthread.h>

#include "backend/gpu.h"
#include "calibration/calibration.h"

typedef struct {
    const Fp8Moments *moments; // these three are under the cache's lock
    size_t users;
    uint64_t last_use;

    pthread_mutex_t lock; // guards changes of the rest
    bool is_loaded;
    uint8_t *data;
    size_t capacity;
    Fp8GpuCopy copies[FP8_MAX_GPUS];
} Fp8CacheLine;

typedef struct {
    pthread_mutex_t lock;
    uint64_t uses;
    size_t count;
    Fp8CacheLine lines[];
} Fp8MomentsCache;

// For this many users at a time. NULL if memory ran out.
Fp8MomentsCache *fp8_cache_create(size_t users);

// Release the line in either case.
bool fp8_cache_acquire(Fp8CacheLine **line, Fp8MomentsCache *cache, const Fp8Moments *moments,
                       Fp8Error *error);
void fp8_cache_release(Fp8MomentsCache *cache, Fp8CacheLine *line); // accepts NULL

// The line's address on the slot's GPU, which has this index; NULL after a failure.
const uint8_t *fp8_cache_on_gpu(Fp8CacheLine *line, Fp8GpuSlot *slot, size_t gpu_index,
                                Fp8Error *error);

// These are for when no line is in use. The first is due before the moments are freed.
void fp8_cache_forget(Fp8MomentsCache *cache);
void fp8_cache_leave_gpu(Fp8MomentsCache *cache, Fp8Gpu *gpu, size_t gpu_index);
void fp8_cache_free(Fp8MomentsCache *cache); // accepts NULL
