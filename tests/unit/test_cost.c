// The choice of device, for processors played by kernels of a known speed.
#include <time.h>

#include "run/cost.h"
#include "unit.h"

enum { THREADS = 2 };

static void instant_kernel(Fp8Result *result, const Fp8Op *op) {
    (void)result;
    (void)op;
}

static void slow_kernel(Fp8Result *result, const Fp8Op *op) {
    (void)result;
    (void)op;
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static const Fp8Cpu instant = {"instant", instant_kernel}, slow = {"slow", slow_kernel};

TEST(a_short_job_never_starts_a_gpu) {
    assert_false(fp8_cost_repays_gpu(0.4 * THREADS, THREADS, &slow));
}

TEST(a_long_job_always_does) {
    assert_true(fp8_cost_repays_gpu(3.0 * THREADS, THREADS, &instant));
}

TEST(in_between_the_processor_decides) {
    assert_true(fp8_cost_repays_gpu(1.0 * THREADS, THREADS, &slow));
    // On a busy machine, a trial may not get to run.
    bool repays = true;
    for (int attempt = 0; repays && attempt < 100; attempt++)
        repays = fp8_cost_repays_gpu(1.0 * THREADS, THREADS, &instant);
    assert_false(repays);
}

RUN_TESTS(cmocka_unit_test(a_short_job_never_starts_a_gpu),
          cmocka_unit_test(a_long_job_always_does),
          cmocka_unit_test(in_between_the_processor_decides))
