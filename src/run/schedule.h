// Decides which pieces a worker takes next. Nothing here blocks; the pipeline's lock guards it all.
#ifndef FP8_RUN_SCHEDULE_H
#define FP8_RUN_SCHEDULE_H

#include <pthread.h>

#include "run/load.h"

typedef struct {
    size_t task;
    Fp8Position at;
} Fp8Cursor;

// An output's progress.
typedef struct {
    Fp8Output *output;
    bool in_order; // its pieces must be read or written as they come
    // Copies go apart from conversions where they can, to fill the wait for a GPU.
    Fp8Cursor conversions, copies;
    size_t surveyed;         // tasks before this one have had their first pass handed out
    uint64_t surveyed_ahead; // elements of those that are not converted yet
    size_t in_flight;        // loads that will write to it
    uint64_t tickets, turn;  // give those their order
    bool exhausted;          // all its loads have been handed out

    // The pipeline's, guarded by `opening`.
    pthread_mutex_t opening;
    int fd;
    Fp8Sink *sink;
} Fp8Track;

enum { FP8_MOST_ACTIVE_TRACKS = 8 };

typedef struct {
    const Fp8Engine *engine;
    bool reads_stream, skips_copies;
    Fp8Track *tracks;
    size_t count, started;
    Fp8Track *active[FP8_MOST_ACTIVE_TRACKS];
    size_t active_count, most_active;
} Fp8Schedule;

typedef enum { FP8_LOAD_TAKEN, FP8_LOAD_LATER, FP8_LOAD_NONE_LEFT } Fp8Taking;

// `*track` is where the load goes, or NULL for one that only feeds surveys. A track's last load may
// be empty.
Fp8Taking fp8_schedule_take(Fp8Schedule *schedule, Fp8Load *load, Fp8Track **track);

// An endless task's stream has ended.
void fp8_schedule_end(Fp8Schedule *schedule, Fp8Track *track);

#endif
