// The choice of device, for processors played by kernels of a known speed.
#include <stdatomic.h>
#include <time.h>

#include "run/cost.h"
#include "run/pace.h"
#include "unit.h"

enum { THREADS = 8, SLOW_NANOSECONDS = 10 };

static atomic_size_t calls;

static void instant_kernel(Fp8Result *result, const Fp8Op *op) {
    (void)result;
    (void)op;
    calls++;
}

static int64_t thread_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void slow_kernel(Fp8Result *result, const Fp8Op *op) {
    (void)result;
    const int64_t end = thread_nanoseconds() + (int64_t)SLOW_NANOSECONDS * op->rows * op->cols;
    while (thread_nanoseconds() < end)
        continue;
}

static const Fp8Cpu instant = {"instant", instant_kernel}, slow = {"slow", slow_kernel};

static bool repays(const Fp8Cpu *cpu, double seconds_each) {
    return fp8_cost_repays_gpu(&(Fp8Cores){.cpu = cpu, .threads = THREADS}, seconds_each * THREADS);
}

TEST(a_short_job_never_starts_a_gpu) {
    assert_false(repays(&slow, 0.4));
}

TEST(a_long_job_always_does) {
    assert_true(repays(&instant, 3));
}

TEST(in_between_the_processor_decides) {
    assert_true(repays(&slow, 1));
    assert_false(repays(&instant, 1));
}

TEST(waiting_for_a_core_is_not_counted) {
    assert_in_range((uint64_t)(fp8_pace_seconds_per_element(&slow, 8 * THREADS) * 1e9 + 0.5),
                    SLOW_NANOSECONDS, 2 * SLOW_NANOSECONDS);
}

TEST(a_batch_has_one_trial) {
    Fp8Cores cores = {.cpu = &instant, .threads = THREADS};
    (void)fp8_cost_repays_gpu(&cores, 1.0 * THREADS);
    calls = 0;
    (void)fp8_cost_repays_gpu(&cores, 1.1 * THREADS);
    assert_int_equal(calls, 0);
}

RUN_TESTS(cmocka_unit_test(a_short_job_never_starts_a_gpu),
          cmocka_unit_test(a_long_job_always_does),
          cmocka_unit_test(in_between_the_processor_decides),
          cmocka_unit_test(waiting_for_a_core_is_not_counted),
          cmocka_unit_test(a_batch_has_one_trial))
