// A progress bar on standard error.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Zero it to start.
typedef struct {
    double start_seconds;
    bool shown;
} ProgressBar;

void progress_show(void *bar, uint64_t done_bytes, uint64_t total_bytes);
void progress_clear(ProgressBar *bar);
