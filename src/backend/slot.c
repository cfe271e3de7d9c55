// A list's way through the GPU: copy in, launch, copy out, gather the results.
#include <stdlib.h>

#include "backend/device.h"
#include "kernels/measure.h"

enum { STARTED, COPIED_IN, COMPUTED, COPIED_OUT, EVENT_COUNT };

typedef struct {
    Fp8Op shared; // the operation less its region
    Fp8LaunchRegion region;
    Fp8Steps steps;
    bool wanted;   // its results are still to come
    bool launched; // in this round
} Job;

struct Fp8GpuSlot {
    Fp8Gpu *gpu;
    uint8_t *host;
    uint8_t *device; // the host buffer's twin, then the totals
    size_t device_bytes;
    Fp8DeviceSums *host_totals, *device_totals;
    Fp8Handle stream, events[EVENT_COUNT];
    Job jobs[FP8_MAX_OPS];
};

static int allocate(Fp8GpuSlot *slot, uint8_t *buffer, size_t bytes) {
    const Fp8Driver *driver = &slot->gpu->driver;
    const size_t twin_bytes = (bytes / FP8_BUFFER_ALIGNMENT + 2) * FP8_BUFFER_ALIGNMENT;
    const size_t totals_bytes = FP8_MAX_OPS * sizeof(Fp8DeviceSums);
    void *device = NULL;
    void *totals = NULL;
    int code = driver->context_use(slot->gpu->context);
    code = code ? code : driver->device_alloc(&device, twin_bytes + totals_bytes);
    if (code)
        return code;
    slot->device = device;
    slot->device_bytes = twin_bytes + totals_bytes;
    slot->device_totals = (Fp8DeviceSums *)(slot->device + twin_bytes);
    fp8_gpu_count_bytes(slot->gpu, (int64_t)slot->device_bytes);

    code = driver->host_pin(buffer, bytes, 0);
    slot->host = code ? NULL : buffer;
    code = code ? code : driver->host_alloc(&totals, totals_bytes, 0);
    slot->host_totals = totals;
    code = code ? code : driver->stream_create(&slot->stream, FP8_CUDA_STREAM_NON_BLOCKING);
    for (int i = 0; i < EVENT_COUNT && !code; i++)
        code = driver->event_create(&slot->events[i], 0);
    return code;
}

bool fp8_gpu_attach(Fp8GpuSlot **slot, Fp8Gpu *gpu, uint8_t *buffer, size_t bytes,
                    Fp8Error *error) {
    *slot = calloc(1, sizeof **slot);
    if (!*slot)
        return FP8_FAIL_MEMORY(error);
    (*slot)->gpu = gpu;
    if (fp8_driver_check(&gpu->driver, allocate(*slot, buffer, bytes), "set up a buffer", error))
        return true;
    fp8_gpu_detach(*slot);
    *slot = NULL;
    return false;
}

void fp8_gpu_detach(Fp8GpuSlot *slot) {
    if (!slot)
        return;
    const Fp8Driver *driver = &slot->gpu->driver;
    driver->context_use(slot->gpu->context);
    for (int i = 0; i < EVENT_COUNT; i++)
        if (slot->events[i])
            driver->event_destroy(slot->events[i]);
    if (slot->stream)
        driver->stream_destroy(slot->stream);
    if (slot->host_totals)
        driver->host_free(slot->host_totals);
    if (slot->host)
        driver->host_unpin(slot->host);
    if (slot->device)
        driver->device_free(slot->device);
    fp8_gpu_count_bytes(slot->gpu, -(int64_t)slot->device_bytes);
    free(slot);
}

void fp8_gpu_discard(Fp8GpuCopy *copy, Fp8Gpu *gpu) {
    if (copy->device && gpu->driver.context_use(gpu->context) == 0) {
        gpu->driver.device_free(copy->device);
        fp8_gpu_count_bytes(gpu, -(int64_t)copy->capacity);
    }
    *copy = (Fp8GpuCopy){0};
}

