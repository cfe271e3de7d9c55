#include "run/schedule.h"

#include "base/checked.h"
#include "run/survey.h"

// How far first passes may run ahead, in elements. What they read should still be cached for the
// main pass, and a stream has to spool it.
enum { AHEAD_OF_STREAM = 1 << 20, AHEAD_OF_FILE = 1 << 27, AHEAD_OF_GPU = 1 << 30 };

// Returns the piece, or NULL if the load is full.
static const Fp8Piece *add_piece(const Fp8Schedule *schedule, Fp8Load *load, Fp8Task *task,
                                 Fp8Pass pass, Fp8Position at) {
    const size_t room = fp8_engine_room(schedule->engine);
    Fp8Piece *piece = &load->pieces[load->count];
    if (load->count == FP8_BATCH_OPS || (load->count && task->endless))
        return NULL;
    *piece = (Fp8Piece){
        .task = task, .pass = pass, .scales_known = task->survey && task->survey->blocks, .at = at};
    const size_t wanted = fp8_engine_piece_bytes(schedule->engine, fp8_piece_is_for_device(piece));
    fp8_piece_cut(piece, wanted, room);
    const size_t scratch_bytes = fp8_max(load->scratch_bytes, piece->scratch_bytes);
    if (load->count && load->bytes + piece->bytes + scratch_bytes > fp8_min(room, wanted / 4 * 5))
        return NULL;
    load->count++;
    load->bytes += piece->bytes;
    load->scratch_bytes = scratch_bytes;
    return piece;
}

// False if the load filled up first.
static bool add_survey(const Fp8Schedule *schedule, Fp8Load *load, Fp8Survey *survey) {
    while (survey && survey->task) {
        const Fp8Piece *piece = add_piece(schedule, load, survey->task, survey->pass, survey->at);
        if (!piece)
            return false;
        fp8_survey_advance(survey, piece);
    }
    return true;
}

static uint64_t elements_surveyed(const Fp8Task *task) {
    return task->survey ? task->rows * task->cols : 0;
}

static void add_surveys(const Fp8Schedule *schedule, Fp8Load *load, Fp8Track *track) {
    const Fp8Output *output = track->output;
    const uint64_t limit = schedule->reads_stream                     ? AHEAD_OF_STREAM
                           : fp8_engine_is_starting(schedule->engine) ? AHEAD_OF_GPU
                                                                      : AHEAD_OF_FILE;
    if (!add_survey(schedule, load, output->tasks.items[track->conversions.task]->survey))
        return;
    track->surveyed = fp8_max(track->surveyed, track->conversions.task);
    for (; track->surveyed < output->tasks.count && track->surveyed_ahead < limit;
         track->surveyed++) {
        const Fp8Task *task = output->tasks.items[track->surveyed];
        if (!add_survey(schedule, load, task->survey))
            return;
        track->surveyed_ahead += elements_surveyed(task);
    }
}

// The cursor's task, once it has passed those that are not its own; NULL at the end.
static Fp8Task *settle(const Fp8Schedule *schedule, const Fp8Track *track, Fp8Cursor *cursor) {
    for (; cursor->task < track->output->tasks.count; cursor->task++) {
        Fp8Task *task = track->output->tasks.items[cursor->task];
        const bool is_copy = task->kind == FP8_TASK_COPY;
        if (!(is_copy && schedule->skips_copies) &&
            (is_copy && !track->in_order) == (cursor == &track->copies))
            return task;
    }
    return NULL;
}

static void add_main_pieces(const Fp8Schedule *schedule, Fp8Load *load, Fp8Track *track,
                            Fp8Cursor *cursor) {
    for (Fp8Task *task; (task = settle(schedule, track, cursor));) {
        const bool ready = !task->survey || task->survey->pass == FP8_PASS_MAIN;
        const Fp8Piece *piece =
            ready ? add_piece(schedule, load, task, FP8_PASS_MAIN, cursor->at) : NULL;
        if (!piece)
            return;
        if (fp8_piece_advance(&cursor->at, piece))
            continue;
        if (cursor->task++ < track->surveyed)
            track->surveyed_ahead -= elements_surveyed(task);
    }
}

void fp8_schedule_end(Fp8Schedule *schedule, Fp8Track *track) {
    track->exhausted = true;
    size_t kept = 0;
    for (size_t i = 0; i < schedule->active_count; i++)
        if (schedule->active[i] != track)
            schedule->active[kept++] = schedule->active[i];
    schedule->active_count = kept;
}

static bool take_from(Fp8Schedule *schedule, Fp8Load *load, Fp8Track **taken, Fp8Track *track,
                      bool host_only) {
    const Fp8Task *conversion = settle(schedule, track, &track->conversions);
    const Fp8Task *copy = settle(schedule, track, &track->copies);
    // Otherwise the earlier task goes first, so that a disk reads straight on.
    if (copy && (host_only || track->copies.task < track->conversions.task))
        add_main_pieces(schedule, load, track, &track->copies);
    else if (conversion && !host_only)
        add_main_pieces(schedule, load, track, &track->conversions);
    if (!load->count && conversion) {
        add_surveys(schedule, load, track);
        *taken = NULL;
        return load->count;
    }
    *taken = track;
    track->in_flight++;
    if (!settle(schedule, track, &track->conversions) && !settle(schedule, track, &track->copies))
        fp8_schedule_end(schedule, track);
    return true;
}

Fp8Taking fp8_schedule_take(Fp8Schedule *schedule, Fp8Load *load, Fp8Track **track) {
    load->count = load->bytes = load->scratch_bytes = 0;
    while (schedule->active_count < schedule->most_active && schedule->started < schedule->count)
        schedule->active[schedule->active_count++] = &schedule->tracks[schedule->started++];
    const size_t count = schedule->active_count;
    if (!count)
        return FP8_LOAD_NONE_LEFT;
    // A file takes few writers well, so the least busy one is tried first.
    size_t first = 0;
    for (size_t i = 1; i < count; i++)
        first = schedule->active[i]->in_flight < schedule->active[first]->in_flight ? i : first;
    for (int host_only = fp8_engine_is_starting(schedule->engine); host_only >= 0; host_only--)
        for (size_t i = 0; i < count; i++)
            if (take_from(schedule, load, track, schedule->active[(first + i) % count], host_only))
                return FP8_LOAD_TAKEN;
    return FP8_LOAD_LATER;
}
