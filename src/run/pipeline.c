#include "run/pipeline.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "run/cost.h"
#include "run/record.h"
#include "run/schedule.h"
#include "run/survey.h"

enum { BYTES_PER_THREAD = 512 << 10, STACK_BYTES = 1 << 20, PROGRESS_NANOSECONDS = 150000000 };

typedef struct {
    const Fp8Runner *runner;
    Fp8Stage *stage;
    uint64_t total_bytes;    // 0 if unknown
    uint64_t mapped_bytes;   // of each output
    pthread_mutex_t reading; // held from taking a load to having read it, if an input is a stream

    pthread_mutex_t lock; // guards the rest, and the tasks' figures
    pthread_cond_t changed, worker_left;
    Fp8Schedule schedule;
    size_t workers;
    uint64_t done_bytes;
    bool failed;
    Fp8Error *error;
} Pipeline;

typedef struct {
    Pipeline *pipeline;
    Fp8Slot *slot;
    pthread_t thread;
    Fp8Track *track;
    uint64_t ticket;
    Fp8Error error;
    Fp8Load load;
} Worker;

static uint64_t input_bytes(const Fp8Task *task, uint64_t elements) {
    return fp8_packed_bytes(task->in.weight->codes.format, elements) << (task->swiglu != NULL);
}

// False when there is no more to do.
static bool take(Worker *worker) {
    Pipeline *pipeline = worker->pipeline;
    Fp8Taking taking = FP8_LOAD_NONE_LEFT;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->failed && (taking = fp8_schedule_take(&pipeline->schedule, &worker->load,
                                                            &worker->track)) == FP8_LOAD_LATER)
        pthread_cond_wait(&pipeline->changed, &pipeline->lock);
    if (taking == FP8_LOAD_TAKEN && worker->track)
        worker->ticket = worker->track->tickets++;
    pthread_mutex_unlock(&pipeline->lock);
    return taking == FP8_LOAD_TAKEN;
}

static bool take_and_read(Worker *worker, bool *taken) {
    Pipeline *pipeline = worker->pipeline;
    if (pipeline->schedule.reads_stream)
        pthread_mutex_lock(&pipeline->reading);
    *taken = take(worker);
    const bool ok = !*taken || (fp8_keep_going(pipeline->runner->cancel, &worker->error) &&
                                fp8_load_read(&worker->load, worker->slot, &worker->error));
    if (*taken && (!ok || worker->load.stream_ended)) {
        // Both must be known before the next worker reads on.
        pthread_mutex_lock(&pipeline->lock);
        if (ok)
            fp8_schedule_end(&pipeline->schedule, worker->track);
        else if (!pipeline->failed)
            *pipeline->error = worker->error;
        pipeline->failed |= !ok;
        pthread_mutex_unlock(&pipeline->lock);
    }
    if (pipeline->schedule.reads_stream)
        pthread_mutex_unlock(&pipeline->reading);
    return ok;
}

static bool open_track(const Pipeline *pipeline, Fp8Track *track, Fp8Error *error) {
    Fp8Output *output = track->output;
    pthread_mutex_lock(&track->opening);
    bool ok = track->sink;
    if (!ok &&
        (track->fd >= 0 || fp8_stage_open_file(pipeline->stage, output, &track->fd, error))) {
        ok = fp8_stage_is_direct(pipeline->stage) || fp8_outline_needs_order(&output->outline)
                 ? fp8_ordered_sink_open(&track->sink, track->fd, &output->outline,
                                         fp8_engine_threads(pipeline->runner->engine),
                                         pipeline->runner->cancel, error)
                 : fp8_placed_sink_open(
                       &track->sink, track->fd, &output->outline, pipeline->mapped_bytes,
                       fp8_stage_keeps_record(pipeline->stage, output) ? &output->digest : NULL,
                       error);
        if (!ok && track->sink)
            track->sink->close(track->sink);
        track->sink = ok ? track->sink : NULL;
    }
    pthread_mutex_unlock(&track->opening);
    return ok;
}

static bool close_track(Fp8Track *track, Fp8Error *error) {
    if (track->sink)
        track->sink->close(track->sink);
    // Network file systems report a full disk only here.
    const bool ok =
        track->fd < 0 || close(track->fd) == 0 || FP8_FAIL_SYSTEM(error, errno, "cannot write");
    track->sink = NULL;
    track->fd = -1;
    return ok;
}

