// Runs each row of the benchmark once, on a little data, for an emulator to count its instructions.
// Takes the name of the CPU kernels, and prints those of the rows.
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/backend.h"
#include "tests/kernels/bench_rows.h"

enum { BUFFER_BYTES = 8 << 20 };

static Sample shrunk(Sample sample) {
    // Error feedback takes 32 rows at a time, however few there are.
    sample.rows = sample.span ? 32 : sample.rank ? 4 : 2;
    sample.cols = sample.span ? 128 : 1024;
    return sample;
}

int main(int argc, char **argv) {
    Backend backend;
    Fp8Error error = {0};
    if (!backend_open(&backend, argc > 1 ? argv[1] : "scalar", BUFFER_BYTES, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    for (const BenchRow *row = bench_rows; row->name; row++) {
        const Sample sample = shrunk(row->sample);
        Room room = backend_room(&backend);
        const Fp8Op op = build_sample(&room, &sample);
        Fp8OpResult result = {0};
        backend.cpu.run(&result, &op);
        puts(row->name);
    }
    backend_close(&backend);
    return EXIT_SUCCESS;
}
