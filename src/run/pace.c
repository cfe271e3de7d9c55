#include "run/pace.h"

#include <math.h>
#include <stdatomic.h>
#include <time.h>

#include "backend/scaling.h"
#include "base/parallel.h"
#include "base/system.h"

#define TRIAL_SECONDS 0.004

enum { ROWS = 4, COLS = 4096, ELEMENTS = ROWS * COLS, BF16_HALF = 0x3F00 };

typedef struct {
    const Fp8Cpu *cpu;
    atomic_uint_least64_t elements, nanoseconds;
} Trial;

// A new thread may wait milliseconds for a core, which says nothing of the job's speed.
static uint64_t nanoseconds_on_core(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static bool quantize_a_while(void *context, size_t index, Fp8Arena *arena) {
    (void)index;
    Trial *trial = context;
    uint16_t *values = FP8_NEW(arena, uint16_t, ELEMENTS + FP8_BUFFER_PADDING);
    uint8_t *codes = FP8_NEW(arena, uint8_t, ELEMENTS + FP8_BUFFER_PADDING);
    uint16_t *scales = FP8_NEW(arena, uint16_t, ROWS + FP8_BUFFER_PADDING);
    if (!values || !codes || !scales)
        return false;
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = (uint16_t)(BF16_HALF + i % 256);
    Fp8Op op = {.kind = FP8_OP_QUANTIZE,
                .rows = ROWS,
                .cols = COLS,
                .in = {.data = (uint8_t *)values,
                       .pitch_bytes = COLS * sizeof *values,
                       .codec = fp8_codec(FP8_BF16)},
                .out = {.data = codes,
                        .pitch_bytes = COLS,
                        .codec = fp8_codec(FP8_E4M3),
                        .scales = {.data = (uint8_t *)scales,
                                   .codec = fp8_codec(FP8_BF16),
                                   .pitch = 1,
                                   .block_rows = 1,
                                   .block_cols = COLS,
                                   .outer_multiplier = 1,
                                   .outer_divisor = 1}},
                .overflow = FP8_OVERFLOW_FINITE,
                .measure = true,
                .index_pitch = COLS};
    fp8_scaling_prepare(&op, FP8_SCALE_AMAX, COLS, false);
    const uint64_t start = nanoseconds_on_core();
    uint64_t elements = 0;
    for (const double end = fp8_seconds() + TRIAL_SECONDS; fp8_seconds() < end;
         elements += ELEMENTS)
        trial->cpu->run(&(Fp8Result){0}, &op);
    trial->nanoseconds += nanoseconds_on_core() - start;
    trial->elements += elements;
    return true;
}

double fp8_pace_seconds_per_element(const Fp8Cpu *cpu, unsigned threads) {
    Fp8Error ignored;
    Fp8Arena arena = {.error = &ignored};
    Trial trial = {.cpu = cpu};
    const bool ok = fp8_parallel(&arena, threads, threads, quantize_a_while, &trial);
    fp8_arena_free(&arena);
    return ok && trial.elements && trial.nanoseconds
               ? 1e-9 * (double)trial.nanoseconds / (double)trial.elements
               : INFINITY;
}