static bool write_load(Worker *worker) {
    Pipeline *pipeline = worker->pipeline;
    Fp8Track *track = worker->track;
    if (!track || !pipeline->stage)
        return true;
    if (track->in_order) {
        pthread_mutex_lock(&pipeline->lock);
        while (!pipeline->failed && track->turn != worker->ticket)
            pthread_cond_wait(&pipeline->changed, &pipeline->lock);
        const bool failed = pipeline->failed;
        pthread_mutex_unlock(&pipeline->lock);
        if (failed)
            return false;
    }
    const double start = fp8_seconds();
    const bool ok = open_track(pipeline, track, &worker->error) &&
                    fp8_load_write(&worker->load, track->sink, &worker->error);
    // At the shard's end, the other threads would have nothing to do meanwhile.
    if (worker->ticket == 0 && fp8_stage_keeps_record(pipeline->stage, track->output))
        track->output->fingerprint = fp8_record_fingerprint(track->output);
    worker->slot->seconds.write += fp8_seconds() - start;
    return ok || fp8_stage_locate(pipeline->stage, track->output, &worker->error);
}

// Returns whether that completed the track.
static bool account(Worker *worker) {
    Pipeline *pipeline = worker->pipeline;
    Fp8Track *track = worker->track;
    pthread_mutex_lock(&pipeline->lock);
    for (size_t i = 0; i < worker->load.count; i++) {
        const Fp8Piece *piece = &worker->load.pieces[i];
        const Fp8Result *result = worker->load.results[i];
        Fp8Task *task = piece->task;
        if (piece->pass != FP8_PASS_MAIN) {
            fp8_survey_record(task->survey, piece, result);
            continue;
        }
        fp8_stats_merge(&task->stats, &result->stats);
        task->amax_bits = fp8_max31(task->amax_bits, result->amax_bits);
        task->flagged += result->flagged;
        task->elements_done += (uint64_t)piece->rows * piece->cols;
        pipeline->done_bytes += input_bytes(task, (uint64_t)piece->rows * piece->cols);
    }
    if (track) {
        track->turn++;
        track->in_flight--;
    }
    const bool complete = track && track->exhausted && !track->in_flight && !pipeline->failed;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->lock);
    return complete;
}

static bool finish_track(Worker *worker) {
    Fp8Stage *stage = worker->pipeline->stage;
    Fp8Track *track = worker->track;
    const double start = fp8_seconds();
    const bool ok =
        !stage ||
        (track->sink->finish(track->sink, &worker->error) && close_track(track, &worker->error) &&
         fp8_stage_finish_file(stage, track->output, &worker->error)) ||
        fp8_stage_locate(stage, track->output, &worker->error);
    worker->slot->seconds.write += fp8_seconds() - start;
    return ok;
}

static void *work(void *argument) {
    Worker *worker = argument;
    Pipeline *pipeline = worker->pipeline;
    bool ok = true;
    for (bool taken; ok && (ok = take_and_read(worker, &taken)) && taken;)
        ok = fp8_load_compute(&worker->load, pipeline->runner->engine, worker->slot,
                              &worker->error) &&
             write_load(worker) && (!account(worker) || finish_track(worker));
    pthread_mutex_lock(&pipeline->lock);
    if (!ok) {
        if (!pipeline->failed)
            *pipeline->error = worker->error;
        pipeline->failed = true;
        pipeline->runner->cancel->worker_failed = true;
    }
    pipeline->workers--;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_cond_signal(&pipeline->worker_left);
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

static void watch(Pipeline *pipeline) {
    const Fp8Runner *runner = pipeline->runner;
    if (runner->progress)
        runner->progress(runner->progress_context, 0, pipeline->total_bytes);
    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->workers) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += PROGRESS_NANOSECONDS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (pthread_cond_timedwait(&pipeline->worker_left, &pipeline->lock, &until) == 0 ||
            !runner->progress)
            continue;
        const uint64_t done = pipeline->done_bytes;
        pthread_mutex_unlock(&pipeline->lock);
        runner->progress(runner->progress_context, done, pipeline->total_bytes);
        pthread_mutex_lock(&pipeline->lock);
    }
    pthread_mutex_unlock(&pipeline->lock);
    if (runner->progress && !pipeline->failed)
        runner->progress(runner->progress_context, pipeline->done_bytes, pipeline->done_bytes);
}

