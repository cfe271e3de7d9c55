// The locked folder .NAME.partial beside an output. What cannot be removed from it is moved out of
// the way and told of, so that it neither stops a later run nor ends up in an output.
#pragma once

#include <limits.h>

#include "output/destination.h"

// An earlier output, while it is being replaced in two steps.
#define FP8_SET_ASIDE "old"

typedef struct {
    char text[PATH_MAX];
} Fp8Path;

typedef struct {
    const char *path; // NULL until it is ours
    int lock, part_lock;
    Fp8Error leftover; // what stays behind against our will; without a message if nothing does
} Fp8WorkFolder;

#define FP8_NO_WORK_FOLDER ((Fp8WorkFolder){.lock = -1, .part_lock = -1})

// Parts share the folder; any other run has it alone. Leave it in either case.
bool fp8_work_enter(Fp8WorkFolder *work, Fp8Arena *arena, const char *target,
                    const Fp8OutputOptions *options);

Fp8Path fp8_work_path(const Fp8WorkFolder *work, const char *name);
Fp8Path fp8_work_unused_path(const Fp8WorkFolder *work, const char *name); // with a number if taken

// True if nothing has this path any more.
bool fp8_work_vacate(const Fp8WorkFolder *work, const char *path, Fp8Error *error);

// Removes all but the names that match `spared`. Goes on after a failure.
bool fp8_work_clear(const Fp8WorkFolder *work, const char *spared, Fp8Error *error);

// Gives up the locks, and with `removes` the folder.
void fp8_work_leave(Fp8WorkFolder *work, bool removes);
