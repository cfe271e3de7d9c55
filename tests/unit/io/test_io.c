#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "io/digest.h"
#include "io/files.h"
#include "io/spool.h"
#include "unit.h"

TEST(ranges_agree_with_a_bitmap) {
    enum { SIZE = 200 };
    uint64_t seed = 2;
    Fp8Error error;
    Fp8Ranges ranges = {0};
    bool held[SIZE + 1] = {0};
    for (int round = 0; round < 5000; round++) {
        Fp8Range range = {.begin = draw(&seed, SIZE)};
        range.end = fp8_min(range.begin + 1 + draw(&seed, 6), SIZE);
        const bool removing = held[range.begin];
        if (removing)
            range.end = fp8_min(range.end, fp8_ranges_from(&ranges, range.begin).end);
        assert_true(removing ? fp8_ranges_remove(&ranges, range, &error)
                             : fp8_ranges_add(&ranges, range, &error));
        memset(held + range.begin, !removing, range.end - range.begin);
        for (uint64_t at = 0; at < SIZE; at++) {
            const Fp8Range member = fp8_ranges_from(&ranges, at);
            assert_int_equal(member.begin <= at, held[at]);
            assert_true(!held[at] || !held[member.end]);
        }
    }
    free(ranges.items);
}

TEST(a_spool_refuses_bytes_that_it_gave_up) {
    Fp8Error error;
    Fp8Spool spool = {0};
    char bytes[4] = {0};
    assert_true(fp8_spool_put(&spool, "abcdef", 6, 1000, &error));
    assert_true(fp8_spool_take(&spool, bytes, 3, 1001, true, &error));
    assert_true(fp8_spool_take(&spool, bytes, 3, 1001, false, &error));
    assert_string_equal(bytes, "bcd");
    assert_false(fp8_spool_take(&spool, bytes, 2, 1000, false, &error));
    assert_false(fp8_spool_take(&spool, bytes, 3, 1004, false, &error));
    fp8_spool_close(&spool);
}

TEST(a_digest_is_the_same_however_the_file_is_cut) {
    enum { SIZE = 40000 };
    static uint8_t bytes[SIZE];
    uint64_t seed = 3;
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)draw(&seed, 256);
    Fp8Digest expected = {0};
    for (uint64_t word = 0; word < SIZE / 4; word++) {
        expected.sum += fp8_load_le(bytes + 4 * word, 4);
        expected.weighted_sum += fp8_load_le(bytes + 4 * word, 4) * word;
    }
    for (uint64_t longest = 1; longest < 2 * SIZE; longest *= 3) {
        Fp8Digest digest = {0};
        for (size_t end = SIZE, size; end; end -= size) {
            size = fp8_min(end, 1 + draw(&seed, longest));
            fp8_digest_add(&digest, bytes + end - size, size, end - size);
        }
        assert_memory_equal(&digest, &expected, sizeof digest);
    }
}

TEST(paths_that_leave_a_folder_are_recognised) {
    static const char *const leaving[] = {"",          "/a",   "..",  "../a",
                                          "a/../../b", "a/..", "C:a", "..\\a"};
    for (size_t i = 0; i < FP8_COUNT(leaving); i++)
        assert_false(fp8_path_stays_inside(leaving[i]));
    assert_true(fp8_path_stays_inside("a..b/..c"));
    assert_true(fp8_path_is_within("/a/b", "/a"));
    assert_false(fp8_path_is_within("/ab", "/a"));
}

RUN_TESTS(cmocka_unit_test(ranges_agree_with_a_bitmap),
          cmocka_unit_test(a_spool_refuses_bytes_that_it_gave_up),
          cmocka_unit_test(a_digest_is_the_same_however_the_file_is_cut),
          cmocka_unit_test(paths_that_leave_a_folder_are_recognised))
