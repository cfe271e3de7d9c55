// Decides which chunks a worker takes next. Nothing here blocks; the executor's lock guards it all.
#pragma once

#include <pthread.h>

#include "exec/scale_pass.h"
#include "exec/work_unit.h"
#include "plan/plan.h"

typedef struct {
    size_t task;
    Fp8Position at;
} Fp8Cursor;

// An output's progress.
typedef struct {
    const Fp8Output *output;
    size_t index;  // in the plan
    bool in_order; // its chunks must be read or written as they come
    // Copies go apart from conversions where they can, to fill the wait for a GPU.
    Fp8Cursor conversions, copies;
    size_t passes_started;   // tasks before this one have had their scale pass started
    uint64_t elements_ahead; // elements of those that are not converted yet
    size_t in_flight;        // units that will write to it
    uint64_t tickets, turn;  // give those their order
    bool exhausted;          // all its units have been handed out

    pthread_mutex_t opening;
    Fp8Sink *sink; // guarded by that
} Fp8Queue;

enum { FP8_MOST_ACTIVE_QUEUES = 8 };

typedef struct {
    const Fp8Pool *pool;
    Fp8ScalePass **scale_passes; // by the task's index
    bool reads_stream, skips_copies;
    Fp8Queue *queues;
    size_t count, started;
    Fp8Queue *active[FP8_MOST_ACTIVE_QUEUES];
    size_t active_count, most_active;
} Fp8Schedule;

typedef enum { FP8_UNIT_TAKEN, FP8_UNIT_LATER, FP8_UNIT_NONE_LEFT } Fp8Taking;

// `*queue` is where the unit goes, or NULL for one that only feeds scale passes. A queue's last
// unit may be empty.
Fp8Taking fp8_schedule_take(Fp8Schedule *schedule, Fp8WorkUnit *unit, Fp8Queue **queue);

// An endless task's stream has ended.
void fp8_schedule_end(Fp8Schedule *schedule, Fp8Queue *queue);
