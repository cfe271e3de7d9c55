#include "exec/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "backend/cpu.h"
#include "base/checked.h"
#include "base/system.h"
#include "exec/chunk.h"
#include "exec/cost.h"

enum {
    HUGE_PAGE = 2 << 20,
    LARGEST_BUFFER = 8 << 20,
    LARGEST_BUFFER_OF_ROWS = 64 << 20,
    CPU_CHUNK_BYTES = 1 << 20,      // stays in the L2 cache from reading to writing
    GPU_CHUNK_BYTES = 3 << 20,      // anything from 1.5 to 6 MiB is as fast
    BORROWED_CHUNK_BYTES = 4 << 20, // mapping each takes a while
    CHUNKS_OF_A_LONG_JOB = 16,      // for each thread, so that the last keep few waiting
    MOST_BORROWING_THREADS = 8,     // more would queue up to change the address space
    USUAL_MEMORY = 256 << 20,
    MOST_USUAL_THREADS = 32,
    FEWEST_GPU_THREADS = 4, // since each waits for its own copies
};

typedef enum { GPU_OFF, GPU_STARTING, GPU_READY, GPU_FAILED } GpuState;

struct Fp8Pool {
    Fp8PoolOptions options;
    Fp8Cpu cpu;
    unsigned threads;
    size_t room, mapped_bytes;
    uint8_t *mapping;
    double expected_cpu_seconds;
    bool borrows, is_long_job;
    bool waits; // for a GPU that is starting, instead of computing on the CPU

    pthread_mutex_t lock; // guards changes of `state`, and the error
    pthread_cond_t changed;
    _Atomic GpuState state;
    Fp8Error gpu_error;
    bool was_ready, has_helper;
    pthread_t helper; // opens the GPUs, and later closes them
    Fp8Gpu *gpus[FP8_MAX_GPUS];
    Fp8SideCache *cache;
    Fp8Slot slots[];
};

