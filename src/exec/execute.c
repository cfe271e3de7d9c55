#include "exec/execute.h"

#include <stdlib.h>
#include <time.h>

#include "base/checked.h"
#include "exec/cost.h"
#include "exec/forecast.h"
#include "exec/schedule.h"
#include "io/loan.h"

enum { BYTES_PER_THREAD = 512 << 10, STACK_BYTES = 1 << 20, PROGRESS_NANOSECONDS = 150000000 };

typedef struct {
    const Fp8Runner *runner;
    Fp8SinkSet *sinks;
    uint64_t total_bytes;    // 0 if unknown
    uint64_t mapped_bytes;   // of each output
    pthread_mutex_t reading; // held from taking a unit to having read it, if an input is a stream

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed, worker_left;
    Fp8Schedule schedule;
    Fp8Forecast forecast;
    Fp8Results *results;
    size_t workers;
    uint64_t done_bytes;
    bool failed;
    Fp8Error *error;
} Executor;

typedef struct {
    Executor *executor;
    Fp8Slot *slot;
    pthread_t thread;
    Fp8Queue *queue;
    uint64_t ticket;
    Fp8Error error;
    Fp8WorkUnit unit;
} Worker;

static uint64_t input_bytes(const Fp8Task *task, uint64_t elements) {
    const Fp8Plane *codes = &task->operands[0].weight->codes;
    return (codes->packing ? elements * codes->packing->codes.bits / 8
                           : fp8_packed_bytes(codes->format, elements))
           << (task->output.weight && task->operands[1].weight);
}

// False when there is no more to do.
static bool take(Worker *worker) {
    Executor *executor = worker->executor;
    Fp8Taking taking = FP8_UNIT_NONE_LEFT;
    pthread_mutex_lock(&executor->lock);
    while (!executor->failed && (taking = fp8_schedule_take(&executor->schedule, &worker->unit,
                                                            &worker->queue)) == FP8_UNIT_LATER)
        pthread_cond_wait(&executor->changed, &executor->lock);
    if (taking == FP8_UNIT_TAKEN && worker->queue)
        worker->ticket = worker->queue->tickets++;
    pthread_mutex_unlock(&executor->lock);
    return taking == FP8_UNIT_TAKEN;
}

static bool take_and_read(Worker *worker, bool *taken) {
    Executor *executor = worker->executor;
    if (executor->schedule.reads_stream)
        pthread_mutex_lock(&executor->reading);
    *taken = take(worker);
    const bool may_borrow = fp8_pool_borrows(executor->runner->pool);
    const bool ok =
        !*taken || (fp8_keep_going(executor->runner->cancel, &worker->error) &&
                    fp8_work_unit_read(&worker->unit, worker->slot, may_borrow, &worker->error));
    if (*taken && (!ok || worker->unit.stream_ended)) {
        // Both must be known before the next worker reads on.
        pthread_mutex_lock(&executor->lock);
        if (ok)
            fp8_schedule_end(&executor->schedule, worker->queue);
        else if (!executor->failed)
            *executor->error = worker->error;
        executor->failed |= !ok;
        pthread_mutex_unlock(&executor->lock);
    }
    if (executor->schedule.reads_stream)
        pthread_mutex_unlock(&executor->reading);
    return ok;
}

static bool open_sink(const Executor *executor, Fp8Queue *queue, Fp8Error *error) {
    pthread_mutex_lock(&queue->opening);
    const bool ok =
        queue->sink || executor->sinks->open(executor->sinks, queue->index, executor->mapped_bytes,
                                             &queue->sink, error);
    pthread_mutex_unlock(&queue->opening);
    return ok;
}

// Ends a step of writing that began at `start`.
static bool end_writing(Worker *worker, bool ok, double start) {
    const Fp8SinkSet *sinks = worker->executor->sinks;
    worker->slot->seconds.write += fp8_seconds() - start;
    if (!ok)
        sinks->locate(sinks, worker->queue->index, &worker->error);
    return ok;
}

static bool write_unit(Worker *worker) {
    Executor *executor = worker->executor;
    Fp8Queue *queue = worker->queue;
    if (!queue || !executor->sinks)
        return true;
    if (queue->in_order) {
        pthread_mutex_lock(&executor->lock);
        while (!executor->failed && queue->turn != worker->ticket)
            pthread_cond_wait(&executor->changed, &executor->lock);
        const bool failed = executor->failed;
        pthread_mutex_unlock(&executor->lock);
        if (failed)
            return false;
    }
    const double start = fp8_seconds();
    return end_writing(worker,
                       open_sink(executor, queue, &worker->error) &&
                           fp8_work_unit_write(&worker->unit, queue->sink, &worker->error),
                       start);
}

