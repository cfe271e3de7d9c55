#include "exec/side_cache.h"

#include <stdlib.h>

#include "base/checked.h"
#include "calibration/moments.h"
#include "exec/factors.h"

// Two for each output in flight, and some more, so that an output finds its lines again.
enum { USUAL_LINES = 20 };

Fp8SideCache *fp8_cache_create(size_t users) {
    Fp8SideCache *cache =
        calloc(1, sizeof *cache + (users * FP8_SIDE_KINDS + USUAL_LINES) * sizeof(Fp8CacheLine));
    if (cache)
        pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

static Fp8CacheLine *line_for(Fp8SideCache *cache, const void *source) {
    Fp8CacheLine *oldest = NULL;
    for (Fp8CacheLine *line = cache->lines; line < cache->lines + cache->count; line++) {
        if (line->source == source)
            return line;
        if (!line->users && (!oldest || line->last_use < oldest->last_use))
            oldest = line;
    }
    if (!oldest || cache->count < USUAL_LINES) {
        oldest = &cache->lines[cache->count++];
        pthread_mutex_init(&oldest->lock, NULL);
    }
    oldest->source = source;
    oldest->is_loaded = false;
    return oldest;
}

static bool load(Fp8CacheLine *line, Fp8SideKind kind, Fp8Error *error) {
    line->bytes = kind == FP8_SIDE_MOMENTS ? fp8_moments_bytes(line->source)
                                           : fp8_factors_bytes(line->source);
    const size_t bytes = fp8_round_up(line->bytes, FP8_BUFFER_ALIGNMENT);
    for (size_t i = 0; i < FP8_MAX_GPUS; i++)
        line->copies[i].is_current = false;
    if (bytes > line->capacity) {
        free(line->data);
        line->data = aligned_alloc(FP8_BUFFER_ALIGNMENT, bytes);
        line->capacity = line->data ? bytes : 0;
    }
    if (!line->data)
        return FP8_FAIL_MEMORY(error);
    return kind == FP8_SIDE_MOMENTS ? fp8_moments_load(line->data, line->source, error)
                                    : fp8_factors_load((float *)line->data, line->source, error);
}

bool fp8_cache_acquire(Fp8CacheLine **line, Fp8SideCache *cache, Fp8SideKind kind,
                       const void *source, Fp8Error *error) {
    pthread_mutex_lock(&cache->lock);
    Fp8CacheLine *found = *line = line_for(cache, source);
    found->users++;
    found->last_use = ++cache->uses;
    pthread_mutex_unlock(&cache->lock);
    pthread_mutex_lock(&found->lock);
    const bool ok = found->is_loaded = found->is_loaded || load(found, kind, error);
    pthread_mutex_unlock(&found->lock);
    return ok;
}

void fp8_cache_release(Fp8SideCache *cache, Fp8CacheLine *line) {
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
    const bool ok = copy->is_current || fp8_gpu_upload(copy, slot, line->data, line->bytes, error);
    pthread_mutex_unlock(&line->lock);
    return ok ? copy->device : NULL;
}

void fp8_cache_forget(Fp8SideCache *cache) {
    for (size_t i = 0; i < cache->count; i++)
        cache->lines[i].source = NULL;
}

void fp8_cache_leave_gpu(Fp8SideCache *cache, Fp8Gpu *gpu, size_t gpu_index) {
    for (size_t i = 0; cache && i < cache->count; i++)
        fp8_gpu_discard(&cache->lines[i].copies[gpu_index], gpu);
}

void fp8_cache_free(Fp8SideCache *cache) {
    for (size_t i = 0; cache && i < cache->count; i++)
        free(cache->lines[i].data);
    free(cache);
}
