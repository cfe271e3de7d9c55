// The GPU back end's host side, against the fake driver.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/kernels/harness.h"

enum { OPS = 40 };

static const Sample per_row = {.kind = FP8_OP_QUANTIZE,
                               .in = FP8_BF16,
                               .out = FP8_E4M3,
                               .out_scales = {.format = FP8_F32, .rows = 1, .cols = WHOLE},
                               .rows = 3,
                               .cols = 1024};

// Runs OPS operations with a variable set; false if anything fails.
static bool run_with(const char *variable, const char *value, Fp8OpResult results[OPS],
                     Fp8Error *error) {
    static Fp8Op ops[OPS];
    Backend gpu;
    *error = (Fp8Error){0};
    setenv(variable, value, 1);
    bool ok = backend_open(&gpu, "cuda", BUFFER_BYTES, error);
    if (ok) {
        Room room = backend_room(&gpu);
        for (int i = 0; i < OPS; i++)
            ops[i] = build_sample(&room, &per_row);
        ok = backend_run(&gpu, results, ops, OPS, room, error);
    }
    backend_close(&gpu);
    unsetenv(variable);
    return ok;
}

static void expect_failure(const char *variable, const char *value, const char *cause) {
    Fp8OpResult results[OPS];
    Fp8Error error;
    if (run_with(variable, value, results, &error) || !strstr(error.message, cause) ||
        !strstr(error.message, "--device cpu"))
        fail_msg("%s=%s gives \"%s\"", variable, value, error.message);
}

static void unusable_gpus_are_explained(void **state) {
    (void)state;
    expect_failure("FAKE_CUDA_DEVICES", "0", "CUDA_VISIBLE_DEVICES");
    expect_failure("FAKE_CUDA_CAPABILITY", "70", "too old");
    expect_failure("FAKE_CUDA_MEMORY", "1000000", "lower --memory");
}

static void every_driver_call_may_fail(void **state) {
    (void)state;
    const char *const calls[] = {
        "cuInit",           "cuDeviceGetCount",       "cuDeviceGet",
        "cuDeviceGetName",  "cuDeviceGetAttribute:1", "cuCtxCreate",
        "cuModuleLoadData", "cuModuleGetFunction",    "cuMemAlloc",
        "cuMemHostAlloc",   "cuMemHostRegister",      "cuStreamCreate",
        "cuEventCreate:2",  "cuMemsetD8Async",        "cuMemcpyHtoDAsync",
        "cuLaunchKernel:1", "cuMemcpyDtoHAsync",      "cuMemcpyDtoHAsync:1",
        "cuEventRecord:3",  "cuStreamSynchronize",    "cuEventElapsedTime"};
    for (size_t i = 0; i < LENGTH(calls); i++)
        expect_failure("FAKE_CUDA_FAIL", calls[i], "unspecified launch failure");
}

static void devices_are_chosen_by_number(void **state) {
    (void)state;
    Fp8Gpu *gpu = NULL;
    Fp8Error error = {0};
    assert_true(fp8_gpu_open(&gpu, 1, &error));
    assert_string_equal(fp8_gpu_name(gpu), "Fake GPU 1");
    fp8_gpu_close(gpu);
    assert_false(fp8_gpu_open(&gpu, 2, &error));
    assert_non_null(strstr(error.message, "no GPU cuda:2"));
}

static void unknown_variants_are_misuse(void **state) {
    (void)state;
    Fp8OpResult results[OPS];
    Fp8Error error;
    assert_false(run_with("FP8CONV_CUDA_FP8", "soft", results, &error));
    assert_int_equal(error.kind, FP8_ERROR_USAGE);
    error = (Fp8Error){0};
    assert_false(fp8_cpu_named(&(Fp8Cpu){0}, "mmx", &error));
    assert_int_equal(error.kind, FP8_ERROR_USAGE);
}

static void like_operations_share_launches(void **state) {
    (void)state;
    Fp8OpResult results[OPS];
    Fp8Error error;
    char path[] = "launches-XXXXXX";
    char log[256] = "";
    const int file = mkstemp(path);
    const bool ok =
        run_with("FAKE_CUDA_LOG", path, results, &error) && read(file, log, sizeof log - 1) >= 0;
    close(file);
    unlink(path);
    assert_true(ok);
    assert_string_equal(log,
                        "0 fp8_BLOCKS_16_8_0 16\n0 fp8_BLOCKS_16_8_0 16\n0 fp8_BLOCKS_16_8_0 8\n");
}

static void declined_operations_run_again_and_count_once(void **state) {
    (void)state;
    Fp8OpResult results[OPS] = {0};
    Fp8Error error;
    Room room = backend_room(&scalar);
    const Fp8Op op = build_sample(&room, &per_row);
    const Fp8OpResult expected = run_op(&scalar, &op, room);
    assert_true(run_with("FAKE_CUDA_DECLINE", "1", results, &error));
    assert_true(stats_agree(&results[OPS - 1].stats, &expected.stats));
}

static void peak_memory_outlasts_the_slots(void **state) {
    (void)state;
    Backend gpu;
    Fp8Error error = {0};
    assert_true(backend_open(&gpu, "cuda", BUFFER_BYTES, &error));
    fp8_gpu_detach(gpu.slot);
    assert_true(fp8_gpu_attach(&gpu.slot, gpu.gpu, gpu.buffer, 4096, &error));
    assert_in_range(fp8_gpu_peak_bytes(gpu.gpu), BUFFER_BYTES, BUFFER_BYTES + (1 << 19));
    backend_close(&gpu);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(unusable_gpus_are_explained),
        cmocka_unit_test(every_driver_call_may_fail),
        cmocka_unit_test(devices_are_chosen_by_number),
        cmocka_unit_test(unknown_variants_are_misuse),
        cmocka_unit_test(like_operations_share_launches),
        cmocka_unit_test(declined_operations_run_again_and_count_once),
        cmocka_unit_test(peak_memory_outlasts_the_slots),
    };
    return run_cases(argc, argv, cases, LENGTH(cases));
}
