// What the test programs share. Each takes the name of a back end and reports in TAP. For a short
// run, a glob of cases may follow, and then a number that divides their counts of random samples.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/kernels/backend.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { BUFFER_BYTES = 8 << 20 };

// The back end under test, and the scalar one.
extern Backend tested, scalar;
extern uint64_t sample_divisor;

bool is_named(int argc, char **argv, const char *backend);

// Skips every case, with the reason, if this machine lacks the back end.
int run_cases(int argc, char **argv, const struct CMUnitTest *cases, size_t count);

void run_list(Backend *backend, Fp8OpResult *results, const Fp8Op *ops, size_t count, Room room);
Fp8OpResult run_op(Backend *backend, const Fp8Op *op, Room room);

// Counts must be equal, and sums within a millionth.
bool stats_agree(const Fp8Stats *found, const Fp8Stats *expected);
