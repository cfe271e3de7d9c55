// The input is a file: safetensors with any layout's metadata, .npy, zip, or gzip around them.
#include <unistd.h>

#include "harness.h"

enum { PIPE_BYTES = 1 << 16 };

static void run_on_pipe(const char *line, const uint8_t *data, size_t size) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(ends[1], data, size) == (ssize_t)size);
    REQUIRE(dup2(ends[0], STDIN_FILENO) >= 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
    fuzz_run(line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const jobs[] = {
        "verify in",
        "dequantize in -o out.safetensors --no-report",
        "quantize in -o out.safetensors --format nvfp4 --no-report",
        "convert in -o out.npz --to f16 --no-report",
    };
    if (size > PIPE_BYTES)
        return 0;
    fuzz_clear();
    fuzz_write("in", data, size);
    if (fuzz_run("inspect in") != FP8_OK) {
        // A pipe cannot tell beforehand that the data is short, so its reader gets further.
        run_on_pipe("inspect -", data, size);
        return 0;
    }
    unsigned choice = 0;
    for (size_t i = 0; i < size; i++)
        choice += data[i];
    fuzz_run(jobs[choice % (sizeof jobs / sizeof *jobs)]);
    if (choice % 3 == 0)
        run_on_pipe("dequantize - -o piped.safetensors --no-report", data, size);
    if (access("out.safetensors", F_OK) == 0)
        REQUIRE(fuzz_run("inspect out.safetensors") == FP8_OK);
    return 0;
}