bool fp8_gpu_upload(Fp8GpuCopy *copy, Fp8GpuSlot *slot, const void *bytes, size_t size,
                    Fp8Error *error) {
    const Fp8Driver *driver = &slot->gpu->driver;
    int code = driver->context_use(slot->gpu->context);
    if (!code && size > copy->capacity) {
        void *device = NULL;
        fp8_gpu_discard(copy, slot->gpu);
        code = driver->device_alloc(&device, size);
        *copy = code ? *copy : (Fp8GpuCopy){device, size, false};
        fp8_gpu_count_bytes(slot->gpu, (int64_t)copy->capacity);
    }
    code = code ? code : driver->copy_in(copy->device, bytes, size, slot->stream);
    code = code ? code : driver->stream_wait(slot->stream);
    return (copy->is_current =
                fp8_driver_check(driver, code, "take statistics or an adapter", error));
}

static uint8_t *on_device(const Fp8GpuSlot *slot, const uint8_t *address) {
    return address ? slot->device + (address - slot->host) : NULL;
}

static void prepare_job(Fp8GpuSlot *slot, const Fp8OpList *list, size_t index) {
    const Fp8Op *op = &list->ops[index];
    Job *job = &slot->jobs[index];
    job->region = (Fp8LaunchRegion){
        .in = on_device(slot, op->in.data),
        .second = on_device(slot, op->second.data),
        .out = on_device(slot, op->out.data),
        .in_scales = on_device(slot, op->in.scales.data),
        .second_scales = on_device(slot, op->second.scales.data),
        .out_scales = on_device(slot, op->out.scales.data),
        .totals = slot->device_totals + index,
        .noise_key = op->noise_key,
        .first_index = op->first_index,
        .in_multiplier = op->in.scales.global_multiplier,
        .in_divisor = op->in.scales.global_divisor,
        .out_multiplier = op->out.scales.global_multiplier,
        .out_divisor = op->out.scales.global_divisor,
        .max_scale_code = op->choice.max_code,
    };
    memcpy(&job->shared, op, sizeof *op);
    fp8_region_apply(&job->shared, &(Fp8LaunchRegion){0});
    job->shared.statistics.data = op->statistics.data ? list->statistics : NULL;
    job->shared.update.data = op->update.data ? list->factors : NULL;
    fp8_launch_plan(&job->steps, op, true);
    job->wanted = job->steps.count > 0;
}

// Bytes that differ only in padding cost a launch and nothing else.
static bool same_bytes(const void *a, const void *b, size_t count) {
    return memcmp(a, b, count) == 0;
}

static bool can_share_launch(const Job *a, const Job *b) {
    return a->steps.count == b->steps.count &&
           same_bytes(a->steps.steps, b->steps.steps, a->steps.count * sizeof(Fp8Step)) &&
           same_bytes(&a->shared, &b->shared, sizeof a->shared);
}

// Launches `first` together with the later jobs that are like it.
static int launch_alike(Fp8GpuSlot *slot, Job *first, const Job *end) {
    Fp8Gpu *gpu = slot->gpu;
    Fp8Launch launch = {.op = first->shared};
    uint32_t regions = 0;
    for (Job *job = first; job < end && regions < FP8_LAUNCH_REGIONS; job++)
        if (!job->launched && can_share_launch(first, job)) {
            launch.regions[regions++] = job->region;
            job->launched = true;
        }
    int code = 0;
    // Error feedback puts its codes in place bit by bit.
    const bool feeds_back = launch.op.statistics.data && launch.op.kind != FP8_OP_SEARCH;
    for (uint32_t i = 0; feeds_back && i < regions && !code; i++)
        code = gpu->driver.fill(launch.regions[i].out, 0,
                                launch.op.rows * launch.op.out.pitch_bytes, slot->stream);
    for (uint32_t i = 0; i < first->steps.count && !code; i++) {
        const Fp8Step *step = &first->steps.steps[i];
        void *arguments[] = {&launch};
        Fp8Handle function = NULL;
        launch.geometry = step->geometry;
        launch.geometry.hardware_fp8 = gpu->hardware_fp8;
        code = fp8_gpu_function(&function, gpu, step->kernel);
        code = code ? code
                    : gpu->driver.launch(function, step->blocks, regions, 1, step->threads, 1, 1, 0,
                                         slot->stream, arguments, NULL);
    }
    return code;
}