static bool run_workers(Pipeline *pipeline, size_t count) {
    Worker *workers = calloc(fp8_max(count, 1), sizeof *workers);
    if (!workers)
        return FP8_FAIL_MEMORY(pipeline->error);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    size_t started = 0;
    int code = 0;
    pthread_mutex_lock(&pipeline->lock);
    // Fewer threads than wanted only make it slower.
    for (; started < count && !code; started += !code) {
        workers[started].pipeline = pipeline;
        workers[started].slot = fp8_engine_slot(pipeline->runner->engine, started);
        code = pthread_create(&workers[started].thread, &attributes, work, &workers[started]);
    }
    pipeline->workers = started;
    pthread_mutex_unlock(&pipeline->lock);
    pthread_attr_destroy(&attributes);
    watch(pipeline);
    for (size_t i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
    pipeline->runner->cancel->worker_failed = false;
    return started ? !pipeline->failed
                   : FP8_FAIL_SYSTEM(pipeline->error, code,
                                     "cannot start a thread, for lack of memory or processes");
}

static bool prepare(Pipeline *pipeline, Fp8Arena *arena, const Fp8Plan *plan, size_t *threads) {
    Fp8Engine *engine = pipeline->runner->engine;
    Fp8Schedule *schedule = &pipeline->schedule;
    *schedule = (Fp8Schedule){.engine = engine, .skips_copies = !pipeline->stage};
    if (!(schedule->tracks = FP8_NEW(arena, Fp8Track, plan->outputs.count)))
        return false;
    double cpu_seconds = 0;
    size_t shards = 0;
    bool endless = false;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        Fp8Output *output = plan->outputs.items[i];
        if (output->skipped || output->resumed)
            continue;
        for (size_t k = 0; k < output->tasks.count; k++) {
            Fp8Task *task = output->tasks.items[k];
            const Fp8Weight *second = task->second.weight ? task->second.weight : task->in.weight;
            if (!fp8_survey_attach(task, arena, fp8_engine_room(engine)))
                return false;
            schedule->reads_stream |=
                fp8_source_is_stream(task->in.weight->codes.tensor->file->source) ||
                fp8_source_is_stream(second->codes.tensor->file->source);
            endless |= task->endless;
            if (!task->endless && (pipeline->stage || task->kind != FP8_TASK_COPY)) {
                pipeline->total_bytes += input_bytes(task, task->rows * task->cols);
                cpu_seconds += fp8_cost_cpu_seconds(task);
            }
        }
        shards += output->is_shard;
        schedule->tracks[schedule->count++] =
            (Fp8Track){.output = output,
                       .in_order = schedule->reads_stream ||
                                   (pipeline->stage && (fp8_stage_is_direct(pipeline->stage) ||
                                                        fp8_outline_needs_order(&output->outline))),
                       .opening = PTHREAD_MUTEX_INITIALIZER,
                       .fd = -1};
    }
    *threads =
        fp8_min(fp8_engine_threads(engine), endless ? SIZE_MAX
                                                    : pipeline->total_bytes / BYTES_PER_THREAD +
                                                          fp8_max(1, schedule->count / 2));
    schedule->most_active = fp8_min(*threads, FP8_MOST_ACTIVE_TRACKS);
    // Plain writes cost less, as long as few threads wait for each file.
    const size_t files = fp8_max(1, fp8_min(shards, schedule->most_active));
    pipeline->mapped_bytes = *threads > 2 * files && !schedule->reads_stream
                                 ? *threads * fp8_engine_room(engine) / 4 * 3 / files
                                 : 0;
    fp8_engine_expect(engine, pipeline->total_bytes, cpu_seconds);
    return true;
}

bool fp8_pipeline_run(const Fp8Runner *runner, Fp8Arena *arena, Fp8Plan *plan, Fp8Stage *stage) {
    Pipeline pipeline = {.runner = runner,
                         .stage = stage,
                         .reading = PTHREAD_MUTEX_INITIALIZER,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER,
                         .worker_left = PTHREAD_COND_INITIALIZER,
                         .error = arena->error};
    size_t threads;
    // What has gone into a pipe cannot be taken back if the GPU then fails to start.
    const bool ok =
        prepare(&pipeline, arena, plan, &threads) &&
        (!stage || !fp8_stage_is_direct(stage) || fp8_engine_await(runner->engine, arena->error)) &&
        run_workers(&pipeline, threads) && fp8_engine_await(runner->engine, arena->error);
    Fp8Error ignored;
    for (size_t i = 0; i < pipeline.schedule.count; i++)
        (void)close_track(&pipeline.schedule.tracks[i], &ignored);
    if (ok)
        fp8_plan_gather(plan);
    return ok;
}
