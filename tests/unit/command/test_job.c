// The public interface, through the shared library. Runs from the top of the checkout.
#include <fenv.h>
#include <string.h>

#include "flush.h"
#include "fp8conv/fp8conv.h"
#include "unit.h"

static const char *const measuring[] = {"quantize", "data/tiny-llama", "--dry-run", "--max-error",
                                        "0.5"};

static Fp8Job *measuring_job(void) {
    return fp8_job_create(sizeof measuring / sizeof *measuring, measuring);
}

static void remember(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    assert_true(done_bytes <= total_bytes);
    *(uint64_t *)context = done_bytes;
}

TEST(a_job_reports_progress_and_results) {
    uint64_t done_bytes = 0;
    Fp8Job *job = measuring_job();
    fp8_job_set_progress(job, remember, &done_bytes);
    assert_int_equal(fp8_job_run(job), FP8_OK);
    assert_int_equal(done_bytes, 2 * (4 * 128 * 128 + 3 * 128 * 256) * 2); // two layers of bf16
    assert_non_null(strstr(fp8_job_result(job), "lm_head.weight"));
    assert_non_null(strstr(fp8_job_report(job), "\"status\": \"ok\""));
    assert_string_equal(fp8_job_messages(job), "");
    fp8_job_free(job);
}

static Fp8Job *finished_trial(void) {
    Fp8Job *job =
        fp8_job_create(6, (const char *const[]){"quantize", "data/tiny-llama", "--dry-run",
                                                "--measure", "--threads", "1"});
    assert_int_equal(fp8_job_run(job), FP8_OK);
    return job;
}

// The text of the report's rows, which have no timings.
static void assert_same_rows(Fp8Job *a, Fp8Job *b) {
    const char *rows = strstr(fp8_job_report(a), "\"rel_l2\"");
    const char *other_rows = strstr(fp8_job_report(b), "\"rel_l2\"");
    assert_memory_equal(rows, other_rows, strcspn(rows, "}"));
    assert_string_equal(fp8_job_result(a), fp8_job_result(b));
}

TEST(the_callers_float_modes_change_nothing_and_are_kept) {
    Fp8Job *usual = finished_trial();
    (void)fp8_job_report(usual);
    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    flush_subnormals();
    const int traps = fegetexcept();
    Fp8Job *hosted = finished_trial();
    assert_same_rows(usual, hosted);
    assert_int_equal(fegetround(), FE_UPWARD);
    assert_int_equal(fegetexcept(), traps);
    fesetenv(FE_DFL_ENV);
    fp8_job_free(usual);
    fp8_job_free(hosted);
}

TEST(a_cancelled_job_fails) {
    Fp8Job *job = measuring_job();
    fp8_job_cancel(job, 0);
    assert_int_equal(fp8_job_run(job), FP8_FAILED);
    assert_non_null(strstr(fp8_job_messages(job), "interrupted"));
    fp8_job_free(job);
}

TEST(misuse_has_a_message_and_a_report) {
    Fp8Job *job = fp8_job_create(1, (const char *const[]){"quantise"});
    assert_int_equal(fp8_job_run(job), FP8_MISUSE);
    assert_non_null(strstr(fp8_job_messages(job), "did you mean quantize?"));
    assert_non_null(strstr(fp8_job_report(job), "\"status\": \"failed\""));
    fp8_job_free(job);
    fp8_job_free(NULL);
}

static Fp8Status run_on_arrays(const char *command, const char *format, Fp8Array arrays[4]) {
    Fp8Job *job = fp8_job_create(3, (const char *const[]){command, "--format", format});
    const Fp8Status status = fp8_job_run_arrays(job, arrays, arrays + 1, arrays + 2, arrays + 3);
    assert_true((status == FP8_OK) == !*fp8_job_messages(job));
    fp8_job_free(job);
    return status;
}

TEST(arrays_are_described_filled_and_restored) {
    float values[] = {0.5F, -6, 3, 1, 2, -12};
    Fp8Array arrays[4] = {{values, "f32", 2, {2, 3}}};
    assert_int_equal(run_on_arrays("quantize", "e2m1", arrays), FP8_OK);
    assert_string_equal(arrays[1].dtype, "u8");
    assert_memory_equal(arrays[1].shape, ((uint64_t[]){2, 2}), 2 * sizeof(uint64_t));
    assert_string_equal(arrays[2].dtype, "f32");
    assert_null(arrays[3].dtype);
    assert_int_equal(run_on_arrays("quantize", "e2m1", arrays), FP8_MISUSE); // not allocated yet

    uint8_t codes[4];
    float scales[2];
    arrays[1].data = codes;
    arrays[2].data = scales;
    assert_int_equal(run_on_arrays("quantize", "e4m3", arrays), FP8_MISUSE); // too small for that
    assert_int_equal(run_on_arrays("quantize", "e2m1", arrays), FP8_OK);
    assert_memory_equal(codes, ((uint8_t[]){0xF1, 0x05, 0x21, 0x0F}), sizeof codes);
    assert_memory_equal(scales, ((float[]){1, 2}), sizeof scales);

    float restored[6];
    arrays[0].data = restored;
    assert_int_equal(run_on_arrays("dequantize", "e2m1", arrays), FP8_OK);
    assert_memory_equal(restored, values, sizeof values);
    assert_int_equal(run_on_arrays("swiglu", "e2m1", arrays), FP8_MISUSE);
}

TEST(arrays_ignore_the_callers_rounding_mode) {
    float value = 1;
    uint8_t code;
    float scales[2];
    const int modes[] = {FE_UPWARD, FE_DOWNWARD};
    for (int i = 0; i < 2; i++) {
        Fp8Array arrays[4] = {
            {&value, "f32", 0, {0}}, {&code, "e4m3", 0, {0}}, {&scales[i], "f32", 0, {0}}};
        fesetround(modes[i]);
        const Fp8Status status = run_on_arrays("quantize", "e4m3", arrays);
        const int mode = fegetround();
        fesetround(FE_TONEAREST);
        assert_int_equal(status, FP8_OK);
        assert_int_equal(mode, modes[i]);
    }
    assert_memory_equal(scales, ((float[]){0x1.24924ap-9F, 0x1.24924ap-9F}),
                        sizeof scales); // 1 / 448
}

RUN_TESTS(cmocka_unit_test(arrays_are_described_filled_and_restored),
          cmocka_unit_test(arrays_ignore_the_callers_rounding_mode),
          cmocka_unit_test(a_job_reports_progress_and_results),
          cmocka_unit_test(the_callers_float_modes_change_nothing_and_are_kept),
          cmocka_unit_test(a_cancelled_job_fails),
          cmocka_unit_test(misuse_has_a_message_and_a_report))
