#include "exec/schedule.h"

#include "base/checked.h"

// How far scale passes may run ahead, in elements. What they read should still be cached for the
// main phase, and a stream has to spool it.
enum { AHEAD_OF_STREAM = 1 << 20, AHEAD_OF_FILE = 1 << 27, AHEAD_OF_GPU = 1 << 30 };

static bool is_transposed(const Fp8Weight *weight) {
    return weight && (weight->codes.transposed_rows ||
                      (weight->codes.packing && weight->codes.packing->codes.weave.transposed));
}

// Returns the chunk, or NULL if the unit is full.
static const Fp8Chunk *add_chunk(const Fp8Schedule *schedule, Fp8WorkUnit *unit,
                                 const Fp8Task *task, Fp8Position at) {
    const size_t room = fp8_pool_room(schedule->pool);
    Fp8Chunk *chunk = &unit->chunks[unit->count];
    if (unit->count == FP8_MAX_OPS || (unit->count && task->endless))
        return NULL;
    *chunk = fp8_scale_pass_chunk(schedule->scale_passes[task->index], task, at);
    const size_t wanted = fp8_pool_chunk_bytes(schedule->pool, fp8_chunk_is_for_device(chunk));
    // A transposed operand takes a read for each column, so its chunks are as tall as can be.
    const bool is_tall =
        is_transposed(task->operands[0].weight) || is_transposed(task->operands[1].weight);
    fp8_chunk_cut(chunk, is_tall ? room : wanted, room);
    const void *side[FP8_SIDE_KINDS] = {fp8_chunk_moments(chunk), fp8_task_delta(task)};
    for (int kind = 0; kind < FP8_SIDE_KINDS; kind++) {
        if (side[kind] && unit->side[kind] && side[kind] != unit->side[kind])
            return NULL;
        side[kind] = side[kind] ? side[kind] : unit->side[kind];
    }
    // A merge is an operation of its own.
    if (side[FP8_SIDE_FACTORS] && unit->count >= FP8_MAX_OPS / 2)
        return NULL;
    const size_t scratch_bytes = fp8_max(unit->scratch_bytes, chunk->scratch_bytes);
    if (unit->count && unit->bytes + chunk->bytes + scratch_bytes > fp8_min(room, wanted / 4 * 5))
        return NULL;
    unit->count++;
    memcpy(unit->side, side, sizeof side);
    unit->bytes += chunk->bytes;
    unit->scratch_bytes = scratch_bytes;
    return chunk;
}

// Looks past the few tasks, such as norms, that may lie between two weights with side data.
static void note_upcoming(Fp8WorkUnit *unit, const Fp8Chunk *chunk, const Fp8Tasks *tasks,
                          size_t index) {
    for (size_t i = index + 1;
         !chunk->at.row && !chunk->at.col && i < fp8_min(tasks->count, index + 4); i++) {
        const Fp8Chunk next = {.task = tasks->items[i], .phase = chunk->phase};
        unit->upcoming[FP8_SIDE_MOMENTS] = fp8_chunk_moments(&next);
        unit->upcoming[FP8_SIDE_FACTORS] = fp8_task_delta(next.task);
        if (unit->upcoming[FP8_SIDE_MOMENTS] || unit->upcoming[FP8_SIDE_FACTORS])
            return;
    }
}

// False if the unit filled up first.
static bool add_scale_pass(const Fp8Schedule *schedule, Fp8WorkUnit *unit, const Fp8Tasks *tasks,
                           size_t index) {
    Fp8ScalePass *pass = schedule->scale_passes[tasks->items[index]->index];
    while (pass && pass->member < pass->members.count) {
        const Fp8Chunk *chunk =
            add_chunk(schedule, unit, pass->members.items[pass->member], pass->at);
        if (!chunk)
            return false;
        note_upcoming(unit, chunk, tasks, index + pass->member);
        fp8_scale_pass_advance(pass, chunk);
    }
    return true;
}

static uint64_t elements_in_pass(const Fp8Schedule *schedule, const Fp8Task *task) {
    return schedule->scale_passes[task->index] ? task->rows * task->cols : 0;
}

