// What the kernel benchmark times.
#pragma once

#include "tests/kernels/sample.h"

typedef struct {
    const char *name; // NULL ends the list
    double target;    // on the GPU, as a share of a copy's rate; 0 if there is none
    Sample sample;    // rows have 4096 elements unless it says otherwise
} BenchRow;

extern const BenchRow bench_rows[];
