#include "tests/kernels/harness.h"

#include <stdio.h>
#include <stdlib.h>

Backend tested, scalar;
uint64_t sample_divisor = 1;

static const char *backend_name(int argc, char **argv) {
    return argc > 1 ? argv[1] : "scalar";
}

bool is_named(int argc, char **argv, const char *backend) {
    return strcmp(backend_name(argc, argv), backend) == 0;
}

int run_cases(int argc, char **argv, const struct CMUnitTest *cases, size_t count) {
    const char *name = backend_name(argc, argv);
    Fp8Error error = {0};
    int failures = 0;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (argc > 3)
        sample_divisor = strtoull(argv[3], NULL, 10);
    if (backend_open(&tested, name, BUFFER_BYTES, &error) &&
        backend_open(&scalar, "scalar", BUFFER_BYTES, &error)) {
        cmocka_set_message_output(CM_OUTPUT_TAP);
        failures = _cmocka_run_group_tests(name, cases, count, NULL, NULL);
    } else {
        // A GPU that opens must work. cmocka would write a skip as "not ok", which is a failure.
        failures = tested.gpu != NULL;
        printf("1..%zu\n", count);
        for (size_t i = 0; i < count; i++)
            printf("%s %zu - %s # SKIP %s\n", failures ? "not ok" : "ok", i + 1, cases[i].name,
                   error.message);
    }
    backend_close(&tested);
    backend_close(&scalar);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

void run_list(Backend *backend, Fp8OpResult *results, const Fp8Op *ops, size_t count, Room room) {
    Fp8Error error = {0};
    if (!backend_run(backend, results, ops, count, room, &error))
        fail_msg("%s", error.message);
}

Fp8OpResult run_op(Backend *backend, const Fp8Op *op, Room room) {
    Fp8OpResult result;
    run_list(backend, &result, op, 1, room);
    return result;
}

static bool close_to(double found, double expected) {
    return found == expected || (isfinite(expected) && fabs(found - expected) <= 1e-6 * expected);
}

static void print_stats(const char *label, const Fp8Stats *stats) {
    printf("# %s: error %.9g, signal %.9g, max %.9g, saturated %llu, underflowed %llu, "
           "nonfinite %llu\n",
           label, stats->error_squares, stats->signal_squares, stats->max_error,
           (unsigned long long)stats->saturated, (unsigned long long)stats->underflowed,
           (unsigned long long)stats->nonfinite);
}

bool stats_agree(const Fp8Stats *found, const Fp8Stats *expected) {
    if (close_to(found->error_squares, expected->error_squares) &&
        close_to(found->signal_squares, expected->signal_squares) &&
        close_to(found->max_error, expected->max_error) &&
        close_to(found->output_error_squares, expected->output_error_squares) &&
        close_to(found->output_signal_squares, expected->output_signal_squares) &&
        found->saturated == expected->saturated && found->underflowed == expected->underflowed &&
        found->nonfinite == expected->nonfinite)
        return true;
    print_stats("found", found);
    print_stats("expected", expected);
    return false;
}
