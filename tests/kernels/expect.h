// Runs samples, and holds what comes of them against the oracle.
#pragma once

#include "tests/kernels/draw.h"
#include "tests/kernels/harness.h"

enum { SAMPLES = 150 };

typedef struct {
    Fp8Op op;
    Fp8OpResult result;
} Run;

Run run_in(Backend *backend, const Sample *sample);
void check_samples(Draw *draw, bool (*is_right)(const Run *));

void add_element(Fp8Stats *stats, double original, double stored);
float nearest_f32(double value);
bool codes_and_statistics_are_right(const Run *run);
void check_run(const Sample *sample, const Run *run, bool (*is_right)(const Run *));
