// The public interface, through the shared library. Runs from the top of the checkout.
#include <fenv.h>
#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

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
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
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

RUN_TESTS(cmocka_unit_test(a_job_reports_progress_and_results),
          cmocka_unit_test(the_callers_float_modes_change_nothing_and_are_kept),
          cmocka_unit_test(a_cancelled_job_fails),
          cmocka_unit_test(misuse_has_a_message_and_a_report))
