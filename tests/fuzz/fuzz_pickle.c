// The input is a file of torch.save in the old form, which no checksum guards: five pickles and the
// storages. fuzz_file.c has the zip archive around a pickle.
#include <unistd.h>

#include "base/names.h"
#include "harness.h"

enum { JOBS_FOR_ONE_READABLE_IN = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size || data[0] != 0x80)
        return -1;
    fuzz_write("in", data, size);
    const uint64_t choice = fp8_hash(FP8_HASH_START, data, size) >> 32;
    if (!fuzz_parse("in") || choice % JOBS_FOR_ONE_READABLE_IN)
        return 0;
    fuzz_run("convert in -o out.safetensors --no-report");
    REQUIRE(access("out.safetensors", F_OK) != 0 || fuzz_run("inspect out.safetensors") == FP8_OK);
    fuzz_clear();
    return 0;
}
