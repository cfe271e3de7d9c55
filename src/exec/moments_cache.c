#include "exec/moments_cache.h"

#include <stdlib.h>

#include "calibration/moments.h"

// More than there are outputs in flight, so that an output finds its line again.
enum { USUAL_LINES = 12 };

Fp8MomentsCache *fp8_cache_create(size_t users) {
    Fp8MomentsCache *cache =
        calloc(1, sizeof *cache + (users + USUAL_LINES) * sizeof(Fp8CacheLine));
    if (cache)
        pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

static Fp8CacheLine *line_for(Fp8MomentsCache *cache, const Fp8Moments *moments) {
    Fp8CacheLine *oldest = NULL;
    for (Fp8CacheLine *line = cache->lines; line < cache->lines + cache->count; line++) {
        if (line->moments == moments)
            return line;
        if (!line->users && (!oldest || line->last_use < oldest->last_use))
            oldest = line;
    }
    if (!oldest || cache->count < USUAL_LINES) {
        oldest = &cache->lines[cache->count++];
        pthread_mutex_init(&oldest->lock, NULL);
    }
    oldest->moments = moments;
    oldest->is_loaded = false;
    return oldest;
}

static bool load(Fp8CacheLine *line, const Fp8Moments *moments, Fp8Error *error) {
    const size_t bytes = fp8_moments_bytes(moments);
    for (size_t i = 0; i < FP8_MAX_GPUS; i++)
        line->copies[i].is_current = false;
    if (bytes > line->capacity) {
        free(line->data);
        line->data = malloc(bytes);
        line->capacity = line->data ? bytes : 0;
    }
    return line->data ? fp8_moments_load(line->data, moments, error) : FP8_FAIL_MEMORY(error);
}

bool fp8_cache_acquire(Fp8CacheLine **line, Fp8MomentsCache *cache, const Fp8Moments *moments,
                       Fp8Error *error) {
    pthread_mutex_lock(&cache->lock);
    Fp8CacheLine *found = *line = line_for(cache, moments);
    found->users++;
    found->last_use = ++cache->uses;
    pthread_mutex_unlock(&cache->lock);
    pthread_mutex_lock(&found->lock);
    const bool ok = found->is_loaded = found->is_loaded || load(found, moments, error);
    pthread_mutex_unlock(&found->lock);
    return ok;
}

void fp8_cache_release(Fp8MomentsCache *cache, Fp8CacheLine *line) {
    if (!line)
        return;
    pthread_mutex_lock(&cache->lock);
    line->users--;
    pthread_mutex_unlock(&cache->lock);
}

const uint8_t *fp8_cache_on_gpu(Fp8CacheLine *line, Fp8GpuSlot *slot, size_t gpu_index,
                                Fp8Error *error) {
    Fp8GpuCopy *copy = &line->copies[gpu_index];
    pthread_mutex_lock(&line->lock);
    const bool ok = copy->is_current ||
                    fp8_gpu_upload(copy, slot, line->data, fp8_moments_bytes(line->moments), error);
    pthread_mutex_unlock(&line->lock);
    return ok ? copy->device : NULL;
}

void fp8_cache_forget(Fp8MomentsCache *cache) {
    for (size_t i = 0; i < cache->count; i++)
        cache->lines[i].moments = NULL;
}

void fp8_cache_leave_gpu(Fp8MomentsCache *cache, Fp8Gpu *gpu, size_t gpu_index) {
    for (size_t i = 0; cache && i < cache->count; i++)
        fp8_gpu_discard(&cache->lines[i].copies[gpu_index], gpu);
}

void fp8_cache_free(Fp8MomentsCache *cache) {
    for (size_t i = 0; cache && i < cache->count; i++)
        free(cache->lines[i].data);
    free(cache);
}
