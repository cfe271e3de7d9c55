// The public interface, through the shared library. Runs from the top of the checkout.
#include <string.h>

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
          cmocka_unit_test(a_cancelled_job_fails),
          cmocka_unit_test(misuse_has_a_message_and_a_report))
