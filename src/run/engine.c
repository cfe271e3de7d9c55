#include "run/engine.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "backend/cpu.h"
#include "base/checked.h"
#include "base/system.h"
#include "run/cost.h"
#include "run/piece.h"

enum {
    HUGE_PAGE = 2 << 20,
    LARGEST_BUFFER = 8 << 20,
    CPU_PIECE_BYTES = 1 << 20, // stays in the L2 cache from reading to writing
    GPU_PIECE_BYTES = 3 << 20,
    USUAL_MEMORY = 256 << 20,
    MOST_USUAL_THREADS = 32,
    FEWEST_GPU_THREADS = 4, // since each waits for its own copies
};

typedef enum { GPU_OFF, GPU_STARTING, GPU_READY, GPU_FAILED } GpuState;

struct Fp8Engine {
    Fp8EngineOptions options;
    Fp8Cpu cpu;
    unsigned threads;
    size_t room, mapped_bytes;
    uint8_t *mapping;
    Fp8Cores cores;
    double expected_cpu_seconds;
    bool waits; // for a GPU that is starting, instead of computing on the CPU

    pthread_mutex_t lock; // guards changes of `state`, and the error
    pthread_cond_t changed;
    _Atomic GpuState state;
    Fp8Error gpu_error;
    bool was_ready, has_helper;
    pthread_t helper; // opens the GPUs, and later closes them
    Fp8Gpu *gpus[FP8_MAX_GPUS];
    Fp8Slot slots[];
};

