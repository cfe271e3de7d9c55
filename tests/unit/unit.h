// cmocka with what it needs included, and a main that speaks TAP.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

#define RUN_TESTS(...)                                         \
    int main(void) {                                           \
        const struct CMUnitTest tests[] = {__VA_ARGS__};       \
        cmocka_set_message_output(CM_OUTPUT_TAP);              \
        return cmocka_run_group_tests(tests, NULL, NULL) != 0; \
    }

// A fixed sequence, so that a failure repeats.
static inline uint64_t draw(uint64_t *seed, uint64_t limit) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 33) % limit;
}
