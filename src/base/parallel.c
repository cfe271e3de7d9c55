#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"

typedef struct {
    Fp8ParallelStep *step;
    void *context;
    size_t count;
    atomic_size_t next;
} Work;

typedef struct {
    Work *work;
    pthread_t thread;
    Fp8Error error;
    size_t failed_at; // SIZE_MAX if it did not
} Helper;

static void *help(void *argument) {
    Helper *helper = argument;
    Work *work = helper->work;
    for (size_t index; helper->failed_at == SIZE_MAX && (index = work->next++) < work->count;)
        if (!work->step(work->context, index, &helper->error))
            helper->failed_at = index;
    return NULL;
}

bool fp8_parallel(size_t count, size_t threads, Fp8ParallelStep *step, void *context,
                  Fp8Error *error) {
    Work work = {.step = step, .context = context, .count = count};
    threads = fp8_max(1, fp8_min(threads, count));
    Helper *helpers = calloc(threads, sizeof *helpers);
    if (!helpers)
        return FP8_FAIL_MEMORY(error);
    // A thread that cannot start only makes it slower.
    size_t started = 0;
    for (; started < threads; started++) {
        Helper *helper = &helpers[started];
        *helper = (Helper){.work = &work, .failed_at = SIZE_MAX};
        if (started && pthread_create(&helper->thread, NULL, help, helper) != 0)
            break;
    }
    help(helpers);
    const Helper *first = helpers;
    for (size_t i = 0; i < started; i++) {
        if (i)
            pthread_join(helpers[i].thread, NULL);
        first = helpers[i].failed_at < first->failed_at ? &helpers[i] : first;
    }
    const bool ok = first->failed_at == SIZE_MAX;
    if (!ok)
        *error = first->error;
    free(helpers);
    return ok;
}