static void set_state(Fp8Engine *engine, GpuState state, const Fp8Error *error) {
    pthread_mutex_lock(&engine->lock);
    if (state == GPU_FAILED && engine->state != GPU_FAILED)
        engine->gpu_error = *error;
    engine->was_ready |= state == GPU_READY;
    engine->state = state;
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

static void *open_gpus(void *argument) {
    Fp8Engine *engine = argument;
    Fp8Error error;
    bool ok = true;
    for (size_t i = 0; ok && i < engine->options.gpu_count; i++)
        ok = fp8_gpu_open(&engine->gpus[i], engine->options.ordinals[i], &error);
    set_state(engine, ok ? GPU_READY : GPU_FAILED, &error);
    return NULL;
}

static void *close_gpus(void *argument) {
    Fp8Engine *engine = argument;
    for (size_t i = 0; i < engine->threads; i++) {
        fp8_gpu_detach(engine->slots[i].gpu);
        engine->slots[i].gpu = NULL;
    }
    for (size_t i = 0; i < FP8_MAX_GPUS; i++) {
        fp8_gpu_close(engine->gpus[i]);
        engine->gpus[i] = NULL;
    }
    return NULL;
}

static void use_huge_pages(const Fp8Engine *engine) {
    (void)madvise(engine->mapping, engine->mapped_bytes, MADV_HUGEPAGE);
}

static void start_gpus(Fp8Engine *engine) {
    engine->state = GPU_STARTING;
    use_huge_pages(engine);
    engine->has_helper = pthread_create(&engine->helper, NULL, open_gpus, engine) == 0;
    if (!engine->has_helper)
        open_gpus(engine);
}

bool fp8_engine_open(Fp8Engine **engine, const Fp8EngineOptions *options, Fp8Error *error) {
    const uint64_t gpus = fp8_max(options->gpu_count, 1);
    const uint64_t memory =
        options->memory ? options->memory : fp8_min(fp8_usable_memory() / 4, USUAL_MEMORY);
    uint64_t threads =
        options->threads ? options->threads : fp8_min(fp8_usable_cores(), MOST_USUAL_THREADS);
    if (options->device == FP8_DEVICE_CUDA)
        threads = fp8_max(threads, options->threads ? gpus : gpus * FEWEST_GPU_THREADS);
    threads = fp8_max(1, fp8_min(threads, memory / FP8_SMALLEST_BUFFER));
    Fp8Engine *self = *engine = calloc(1, sizeof *self + threads * sizeof(Fp8Slot));
    if (!self)
        return FP8_FAIL_MEMORY(error);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->options = *options;
    self->options.gpu_count = gpus;
    self->threads = (unsigned)threads;
    self->room = fp8_min(LARGEST_BUFFER,
                         fp8_max(memory / threads / FP8_SMALLEST_BUFFER, 1) * FP8_SMALLEST_BUFFER);
    if (!fp8_cpu_choose(&self->cpu, error))
        return false;
    self->cores = (Fp8Cores){.cpu = &self->cpu, .threads = self->threads};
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

static void join_helper(Fp8Engine *engine) {
    if (engine->has_helper)
        pthread_join(engine->helper, NULL);
    engine->has_helper = false;
}

void fp8_engine_close(Fp8Engine *engine) {
    if (!engine)
        return;
    join_helper(engine);
    close_gpus(engine);
    if (engine->mapping)
        munmap(engine->mapping, engine->mapped_bytes);
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

unsigned fp8_engine_threads(const Fp8Engine *engine) {
    return engine->threads;
}

Fp8Slot *fp8_engine_slot(Fp8Engine *engine, size_t index) {
    return &engine->slots[index];
}

size_t fp8_engine_room(const Fp8Engine *engine) {
    return engine->room;
}

size_t fp8_engine_piece_bytes(const Fp8Engine *engine, bool for_device) {
    const bool for_gpu = for_device && engine->state == GPU_READY;
    return fp8_min(engine->room / 4 * 3, for_gpu ? GPU_PIECE_BYTES : CPU_PIECE_BYTES);
}

void fp8_engine_expect(Fp8Engine *engine, uint64_t bytes, double cpu_seconds) {
    // Zeroing a huge page for each thread would be most of a small job's time.
    if (bytes > engine->mapped_bytes)
        use_huge_pages(engine);
    engine->expected_cpu_seconds += cpu_seconds;
    if (engine->options.device == FP8_DEVICE_AUTO && engine->state == GPU_OFF &&
        fp8_cost_repays_gpu(&engine->cores, engine->expected_cpu_seconds)) {
        engine->waits = fp8_cost_repays_waiting(cpu_seconds, bytes);
        start_gpus(engine);
    }
}

bool fp8_engine_is_starting(const Fp8Engine *engine) {
    return engine->waits && engine->state == GPU_STARTING;
}

bool fp8_engine_await(Fp8Engine *engine, Fp8Error *error) {
    if (!engine->waits || engine->state == GPU_READY)
        return true;
    pthread_mutex_lock(&engine->lock);
    while (engine->state == GPU_STARTING)
        pthread_cond_wait(&engine->changed, &engine->lock);
    const bool ok = engine->state == GPU_READY || engine->options.device == FP8_DEVICE_AUTO;
    if (!ok) {
        *error = engine->gpu_error;
        error->system_error = ENODEV;
    }
    pthread_mutex_unlock(&engine->lock);
    return ok;
}

static bool compute_on_gpu(Fp8Engine *engine, Fp8Slot *slot, const Fp8Batch *batch,
                           Fp8Error *error) {
    Fp8Gpu *gpu = engine->gpus[slot->index % engine->options.gpu_count];
    Fp8GpuSeconds seconds = {0};
    const bool ok =
        (slot->gpu || fp8_gpu_attach(&slot->gpu, gpu, slot->buffer, engine->room, error)) &&
        fp8_gpu_run(slot->gpu, &seconds, batch, error);
    slot->seconds.copy_in += seconds.copy_in;
    slot->seconds.kernel += seconds.kernel;
    slot->seconds.copy_out += seconds.copy_out;
    if (!ok)
        set_state(engine, GPU_FAILED, error);
    return ok;
}

bool fp8_engine_compute(Fp8Engine *engine, Fp8Slot *slot, const Fp8Batch *batch, Fp8Error *error) {
    uint64_t elements = 0;
    for (size_t i = 0; i < batch->count; i++)
        elements += (uint64_t)batch->ops[i].rows * batch->ops[i].cols;
    if (!fp8_engine_await(engine, error))
        return false;
    if (engine->state == GPU_READY && compute_on_gpu(engine, slot, batch, error)) {
        slot->gpu_elements += elements;
        return true;
    }
    if (!fp8_engine_await(engine, error))
        return false;
    const double start = fp8_seconds();
    for (size_t i = 0; i < batch->count; i++)
        fp8_engine_compute_on_cpu(engine, &batch->results[i], &batch->ops[i]);
    slot->seconds.kernel += fp8_seconds() - start;
    slot->cpu_elements += elements;
    return true;
}

void fp8_engine_compute_on_cpu(const Fp8Engine *engine, Fp8Result *result, const Fp8Op *op) {
    *result = (Fp8Result){0};
    engine->cpu.run(result, op);
}

static Fp8Label reason_for(const Fp8Engine *engine, bool used_gpu) {
    if (engine->options.device != FP8_DEVICE_AUTO)
        return fp8_label("--device %s was given",
                         engine->options.device == FP8_DEVICE_CPU ? "cpu" : "cuda");
    if (engine->state == GPU_FAILED)
        return fp8_label("%s", engine->gpu_error.message);
    if (engine->state == GPU_OFF)
        return fp8_label(
            fp8_gpu_is_built()
                ? "the CPU does this job in less time than a GPU would save after its start"
                : "this fp8conv was built without CUDA");
    if (!used_gpu)
        return fp8_label("the CPU finished before the GPU was ready");
    return fp8_label("the job repays the GPU's start%s",
                     engine->waits ? "" : "; the CPU worked until it was ready");
}

void fp8_engine_finish(Fp8EngineSummary *summary, Fp8Engine *engine) {
    join_helper(engine);
    *summary = (Fp8EngineSummary){.threads = engine->threads,
                                  .buffer_bytes = engine->threads * engine->room};
    uint64_t on_cpu = 0;
    uint64_t on_gpu = 0;
    for (size_t i = 0; i < engine->threads; i++) {
        const Fp8Slot *slot = &engine->slots[i];
        summary->seconds.read += slot->seconds.read;
        summary->seconds.copy_in += slot->seconds.copy_in;
        summary->seconds.kernel += slot->seconds.kernel;
        summary->seconds.copy_out += slot->seconds.copy_out;
        summary->seconds.write += slot->seconds.write;
        on_cpu += slot->cpu_elements;
        on_gpu += slot->gpu_elements;
    }
    summary->used_gpu = on_gpu || (engine->options.device == FP8_DEVICE_CUDA && engine->was_ready);
    summary->gpu_share = on_gpu ? (double)on_gpu / (double)(on_gpu + on_cpu) : 0;
    summary->reason = reason_for(engine, summary->used_gpu);
    summary->name = fp8_label("%s", summary->used_gpu  ? ""
                                    : engine->cpu.name ? engine->cpu.name
                                                       : "");
    for (size_t i = 0; summary->used_gpu && i < engine->options.gpu_count; i++) {
        summary->name =
            fp8_label("%s%s%s", summary->name.text, i ? ", " : "", fp8_gpu_name(engine->gpus[i]));
        summary->gpu_bytes += fp8_gpu_peak_bytes(engine->gpus[i]);
    }
    if (engine->options.device == FP8_DEVICE_AUTO && engine->was_ready &&
        engine->state == GPU_FAILED)
        summary->failure = summary->reason;
    engine->has_helper =
        engine->gpus[0] && pthread_create(&engine->helper, NULL, close_gpus, engine) == 0;
}
