// What the operation computes, against the oracle. test_equal.c carries this to every back end.
#include <float.h>
#include <stdio.h>

#include "backend/scaling.h"
#include "tests/kernels/expect.h"
#include "tests/kernels/oracle.h"

static void codes_and_statistics(void **state) {
    (void)state;
    Draw *const draws[] = {draw_cast, draw_quantize, draw_given_scales, draw_dequantize,
                           draw_requantize};
    for (size_t i = 0; i < LENGTH(draws); i++)
        check_samples(draws[i], codes_and_statistics_are_right);
}

typedef struct {
    float amax;
    double error_squares;
} Block;

static Block block_at(const Fp8Op *op, uint32_t top, uint32_t left) {
    Block block = {0};
    for (uint32_t row = top; row < op->rows && row - top < op->out.scales.block_rows; row++)
        for (uint32_t col = left; col < op->cols && col - left < op->out.scales.block_cols; col++) {
            const float value = nearest_f32(oracle_value(&op->in, row, col));
            if (!isfinite(value))
                continue;
            block.amax = fmaxf(block.amax, fabsf(value));
            block.error_squares += pow(value - oracle_value(&op->out, row, col), 2);
        }
    return block;
}

static double expected_scale(const Fp8Op *op, float amax) {
    const Fp8Scales *scales = &op->out.scales;
    const Fp8Format type = scales->codec.format;
    const Fp8Format element = op->out.codec.format;
    const float max = (float)oracle_plain_maximum(element);
    const double floor = oracle_decode(type, type != FP8_E8M0);
    const float quotient = amax / max * scales->global_divisor / scales->global_multiplier;
    if (amax == 0)
        return type == FP8_E8M0 ? floor : 1;
    if (op->choice.rule == FP8_SCALE_MICROSCALE)
        return fmax(ldexp(1, ilogb(amax / 1.75) + 1 - ilogbf(max)), floor);
    if (op->choice.rule == FP8_SCALE_POW2)
        return quotient ? exp2(ceil(log2((double)fmaxf(quotient, FLT_MIN)))) : floor;
    return fmax(oracle_decode(type, oracle_encode(type, quotient)), floor);
}

static bool scales_are_right(const Run *run) {
    const Fp8Op *op = &run->op;
    const Fp8Scales *scales = &op->out.scales;
    const Fp8View stored = scales_view(scales);
    const float max = fp8_float(op->out.codec.max_bits);
    for (uint32_t row = 0; row < scale_rows(op, scales); row++)
        for (uint32_t col = 0; col < scales->pitch; col++) {
            const uint32_t top = row * scales->block_rows;
            const uint32_t left = col * scales->block_cols;
            const float factor = oracle_scale(scales, top, left);
            const double found = oracle_decode(stored.codec.format, read_code(&stored, row, col));
            const double expected = expected_scale(op, block_at(op, top, left).amax);
            const bool at_ceiling = found < expected && isinf(2 * factor * max);
            if ((found != expected && !at_ceiling) || !(factor > 0) || isinf(factor * max)) {
                printf("# scale %u, %u is %a, not %a\n", row, col, found, expected);
                return false;
            }
        }
    return true;
}

static void scales_follow_their_rule_and_stay_usable(void **state) {
    (void)state;
    check_samples(draw_quantize, scales_are_right);
    check_samples(draw_requantize, scales_are_right);
}

static void tensor_wide_scales_are_finite_and_positive(void **state) {
    (void)state;
    assert_true(fp8_scaling_global(0, true) == 1 && fp8_scaling_global(0, false) == 1);
    assert_true(fp8_scaling_global(fp8_bits(3), true) == 896);
    assert_true(fp8_scaling_global(fp8_bits(5376), false) == 2);
    assert_true(fp8_scaling_global(1, true) == 0x1p100F);
    assert_true(fp8_scaling_global(1, false) == 0x1p-100F);
    assert_true(fp8_scaling_global(fp8_bits(FLT_MAX), true) >= FLT_MIN);
}

static void search_makes_no_block_worse(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 4 * (uint64_t)SAMPLES; seed++) {
        Sample sample = draw_search(seed);
        const Fp8Op searched = run_in(&tested, &sample).op;
        sample.search = false;
        const Fp8Op plain = run_in(&scalar, &sample).op;
        for (uint64_t top = 0; top < plain.rows; top += plain.out.scales.block_rows)
            for (uint64_t left = 0; left < plain.cols; left += plain.out.scales.block_cols)
                if (!(block_at(&searched, top, left).error_squares <=
                      block_at(&plain, top, left).error_squares)) {
                    print_sample(&sample);
                    fail_msg("a block got worse");
                }
    }
}

static double relative_error(const Sample *sample) {
    const Fp8Stats stats = run_in(&tested, sample).result.stats;
    return sqrt(stats.error_squares / stats.signal_squares);
}