// Returns whether that completed the queue.
static bool account(Worker *worker) {
    Executor *executor = worker->executor;
    Fp8Queue *queue = worker->queue;
    pthread_mutex_lock(&executor->lock);
    for (size_t i = 0; i < worker->unit.count; i++) {
        const Fp8Chunk *chunk = &worker->unit.chunks[i];
        const Fp8OpResult *result = worker->unit.results[i];
        Fp8TaskResult *sum = &executor->results->tasks[chunk->task->index];
        if (chunk->phase != FP8_PHASE_MAIN) {
            fp8_scale_pass_add(chunk->scale_pass, chunk, result);
            continue;
        }
        fp8_stats_merge(&sum->stats, &result->stats);
        if (chunk->task->sums_exactly) {
            Fp8ExactStats *exact = &executor->results->exact[chunk->task->index];
            fp8_exact_sum_merge(&exact->error_squares, result->exact.error_squares);
            fp8_exact_sum_merge(&exact->signal_squares, result->exact.signal_squares);
        }
        sum->amax_bits = fp8_max31(sum->amax_bits, result->amax_bits);
        sum->flagged += result->flagged;
        sum->elements += (uint64_t)chunk->rows * chunk->cols;
        fp8_forecast_advance(&executor->forecast, chunk->task, (uint64_t)chunk->rows * chunk->cols);
        executor->done_bytes += input_bytes(chunk->task, (uint64_t)chunk->rows * chunk->cols);
    }
    if (queue) {
        queue->turn++;
        queue->in_flight--;
    }
    const bool complete = queue && queue->exhausted && !queue->in_flight && !executor->failed;
    pthread_cond_broadcast(&executor->changed);
    pthread_mutex_unlock(&executor->lock);
    return complete;
}

static bool finish_queue(Worker *worker) {
    Fp8SinkSet *sinks = worker->executor->sinks;
    const double start = fp8_seconds();
    return !sinks ||
           end_writing(worker, sinks->finish(sinks, worker->queue->index, &worker->error), start);
}

static void *work(void *argument) {
    Worker *worker = argument;
    Executor *executor = worker->executor;
    bool ok = true;
    for (bool taken; ok && (ok = take_and_read(worker, &taken)) && taken;)
        ok = fp8_work_unit_compute(&worker->unit, executor->runner->pool, worker->slot,
                                   &worker->error) &&
             write_unit(worker) && (!account(worker) || finish_queue(worker)) &&
             fp8_work_unit_look_ahead(&worker->unit, executor->runner->pool, worker->slot,
                                      &worker->error);
    pthread_mutex_lock(&executor->lock);
    if (!ok) {
        if (!executor->failed)
            *executor->error = worker->error;
        executor->failed = true;
        executor->runner->cancel->worker_failed = true;
    }
    executor->workers--;
    pthread_cond_broadcast(&executor->changed);
    pthread_cond_signal(&executor->worker_left);
    pthread_mutex_unlock(&executor->lock);
    return NULL;
}

static void watch(Executor *executor) {
    const Fp8Runner *runner = executor->runner;
    if (runner->progress)
        runner->progress(runner->progress_context, 0, executor->total_bytes);
    pthread_mutex_lock(&executor->lock);
    while (executor->workers) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += PROGRESS_NANOSECONDS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (pthread_cond_timedwait(&executor->worker_left, &executor->lock, &until) == 0 ||
            !runner->progress)
            continue;
        const uint64_t done = executor->done_bytes;
        pthread_mutex_unlock(&executor->lock);
        runner->progress(runner->progress_context, done, executor->total_bytes);
        pthread_mutex_lock(&executor->lock);
    }
    pthread_mutex_unlock(&executor->lock);
    if (runner->progress && !executor->failed)
        runner->progress(runner->progress_context, executor->done_bytes, executor->done_bytes);
}

