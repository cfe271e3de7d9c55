#include "base/checked.h"
#include "core/stats.h"
#include "core/weight.h"
#include "unit.h"

TEST(blocks_start_afresh_in_each_matrix_of_a_stack) {
    Fp8Weight weight = {.shape = &(Fp8Shape){3, {2, 5, 7}}};
    fp8_weight_set_block(&weight, (Fp8Block){2, 4});
    static const uint64_t scale_rows[] = {0, 0, 1, 1, 2, 3, 3, 4, 4, 5};
    for (size_t row = 0; row < FP8_COUNT(scale_rows); row++)
        assert_int_equal(fp8_weight_scale_row(&weight, row), scale_rows[row]);
    const Fp8Shape shape = fp8_weight_scale_shape(&weight);
    assert_string_equal(fp8_shape_label(&shape).text, "[2, 3, 2]");

    fp8_weight_set_block(&weight, FP8_PER_TENSOR);
    assert_int_equal(fp8_weight_scale_rows(&weight), 1);
}

TEST(a_count_may_fill_64_bits_and_no_more) {
    uint64_t count;
    const char *cursor = "18446744073709551615x";
    assert_true(fp8_parse_count(&count, &cursor) && count == UINT64_MAX);
    assert_string_equal(cursor, "x");
    assert_false(fp8_parse_count(&count, &cursor));
    assert_false(fp8_parse_count(&count, &(const char *){"18446744073709551616"}));
    assert_false(fp8_parse_count(&count, &(const char *){"100000000000000000000"}));
}

TEST(the_relative_error_is_never_nan) {
    assert_true(fp8_relative_error(&(Fp8Stats){.error_squares = 1, .signal_squares = 16}) == 0.25);
    assert_true(fp8_relative_error(&(Fp8Stats){0}) == 0);
    assert_true(isinf(fp8_relative_error(&(Fp8Stats){.error_squares = 1})));
    assert_true(isinf(fp8_relative_error(&(Fp8Stats){.error_squares = NAN, .signal_squares = 1})));
}

RUN_TESTS(cmocka_unit_test(blocks_start_afresh_in_each_matrix_of_a_stack),
          cmocka_unit_test(a_count_may_fill_64_bits_and_no_more),
          cmocka_unit_test(the_relative_error_is_never_nan))
