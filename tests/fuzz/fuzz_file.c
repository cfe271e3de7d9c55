// The input is a file: safetensors with any layout's metadata, .npy, zip, or gzip around them.
#include <unistd.h>

#include "base/names.h"
#include "harness.h"

enum { PIPE_BYTES = 1 << 16, JOBS_FOR_ONE_UNREADABLE_IN = 64 };

static const char *const jobs[] = {
    "inspect in",
    "verify in",
    "dequantize in -o out.safetensors --no-report",
    "dequantize - -o out.safetensors --no-report",
    "quantize in -o out.safetensors --format nvfp4 --no-report",
    "convert in -o out.npz --to f16 --no-report",
};

static void pipe_to_stdin(const uint8_t *data, size_t size) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(ends[1], data, size) == (ssize_t)size);
    REQUIRE(dup2(ends[0], STDIN_FILENO) >= 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > PIPE_BYTES)
        return 0;
    // A pipe cannot tell beforehand that the data is short, so its reader gets further.
    pipe_to_stdin(data, size);
    fuzz_parse("-");
    fuzz_write("in", data, size);
    const uint64_t choice = fp8_hash(FP8_HASH_START, data, size) >> 32;
    if (!fuzz_parse("in") && (choice >> 16) % JOBS_FOR_ONE_UNREADABLE_IN)
        return 0;
    pipe_to_stdin(data, size);
    fuzz_run(jobs[choice % (sizeof jobs / sizeof *jobs)]);
    REQUIRE(access("out.safetensors", F_OK) != 0 || fuzz_run("inspect out.safetensors") == FP8_OK);
    fuzz_clear();
    return 0;
}