static void add_scale_passes(const Fp8Schedule *schedule, Fp8WorkUnit *unit, Fp8Queue *queue) {
    const Fp8Output *output = queue->output;
    const uint64_t limit = schedule->reads_stream                 ? AHEAD_OF_STREAM
                           : fp8_pool_is_starting(schedule->pool) ? AHEAD_OF_GPU
                                                                  : AHEAD_OF_FILE;
    if (!add_scale_pass(schedule, unit, &output->tasks, queue->conversions.task))
        return;
    queue->passes_started = fp8_max(queue->passes_started, queue->conversions.task);
    for (; queue->passes_started < output->tasks.count && queue->elements_ahead < limit;
         queue->passes_started++) {
        const Fp8Task *task = output->tasks.items[queue->passes_started];
        if (!add_scale_pass(schedule, unit, &output->tasks, queue->passes_started))
            return;
        queue->elements_ahead += elements_in_pass(schedule, task);
    }
}

// The cursor's task, once it has passed those that are not its own; NULL at the end.
static const Fp8Task *task_at(const Fp8Schedule *schedule, const Fp8Queue *queue,
                              Fp8Cursor *cursor) {
    for (; cursor->task < queue->output->tasks.count; cursor->task++) {
        const Fp8Task *task = queue->output->tasks.items[cursor->task];
        const bool is_copy = task->transform.kind == FP8_TRANSFORM_COPY;
        if (!(is_copy && schedule->skips_copies) &&
            (is_copy && !queue->in_order) == (cursor == &queue->copies))
            return task;
    }
    return NULL;
}

static void add_main_chunks(const Fp8Schedule *schedule, Fp8WorkUnit *unit, Fp8Queue *queue,
                            Fp8Cursor *cursor) {
    for (const Fp8Task *task; (task = task_at(schedule, queue, cursor));) {
        const Fp8ScalePass *pass = schedule->scale_passes[task->index];
        const bool ready = !pass || pass->phase == FP8_PHASE_MAIN;
        const Fp8Chunk *chunk = ready ? add_chunk(schedule, unit, task, cursor->at) : NULL;
        if (!chunk)
            return;
        note_upcoming(unit, chunk, &queue->output->tasks, cursor->task);
        if (fp8_chunk_advance(&cursor->at, chunk))
            continue;
        if (cursor->task++ < queue->passes_started)
            queue->elements_ahead -= elements_in_pass(schedule, task);
    }
}

void fp8_schedule_end(Fp8Schedule *schedule, Fp8Queue *queue) {
    queue->exhausted = true;
    size_t kept = 0;
    for (size_t i = 0; i < schedule->active_count; i++)
        if (schedule->active[i] != queue)
            schedule->active[kept++] = schedule->active[i];
    schedule->active_count = kept;
}

static bool take_from(Fp8Schedule *schedule, Fp8WorkUnit *unit, Fp8Queue **taken, Fp8Queue *queue,
                      bool host_only) {
    const Fp8Task *conversion = task_at(schedule, queue, &queue->conversions);
    const Fp8Task *copy = task_at(schedule, queue, &queue->copies);
    // Otherwise the earlier task goes first, so that a disk reads straight on.
    if (copy && (host_only || queue->copies.task < queue->conversions.task))
        add_main_chunks(schedule, unit, queue, &queue->copies);
    else if (conversion && !host_only)
        add_main_chunks(schedule, unit, queue, &queue->conversions);
    if (!unit->count && conversion) {
        add_scale_passes(schedule, unit, queue);
        *taken = NULL;
        return unit->count;
    }
    *taken = queue;
    queue->in_flight++;
    if (!task_at(schedule, queue, &queue->conversions) && !task_at(schedule, queue, &queue->copies))
        fp8_schedule_end(schedule, queue);
    return true;
}

Fp8Taking fp8_schedule_take(Fp8Schedule *schedule, Fp8WorkUnit *unit, Fp8Queue **queue) {
    unit->count = unit->bytes = unit->scratch_bytes = 0;
    memset(unit->side, 0, sizeof unit->side);
    memset(unit->upcoming, 0, sizeof unit->upcoming);
    while (schedule->active_count < schedule->most_active && schedule->started < schedule->count)
        schedule->active[schedule->active_count++] = &schedule->queues[schedule->started++];
    const size_t count = schedule->active_count;
    if (!count)
        return FP8_UNIT_NONE_LEFT;
    // A file takes few writers well, so the least busy one is tried first.
    size_t first = 0;
    for (size_t i = 1; i < count; i++)
        first = schedule->active[i]->in_flight < schedule->active[first]->in_flight ? i : first;
    for (int host_only = fp8_pool_is_starting(schedule->pool); host_only >= 0; host_only--)
        for (size_t i = 0; i < count; i++)
            if (take_from(schedule, unit, queue, schedule->active[(first + i) % count], host_only))
                return FP8_UNIT_TAKEN;
    return FP8_UNIT_LATER;
}
