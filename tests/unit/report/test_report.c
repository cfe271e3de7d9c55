#include "base/checked.h"
#include "report/breakdown.h"
#include "unit.h"

// With a signal of 1, so that `error` is the relative error too.
static void add_row(Fp8Report *report, const char *name, double error, bool measured) {
    Fp8Row *row = FP8_NEW(report->arena, Fp8Row, 1);
    *row = (Fp8Row){.name = name,
                    .measured = measured,
                    .stats = {.error_squares = error * error, .signal_squares = 1}};
    assert_true(FP8_APPEND(report->arena, report->rows, row));
}

static Fp8Report sample(Fp8Arena *arena) {
    Fp8Report report = {.arena = arena};
    add_row(&report, "layers.2.experts.40.w1.weight", 0.25, true);
    add_row(&report, "layers.3.experts.7.w1.weight", 0.125, true);
    add_row(&report, "layers.90.norm.weight", 1, false);
    add_row(&report, "fc1.8.weight", 0.5, true);
    add_row(&report, "head.weight", 0, true);
    return report;
}

TEST(only_measured_rows_are_ranked_and_held_to_the_budget) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    Fp8Report report = sample(&arena);
    const Fp8Row *worst[5];
    assert_int_equal(fp8_report_worst(worst, 5, &report, fp8_row_error), 3);
    assert_int_equal(fp8_report_worst(worst, 2, &report, fp8_row_error), 2);
    assert_true(worst[0] == report.rows.items[3] && worst[1] == report.rows.items[0]);
    bool over;
    assert_true(fp8_report_check_budget(&report, 0, 0.5, &over) && !over);
    assert_true(fp8_report_check_budget(&report, 1, 0.2, &over) && over);
    assert_int_equal(report.errors.count, 1);
    assert_string_equal(report.errors.items[0].tensor, "fc1.8.weight");
    fp8_arena_free(&arena);
}

TEST(only_whole_parts_of_a_name_are_numbers) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    const Fp8Report report = sample(&arena);
    Fp8Groups layers = {0};
    assert_true(fp8_breakdown_by_layer(&layers, &arena, &report, 3));
    assert_int_equal(layers.count, 3);
    static const uint64_t expected[][3] = {{2, 4, 2}, {5, 7, 0}, {8, 8, 1}};
    for (size_t i = 0; i < FP8_COUNT(expected); i++) {
        const Fp8Group *group = layers.items[i];
        const uint64_t found[] = {group->first_layer, group->last_layer, group->tensors};
        assert_memory_equal(found, expected[i], sizeof found);
    }
    Fp8Groups kinds = {0};
    assert_true(fp8_breakdown_by_kind(&kinds, &arena, &report));
    assert_int_equal(kinds.count, 3);
    assert_string_equal(kinds.items[0]->label, "fc1.*");
    assert_string_equal(kinds.items[1]->label, "layers.*.experts.*.w1");
    assert_true(kinds.items[1]->tensors == 2 && kinds.items[1]->worst == 0.25);
    fp8_arena_free(&arena);
}

RUN_TESTS(cmocka_unit_test(only_measured_rows_are_ranked_and_held_to_the_budget),
          cmocka_unit_test(only_whole_parts_of_a_name_are_numbers))