static double search_gain(Fp8Format format, Grid scales) {
    Sample sample = {.kind = FP8_OP_QUANTIZE,
                     .in = FP8_BF16,
                     .out = format,
                     .out_scales = scales,
                     .rows = 128,
                     .cols = 4096};
    const double plain = relative_error(&sample);
    sample.search = true;
    return 1 - relative_error(&sample) / plain;
}

static void search_lowers_the_error_of_weights(void **state) {
    (void)state;
    assert_true(search_gain(FP8_E4M3, (Grid){FP8_BF16, 1, WHOLE, NO_OUTER, 0, 0}) > 0.033);
    assert_true(search_gain(FP8_E4M3, (Grid){FP8_BF16, 1, 128, NO_OUTER, 0, 0}) > 0.15);
    assert_true(search_gain(FP8_E2M1, (Grid){FP8_E4M3, 1, 16, OUTER_DIVIDES, 0, 0}) > 0.10);
    assert_true(search_gain(FP8_INT4, (Grid){FP8_BF16, 1, 128, NO_OUTER, 0, 0}) > 0.05);
}

static void search_by_regions_finds_the_same_scale(void **state) {
    (void)state;
    Sample sample = {.kind = FP8_OP_QUANTIZE,
                     .in = FP8_BF16,
                     .out = FP8_E2M1,
                     .out_scales = {.format = FP8_F32, .rows = WHOLE, .cols = WHOLE},
                     .rows = 6,
                     .cols = 1100};
    const Fp8View plain = scales_view(&(Run[]) { run_in(&scalar, &sample) } -> op.out.scales);
    sample.search = true;
    Fp8Op op = run_in(&tested, &sample).op;
    const Fp8View stored = scales_view(&op.out.scales);
    const uint32_t plain_code = (uint32_t)read_code(&plain, 0, 0);
    const uint64_t best_code = read_code(&stored, 0, 0);
    assert_int_not_equal(best_code, plain_code);

    Fp8OpResult sums = {0};
    write_code(&stored, 0, 0, plain_code);
    op.kind = FP8_OP_SEARCH;
    op.rows = 2;
    for (int region = 0; region < 3; region++, op.in.data += 2 * op.in.pitch_bytes)
        tested.cpu.run(&sums, &op);
    assert_int_equal(fp8_scaling_best_code(&op, plain_code, sums.candidate_errors), best_code);
}

// A value a quarter of the way from one code to the next goes up a quarter of the time.
static void check_unbiased(Fp8Format to, uint32_t code) {
    enum { COUNT = 1 << 16 };
    const Sample sample = {.in = to == FP8_F32 ? FP8_F64 : FP8_F32,
                           .out = to,
                           .stochastic = true,
                           .rows = 1,
                           .cols = COUNT,
                           .data = DATA_ZEROS,
                           .seed = code};
    const double value = 0.75 * oracle_decode(to, code) + 0.25 * oracle_decode(to, code + 1);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    Room room = backend_room(&tested);
    const Fp8Op op = build_sample(&room, &sample);
    for (uint32_t i = 0; i < COUNT; i++)
        write_code(&op.in, 0, i, to == FP8_F32 ? bits : fp8_bits((float)value));
    run_op(&tested, &op, room);
    uint64_t ups = 0;
    for (uint32_t i = 0; i < COUNT; i++) {
        assert_in_range(read_code(&op.out, 0, i), code, code + 1);
        ups += read_code(&op.out, 0, i) - code;
    }
    assert_in_range(ups, COUNT / 4 - 500, COUNT / 4 + 500); // 4.5 standard deviations
}

static void stochastic_rounding_is_unbiased(void **state) {
    (void)state;
    for (Fp8Format to = FP8_F32; to <= FP8_E2M1; to++) {
        check_unbiased(to, 0);
        check_unbiased(to, oracle_max_code(to) / 2);
        check_unbiased(to, oracle_max_code(to) - 1);
    }
    for (uint32_t code = 0; code < 15; code += 7)
        check_unbiased(FP8_INT4, code);
    check_unbiased(FP8_INT8, 126);
    check_unbiased(FP8_INT8, 128);
}

static void noise_depends_on_key_and_index_alone(void **state) {
    (void)state;
    Sample sample = {.in = FP8_F32, .out = FP8_E4M3, .stochastic = true, .rows = 4, .cols = 700};
    const Fp8Op whole = run_in(&scalar, &sample).op;
    Fp8Op part = run_in(&tested, &sample).op;
    const size_t skipped = 1234;
    part.rows = 1;
    part.cols = 4 * 700 - skipped;
    part.in.data += 4 * skipped;
    part.first_index += skipped;
    tested.cpu.run(&(Fp8OpResult){0}, &part);
    assert_memory_equal(part.out.data, whole.out.data + skipped, part.cols);
    part.noise_key++;
    tested.cpu.run(&(Fp8OpResult){0}, &part);
    assert_memory_not_equal(part.out.data, whole.out.data + skipped, part.cols);
}

