#include "cli/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 24 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// A line that wraps could not be redrawn.
static int columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

void progress_show(void *bar, uint64_t done_bytes, uint64_t total_bytes) {
    ProgressBar *self = bar;
    // Each input, and each pass over one, starts at zero.
    if (done_bytes == 0 || self->start_seconds == 0) {
        self->start_seconds = now();
        return;
    }
    const double rate = (double)done_bytes / (now() - self->start_seconds);
    char line[160];
    if (total_bytes >= done_bytes) {
        const double share = (double)done_bytes / (double)total_bytes;
        const long left = (long)((double)(total_bytes - done_bytes) / rate + 0.5);
        snprintf(line, sizeof line, "[%-*.*s] %3.0f%%  %.2f/%.2f GB  %.2f GB/s  %ld:%02ld left",
                 BAR_WIDTH, (int)(share * BAR_WIDTH), "########################", 100 * share,
                 (double)done_bytes / 1e9, (double)total_bytes / 1e9, rate / 1e9, left / 60,
                 left % 60);
    } else {
        snprintf(line, sizeof line, "%.2f GB  %.2f GB/s", (double)done_bytes / 1e9, rate / 1e9);
    }
    fprintf(stderr, "\r%.*s\033[K", columns() - 1, line);
    self->shown = true;
}

void progress_clear(ProgressBar *bar) {
    if (bar->shown)
        fputs("\r\033[K", stderr);
    bar->shown = false;
}
