// The input is the file for --calibration: our own, or an imatrix in either format.
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_clear();
    fuzz_copy_fixture("in", "experts");
    fuzz_write("stats", data, size);
    if (fuzz_run("quantize in -o out --format nvfp4 --calibration stats --html page.html") !=
        FP8_OK)
        return 0;
    // Whatever the statistics say, the output is a sound model.
    REQUIRE(fuzz_run("verify out") == FP8_OK);
    REQUIRE(fuzz_run("compare in out") == FP8_OK);
    (void)fuzz_run("compare in out --calibration stats");
    return 0;
}