static void set_state(Fp8Pool *pool, GpuState state, const Fp8Error *error) {
    pthread_mutex_lock(&pool->lock);
    if (state == GPU_FAILED && pool->state != GPU_FAILED)
        pool->gpu_error = *error;
    pool->was_ready |= state == GPU_READY;
    pool->state = state;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

static void *open_gpus(void *argument) {
    Fp8Pool *pool = argument;
    Fp8Error error;
    bool ok = true;
    for (size_t i = 0; ok && i < pool->options.gpu_count; i++)
        ok = fp8_gpu_open(&pool->gpus[i], pool->options.ordinals[i], &error);
    set_state(pool, ok ? GPU_READY : GPU_FAILED, &error);
    return NULL;
}

static void *close_gpus(void *argument) {
    Fp8Pool *pool = argument;
    for (size_t i = 0; i < pool->threads; i++) {
        fp8_gpu_detach(pool->slots[i].gpu);
        pool->slots[i].gpu = NULL;
    }
    for (size_t i = 0; i < FP8_MAX_GPUS; i++) {
        fp8_cache_leave_gpu(pool->cache, pool->gpus[i], i);
        fp8_gpu_close(pool->gpus[i]);
        pool->gpus[i] = NULL;
    }
    return NULL;
}

static void use_huge_pages(const Fp8Pool *pool) {
    (void)madvise(pool->mapping, pool->mapped_bytes, MADV_HUGEPAGE);
}

static void start_gpus(Fp8Pool *pool) {
    pool->state = GPU_STARTING;
    use_huge_pages(pool);
    pool->has_helper = pthread_create(&pool->helper, NULL, open_gpus, pool) == 0;
    if (!pool->has_helper)
        open_gpus(pool);
}

bool fp8_pool_open(Fp8Pool **pool, const Fp8PoolOptions *options, Fp8Error *error) {
    const uint64_t gpus = fp8_max(options->gpu_count, 1);
    const uint64_t memory =
        options->memory ? options->memory : fp8_min(fp8_usable_memory() / 4, USUAL_MEMORY);
    uint64_t threads =
        options->threads ? options->threads : fp8_min(fp8_usable_cores(), MOST_USUAL_THREADS);
    if (options->device == FP8_DEVICE_CUDA)
        threads = fp8_max(threads, options->threads ? gpus : gpus * FEWEST_GPU_THREADS);
    const uint64_t step = options->holds_rows ? LARGEST_BUFFER : FP8_SMALLEST_BUFFER;
    threads = fp8_max(1, fp8_min(threads, memory / step));
    Fp8Pool *self = *pool = calloc(1, sizeof *self + threads * sizeof(Fp8Slot));
    if (!self)
        return FP8_FAIL_MEMORY(error);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->options = *options;
    self->options.gpu_count = gpus;
    self->threads = (unsigned)threads;
    self->room = fp8_min(options->holds_rows ? LARGEST_BUFFER_OF_ROWS : LARGEST_BUFFER,
                         fp8_max(memory / threads / step, 1) * step);
    if (!(self->cache = fp8_cache_create(threads)))
        return FP8_FAIL_MEMORY(error);
    if (!fp8_cpu_choose(&self->cpu, error))
        return false;
    self->mapped_bytes = threads * self->room + HUGE_PAGE;
    void *mapping =
        mmap(NULL, self->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return FP8_FAIL_MEMORY(error);
    self->mapping = mapping;
    uint8_t *aligned = self->mapping + -(uintptr_t)mapping % HUGE_PAGE;
    for (size_t i = 0; i < threads; i++)
        self->slots[i] = (Fp8Slot){.buffer = aligned + i * self->room, .index = i};
    self->waits = options->device == FP8_DEVICE_CUDA;
    if (self->waits)
        start_gpus(self);
    return true;
}

static void join_helper(Fp8Pool *pool) {
    if (pool->has_helper)
        pthread_join(pool->helper, NULL);
    pool->has_helper = false;
}

// On another thread, so that the caller's keeps its current context.
static void release_gpus(Fp8Pool *pool) {
    pool->has_helper = pool->gpus[0] && pthread_create(&pool->helper, NULL, close_gpus, pool) == 0;
}

void fp8_pool_close(Fp8Pool *pool) {
    if (!pool)
        return;
    join_helper(pool);
    release_gpus(pool);
    join_helper(pool);
    close_gpus(pool);
    fp8_cache_free(pool->cache);
    if (pool->mapping)
        munmap(pool->mapping, pool->mapped_bytes);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

unsigned fp8_pool_threads(const Fp8Pool *pool) {
    return pool->threads;
}

Fp8Slot *fp8_pool_slot(Fp8Pool *pool, size_t index) {
    return &pool->slots[index];
}

size_t fp8_pool_room(const Fp8Pool *pool) {
    return pool->room;
}

Fp8SideCache *fp8_pool_cache(const Fp8Pool *pool) {
    return pool->cache;
}

bool fp8_pool_borrows(const Fp8Pool *pool) {
    return pool->borrows;
}

size_t fp8_pool_chunk_bytes(const Fp8Pool *pool, bool for_device) {
    const size_t wanted = !for_device                          ? CPU_CHUNK_BYTES
                          : pool->state == GPU_READY           ? GPU_CHUNK_BYTES
                          : pool->borrows && pool->is_long_job ? BORROWED_CHUNK_BYTES
                                                               : CPU_CHUNK_BYTES;
    return fp8_min(pool->room / 4 * 3, wanted);
}

void fp8_pool_expect(Fp8Pool *pool, uint64_t bytes, double cpu_seconds, bool can_be_lent) {
    // Zeroing a huge page for each thread would be most of a small job's time.
    if (bytes > pool->mapped_bytes)
        use_huge_pages(pool);
    pool->is_long_job = bytes / pool->threads / BORROWED_CHUNK_BYTES >= CHUNKS_OF_A_LONG_JOB;
    pool->expected_cpu_seconds += cpu_seconds;
    if (pool->options.device == FP8_DEVICE_AUTO && pool->state == GPU_OFF &&
        fp8_cost_repays_gpu(pool->expected_cpu_seconds, pool->threads)) {
        pool->waits = fp8_cost_repays_waiting(cpu_seconds, bytes);
        start_gpus(pool);
    }
    // A loan counts as resident, and may be as large as a buffer.
    const bool fits_budget =
        !pool->options.memory || pool->options.memory / pool->threads >= 2 * pool->room;
    pool->borrows = can_be_lent && pool->state == GPU_OFF &&
                    pool->threads <= MOST_BORROWING_THREADS && fits_budget;
}

bool fp8_pool_is_starting(const Fp8Pool *pool) {
    return pool->waits && pool->state == GPU_STARTING;
}

bool fp8_pool_await(Fp8Pool *pool, Fp8Error *error) {
    if (!pool->waits || pool->state == GPU_READY)
        return true;
    pthread_mutex_lock(&pool->lock);
    while (pool->state == GPU_STARTING)
        pthread_cond_wait(&pool->changed, &pool->lock);
    const bool ok = pool->state == GPU_READY || pool->options.device == FP8_DEVICE_AUTO;
    if (!ok) {
        *error = pool->gpu_error;
        error->kind = error->kind == FP8_ERROR_USAGE ? error->kind : FP8_ERROR_NO_DEVICE;
    }
    pthread_mutex_unlock(&pool->lock);
    return ok;
}

static bool compute_on_gpu(Fp8Pool *pool, Fp8Slot *slot, const Fp8OpList *list, Fp8Error *error) {
    const size_t index = slot->index % pool->options.gpu_count;
    Fp8OpList on_gpu = *list;
    Fp8GpuSeconds seconds = {0};
    const uint8_t *side[FP8_SIDE_KINDS] = {0};
    bool ok =
        slot->gpu || fp8_gpu_attach(&slot->gpu, pool->gpus[index], slot->buffer, pool->room, error);
    for (int kind = 0; ok && kind < FP8_SIDE_KINDS; kind++)
        ok = !slot->side[kind] ||
             (side[kind] = fp8_cache_on_gpu(slot->side[kind], slot->gpu, index, error));
    on_gpu.statistics = side[FP8_SIDE_MOMENTS];
    on_gpu.factors = (const float *)side[FP8_SIDE_FACTORS];
    ok = ok && fp8_gpu_run(slot->gpu, &seconds, &on_gpu, error);
    slot->seconds.copy_in += seconds.copy_in;
    slot->seconds.kernel += seconds.kernel;
    slot->seconds.copy_out += seconds.copy_out;
    if (!ok)
        set_state(pool, GPU_FAILED, error);
    return ok;
}

void fp8_pool_upload_side(Fp8Pool *pool, Fp8Slot *slot) {
    Fp8Error ignored;
    for (int kind = 0; slot->gpu && pool->state == GPU_READY && kind < FP8_SIDE_KINDS; kind++)
        if (slot->side[kind])
            (void)fp8_cache_on_gpu(slot->side[kind], slot->gpu,
                                   slot->index % pool->options.gpu_count, &ignored);
}

bool fp8_pool_compute(Fp8Pool *pool, Fp8Slot *slot, const Fp8OpList *list, Fp8Error *error) {
    uint64_t elements = 0;
    for (size_t i = 0; i < list->count; i++)
        elements += (uint64_t)list->ops[i].rows * list->ops[i].cols;
    if (!fp8_pool_await(pool, error))
        return false;
    if (pool->state == GPU_READY && compute_on_gpu(pool, slot, list, error)) {
        slot->gpu_elements += elements;
        return true;
    }
    if (!fp8_pool_await(pool, error))
        return false;
    const double start = fp8_seconds();
    for (size_t i = 0; i < list->count; i++)
        fp8_pool_compute_on_cpu(pool, &list->results[i], &list->ops[i]);
    slot->seconds.kernel += fp8_seconds() - start;
    slot->cpu_elements += elements;
    return true;
}

void fp8_pool_compute_on_cpu(const Fp8Pool *pool, Fp8OpResult *result, const Fp8Op *op) {
    *result = (Fp8OpResult){0};
    pool->cpu.run(result, op);
}

static Fp8Label reason_for(const Fp8Pool *pool, bool used_gpu) {
    if (pool->options.device != FP8_DEVICE_AUTO)
        return fp8_label("--device %s was given",
                         pool->options.device == FP8_DEVICE_CPU ? "cpu" : "cuda");
    if (pool->state == GPU_FAILED)
        return fp8_label("%s", pool->gpu_error.message);
    if (pool->state == GPU_OFF)
        return fp8_label(
            fp8_gpu_is_built()
                ? "the CPU does this job in less time than a GPU would save after its start"
                : "this fp8conv was built without CUDA");
    if (!used_gpu)
        return fp8_label("the CPU finished before the GPU was ready");
    return fp8_label("the job repays the GPU's start%s",
                     pool->waits ? "" : "; the CPU worked until it was ready");
}

void fp8_pool_finish(Fp8PoolSummary *summary, Fp8Pool *pool) {
    join_helper(pool);
    *summary =
        (Fp8PoolSummary){.threads = pool->threads, .buffer_bytes = pool->threads * pool->room};
    uint64_t on_cpu = 0;
    uint64_t on_gpu = 0;
    for (size_t i = 0; i < pool->threads; i++) {
        const Fp8Slot *slot = &pool->slots[i];
        summary->seconds.read += slot->seconds.read;
        summary->seconds.copy_in += slot->seconds.copy_in;
        summary->seconds.kernel += slot->seconds.kernel;
        summary->seconds.copy_out += slot->seconds.copy_out;
        summary->seconds.write += slot->seconds.write;
        on_cpu += slot->cpu_elements;
        on_gpu += slot->gpu_elements;
    }
    summary->used_gpu = on_gpu || (pool->options.device == FP8_DEVICE_CUDA && pool->was_ready);
    summary->gpu_share = on_gpu ? (double)on_gpu / (double)(on_gpu + on_cpu) : 0;
    summary->reason = reason_for(pool, summary->used_gpu);
    summary->name = fp8_label("%s", summary->used_gpu ? "" : pool->cpu.name ? pool->cpu.name : "");
    for (size_t i = 0; summary->used_gpu && i < pool->options.gpu_count; i++) {
        summary->name =
            fp8_label("%s%s%s", summary->name.text, i ? ", " : "", fp8_gpu_name(pool->gpus[i]));
        summary->gpu_bytes += fp8_gpu_peak_bytes(pool->gpus[i]);
    }
    if (pool->options.device == FP8_DEVICE_AUTO && pool->was_ready && pool->state == GPU_FAILED)
        summary->failure = summary->reason;
    release_gpus(pool);
}