static bool run_workers(Executor *executor, size_t count) {
    Worker *workers = calloc(fp8_max(count, 1), sizeof *workers);
    if (!workers)
        return FP8_FAIL_MEMORY(executor->error);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    size_t started = 0;
    int code = 0;
    pthread_mutex_lock(&executor->lock);
    // Fewer threads than wanted only make it slower.
    for (; started < count && !code; started += !code) {
        workers[started].executor = executor;
        workers[started].slot = fp8_pool_slot(executor->runner->pool, started);
        code = pthread_create(&workers[started].thread, &attributes, work, &workers[started]);
    }
    executor->workers = started;
    pthread_mutex_unlock(&executor->lock);
    pthread_attr_destroy(&attributes);
    watch(executor);
    for (size_t i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
    fp8_cache_forget(fp8_pool_cache(executor->runner->pool));
    executor->runner->cancel->worker_failed = false;
    return started ? !executor->failed
                   : FP8_FAIL_SYSTEM(executor->error, code,
                                     "cannot start a thread, for lack of memory or processes");
}

// A stream would else keep these bytes, in case they are asked for later.
static bool release_dropped(const Fp8Decisions *decisions, Fp8Error *error) {
    for (size_t k = 0; k < decisions->count; k++) {
        const Fp8Decision *at = &decisions->items[k];
        const Fp8WeightTensors all = fp8_weight_tensors(at->weight);
        const Fp8Tensor *const *tensors = all.items;
        const bool unread = at->action == FP8_DROPPED && at->reason != FP8_REASON_SECOND_OPERAND;
        for (size_t i = 0; unread && i < all.count; i++)
            if (!fp8_source_will_not_read(
                    tensors[i]->file->source,
                    (Fp8Range){tensors[i]->offset, tensors[i]->offset + tensors[i]->bytes}, error))
                return false;
    }
    return true;
}

// Tiled scales are written by bands of rows, and error feedback needs those rows whole.
static bool check_room(const Fp8Task *task, size_t room, Fp8Error *error) {
    return !task->statistics || !task->output.weight || !task->output.weight->scales.tiled ||
           fp8_chunk_holds_blocks(task, room) ||
           FP8_FAIL_USAGE(error,
                          "with --calibration, %d of its rows must fit the limit of %s for a "
                          "thread; raise --memory, or lower --threads",
                          FP8_TILE_ROWS, fp8_size_label(room).text) ||
           FP8_LOCATE_WEIGHT(error, task->subject);
}

static bool prepare(Executor *executor, Fp8Arena *arena, const Fp8Plan *plan, size_t *threads) {
    Fp8Pool *pool = executor->runner->pool;
    Fp8Schedule *schedule = &executor->schedule;
    *schedule = (Fp8Schedule){.pool = pool, .skips_copies = !executor->sinks};
    if (!(schedule->queues = FP8_NEW(arena, Fp8Queue, plan->outputs.count)) ||
        !(schedule->scale_passes = FP8_NEW(arena, Fp8ScalePass *, plan->products.task_count)))
        return false;
    double cpu_seconds = 0;
    size_t shards = 0;
    bool endless = false;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        if (executor->results->outputs[i] != FP8_OUTPUT_TO_DO)
            continue;
        for (size_t k = 0; k < output->tasks.count; k++) {
            const Fp8Task *task = output->tasks.items[k];
            if (!check_room(task, fp8_pool_room(pool), arena->error) ||
                !fp8_scale_pass_attach(schedule->scale_passes, task, arena, fp8_pool_room(pool)))
                return false;
            for (int n = 0; n < FP8_MAX_OPERANDS && (!n || task->operands[n].weight); n++)
                schedule->reads_stream |=
                    fp8_source_is_stream(task->operands[n].weight->codes.tensor->file->source);
            endless |= task->endless;
            if (!task->endless && (executor->sinks || task->transform.kind != FP8_TRANSFORM_COPY)) {
                executor->total_bytes += input_bytes(task, task->rows * task->cols);
                cpu_seconds += fp8_cost_cpu_seconds(task);
            }
        }
        shards += output->is_shard;
        schedule->queues[schedule->count++] =
            (Fp8Queue){.output = output,
                       .index = i,
                       .in_order = schedule->reads_stream ||
                                   (executor->sinks && (executor->sinks->is_stream ||
                                                        fp8_framing_needs_order(&output->framing))),
                       .opening = PTHREAD_MUTEX_INITIALIZER};
    }
    *threads = fp8_min(fp8_pool_threads(pool), endless ? SIZE_MAX
                                                       : executor->total_bytes / BYTES_PER_THREAD +
                                                             fp8_max(1, schedule->count / 2));
    // A download comes in the order of the outputs.
    schedule->most_active =
        executor->forecast.tasks.count ? 1 : fp8_min(*threads, FP8_MOST_ACTIVE_QUEUES);
    // A file system lets one thread at a time write to a file, at under 4 GB/s. Plain writes still
    // cost less than a mapping as long as few threads wait for each file.
    const size_t files = fp8_max(1, fp8_min(shards, schedule->most_active));
    executor->mapped_bytes = *threads > 2 * files && !schedule->reads_stream
                                 ? *threads * fp8_pool_room(pool) / 4 * 3 / files
                                 : 0;
    fp8_pool_expect(pool, executor->total_bytes, cpu_seconds,
                    !schedule->reads_stream && fp8_loan_is_guarded());
    return true;
}

bool fp8_execute(Fp8Results *results, const Fp8Runner *runner, Fp8Arena *arena, const Fp8Plan *plan,
                 Fp8SinkSet *sinks) {
    Executor executor = {.runner = runner,
                         .sinks = sinks,
                         .results = results,
                         .reading = PTHREAD_MUTEX_INITIALIZER,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER,
                         .worker_left = PTHREAD_COND_INITIALIZER,
                         .error = arena->error};
    size_t threads;
    // What has gone into a pipe cannot be taken back if the GPU then fails to start.
    const bool ok = release_dropped(&plan->choices.decisions, arena->error) &&
                    fp8_forecast_start(&executor.forecast, arena, plan, results, !sinks) &&
                    prepare(&executor, arena, plan, &threads) &&
                    (!sinks || !sinks->is_stream || fp8_pool_await(runner->pool, arena->error)) &&
                    run_workers(&executor, threads) && fp8_pool_await(runner->pool, arena->error);
    fp8_forecast_end(&executor.forecast);
    return ok;
}