static double through(Fp8Format format, double value) {
    return oracle_overflows(format, value) ? copysign(INFINITY, value)
                                           : oracle_decode(format, oracle_encode(format, value));
}

static double expected_swiglu(const Fp8Op *op, double gate, double up) {
    const Fp8Format step = op->swiglu.step.format;
    if (!op->swiglu.gated_by_sigmoid)
        return through(step, (float)(gate / (1 + exp(-gate)))) * up;
    gate = fmin(gate, 7);
    const double sigmoid = through(step, 1 / (1 + exp(-through(step, (float)gate * 1.702F))));
    return through(step, gate * sigmoid) * through(step, fmax(-7, fmin(up, 7)) + 1);
}

static void check_swiglu(Fp8Format format, Gate gate, int64_t most_ulps) {
    const Sample sample = {.in = format, .out = format, .gate = gate, .rows = 1, .cols = 20000};
    Room room = backend_room(&tested);
    const Fp8Op op = build_sample(&room, &sample);
    for (uint32_t i = 0; i < op.cols; i++) {
        write_code(&op.in, 0, i, oracle_encode(format, 40 * pow(i / 1e4 - 1, 3)));
        write_code(&op.second, 0, i, oracle_encode(format, 9 * sin(i)));
    }
    run_op(&tested, &op, room);
    for (uint32_t i = 0; i < op.cols; i++) {
        const double expected =
            expected_swiglu(&op, oracle_value(&op.in, 0, i), oracle_value(&op.second, 0, i));
        const int64_t ulps = (int64_t)read_code(&op.out, 0, i) - oracle_encode(format, expected);
        if (ulps > most_ulps || ulps < -most_ulps)
            fail_msg("%s, gate %d: %a for %a", format_name(format), gate,
                     oracle_value(&op.out, 0, i), expected);
    }
}

static void swiglu_is_close_to_float64(void **state) {
    (void)state;
    for (Gate gate = GATE_PLAIN; gate <= GATE_CLAMPED; gate++) {
        check_swiglu(FP8_F32, gate, 4);
        check_swiglu(FP8_F16, gate, 1);
        check_swiglu(FP8_BF16, gate, 1);
    }
}

static bool scan_is_right(const Run *run) {
    Fp8OpResult expected = {0};
    for (uint32_t i = 0; i < run->op.rows * run->op.cols; i++) {
        const float value =
            nearest_f32(oracle_value(&run->op.in, i / run->op.cols, i % run->op.cols));
        if (isfinite(value) && fabsf(value) > fp8_float(expected.amax_bits))
            expected.amax_bits = fp8_bits(fabsf(value));
        expected.stats.nonfinite += !isfinite(value);
        expected.flagged += value <= 0;
    }
    Fp8Op amax_only = run->op;
    Fp8OpResult quick = {0};
    amax_only.measure = false;
    tested.cpu.run(&quick, &amax_only);
    return run->result.amax_bits == expected.amax_bits && quick.amax_bits == expected.amax_bits &&
           run->result.flagged == expected.flagged &&
           stats_agree(&run->result.stats, &expected.stats);
}

static void scan(void **state) {
    (void)state;
    check_samples(draw_scan, scan_is_right);
}

static bool comparison_is_right(const Run *run) {
    const Fp8Op *op = &run->op;
    Fp8Stats expected = {0};
    for (uint32_t i = 0; i < op->rows * op->cols; i++) {
        const double a = oracle_value(&op->in, i / op->cols, i % op->cols);
        const double b = oracle_value(&op->second, i / op->cols, i % op->cols);
        add_element(&expected, a, b);
        if (isnan(a) ? !isnan(b) : isinf(a) && a != b)
            expected.error_squares = expected.max_error = INFINITY;
    }
    return stats_agree(&run->result.stats, &expected);
}

static void compare(void **state) {
    (void)state;
    check_samples(draw_compare, comparison_is_right);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(codes_and_statistics),
        cmocka_unit_test(scales_follow_their_rule_and_stay_usable),
        cmocka_unit_test(tensor_wide_scales_are_finite_and_positive),
        cmocka_unit_test(search_makes_no_block_worse),
        cmocka_unit_test(search_lowers_the_error_of_weights),
        cmocka_unit_test(search_by_regions_finds_the_same_scale),
        cmocka_unit_test(stochastic_rounding_is_unbiased),
        cmocka_unit_test(noise_depends_on_key_and_index_alone),
        cmocka_unit_test(swiglu_is_close_to_float64),
        cmocka_unit_test(scan),
        cmocka_unit_test(compare),
    };
    return run_cases(argc, argv, cases, LENGTH(cases));
}