static int enqueue(Fp8GpuSlot *slot, const Fp8OpList *list, size_t in_bytes) {
    const Fp8Driver *driver = &slot->gpu->driver;
    const size_t totals_bytes = list->count * sizeof(Fp8DeviceSums);
    Fp8Handle stream = slot->stream;
    int code = driver->fill(slot->device_totals, 0, totals_bytes, stream);
    code = code ? code : driver->event_record(slot->events[STARTED], stream);
    if (!code && in_bytes)
        code = driver->copy_in(slot->device, slot->host, in_bytes, stream);
    code = code ? code : driver->event_record(slot->events[COPIED_IN], stream);

    for (size_t i = 0; i < list->count; i++)
        slot->jobs[i].launched = !slot->jobs[i].wanted;
    for (size_t i = 0; i < list->count && !code; i++)
        if (!slot->jobs[i].launched)
            code = launch_alike(slot, &slot->jobs[i], &slot->jobs[list->count]);
    code = code ? code : driver->event_record(slot->events[COMPUTED], stream);

    if (!code && list->out_bytes)
        code = driver->copy_out(slot->host + list->out_offset, slot->device + list->out_offset,
                                list->out_bytes, stream);
    if (!code)
        code = driver->copy_out(slot->host_totals, slot->device_totals, totals_bytes, stream);
    return code ? code : driver->event_record(slot->events[COPIED_OUT], stream);
}

static int run_round(Fp8GpuSlot *slot, Fp8GpuSeconds *seconds, const Fp8OpList *list,
                     size_t in_bytes) {
    const Fp8Driver *driver = &slot->gpu->driver;
    double *stages[] = {&seconds->copy_in, &seconds->kernel, &seconds->copy_out};
    int code = enqueue(slot, list, in_bytes);
    // Also after a failure, so that nothing reaches the buffer once the caller has it back.
    const int waited = driver->stream_wait(slot->stream);
    code = code ? code : waited;
    for (int i = 0; i < COPIED_OUT && !code; i++) {
        float milliseconds = 0;
        code = driver->event_elapsed(&milliseconds, slot->events[i], slot->events[i + 1]);
        *stages[i] += milliseconds / 1e3;
    }
    return code;
}

static Fp8Stats sum_parts(const Fp8DeviceSums *totals) {
    Fp8Stats sum = {0};
    for (const Fp8DeviceSumsPart *part = totals->parts; part < totals->parts + FP8_TOTALS_PARTS;
         part++) {
        Fp8Stats stats = {part->error_squares,
                          part->signal_squares,
                          0,
                          part->saturated,
                          part->underflowed,
                          part->nonfinite,
                          part->output_error_squares,
                          part->output_signal_squares};
        memcpy(&stats.max_error, &part->max_error_bits, sizeof stats.max_error);
        fp8_stats_merge(&sum, &stats);
    }
    return sum;
}

// False if fast kernels declined some jobs, which are then planned anew for the generic ones.
static bool gather(Fp8GpuSlot *slot, const Fp8OpList *list) {
    bool complete = true;
    for (size_t i = 0; i < list->count; i++) {
        Job *job = &slot->jobs[i];
        if (!job->wanted)
            continue;
        const Fp8DeviceSums *totals = &slot->host_totals[i];
        const Fp8Stats stats = sum_parts(totals);
        if (fp8_launch_is_fast(&job->steps) &&
            (totals->declined || (list->ops[i].measure && !fp8_fast_sums_hold(&stats)))) {
            fp8_launch_plan(&job->steps, &list->ops[i], false);
            complete = false;
            continue;
        }
        fp8_stats_merge(&list->results[i].stats, &stats);
        for (int k = 0; k < FP8_MAX_CANDIDATES; k++)
            list->results[i].candidate_errors[k] += totals->candidate_errors[k];
        list->results[i].amax_bits = (uint32_t)totals->amax_bits;
        job->wanted = false;
    }
    return complete;
}

bool fp8_gpu_run(Fp8GpuSlot *slot, Fp8GpuSeconds *seconds, const Fp8OpList *list, Fp8Error *error) {
    const Fp8Driver *driver = &slot->gpu->driver;
    if (list->count == 0)
        return true;
    for (size_t i = 0; i < list->count; i++)
        prepare_job(slot, list, i);
    int code = driver->context_use(slot->gpu->context);
    code = code ? code : run_round(slot, seconds, list, list->in_bytes);
    while (!code && !gather(slot, list))
        code = run_round(slot, seconds, list, 0);
    return fp8_driver_check(driver, code, "finish its work", error);
}
