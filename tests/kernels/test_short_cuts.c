// The CPU's short cuts, against the oracle or the plain way. Comparing back ends would not do,
// since `scalar` takes most of them too.
#include "backend/scaling.h"
#include "tests/kernels/expect.h"
#include "tests/kernels/oracle.h"

// Each lies just outside what one of the CPU's short cuts may take.
static Sample near_a_short_cut(uint64_t seed) {
    const Grid row = {.format = FP8_F32, .rows = 1, .cols = WHOLE};
    const Grid tensor = {.format = FP8_F32, .rows = WHOLE, .cols = WHOLE};
    const Grid shifted = {.format = FP8_F32, .rows = 1, .cols = 8, .col_offset = 4};
    const Grid shifted_pairs = {.format = FP8_F32, .rows = 1, .cols = 32, .col_offset = 2};
    const Sample samples[] = {
        {.in = FP8_E4M3, .in_scales = shifted, .out = FP8_F32},
        {.in = FP8_BF16, .out = FP8_E4M3, .out_scales = shifted_pairs},
        {.in = FP8_E4M3, .in_scales = tensor, .out = FP8_BF16, .data = DATA_HOLES},
        {.kind = FP8_OP_QUANTIZE, .in = FP8_BF16, .out = FP8_E4M3, .out_scales = row, .skip = 8},
    };
    Sample sample = samples[seed % LENGTH(samples)];
    sample.rows = 5;
    sample.cols = 128;
    sample.seed = seed;
    return sample;
}

static void short_cuts_keep_to_their_limits(void **state) {
    (void)state;
    check_samples(near_a_short_cut, codes_and_statistics_are_right);
}

// Each has every code under scales that make ties, or that lie at either end of a binade.
static void check_every_code(Fp8Format format, Grid grid, uint64_t seed) {
    const uint32_t mantissas[] = {0, 1, 0x7FFFFF, 0x7FFFC1, 0x8000, 0x18000, 0x7FFF, 0x7F8000};
    const Sample sample = {.in = format,
                           .in_scales = grid,
                           .out = FP8_BF16,
                           .rows = 24,
                           .cols = 1312,
                           .high_first = seed % 2,
                           .seed = seed};
    Room room = backend_room(&tested);
    Run run = {.op = build_sample(&room, &sample)};
    const Fp8View *in = &run.op.in;
    const Fp8View scales = scales_view(&in->scales);
    for (uint32_t row = 0; row < sample.rows; row++) {
        for (uint32_t col = 0; col < sample.cols; col++) {
            const uint32_t code = (col + row) % (1U << in->codec.width);
            // NaN and Inf would send every tile the general way.
            const bool is_kept = isfinite(oracle_decode(format, code)) || row == sample.rows - 1;
            write_code(in, row, col, is_kept ? code : 0);
        }
        for (uint32_t col = 0; grid.format == FP8_F32 && col < in->scales.pitch; col++)
            write_code(&scales, row, col,
                       fp8_bits(0x1p-9F) | mantissas[(row + col) % LENGTH(mantissas)]);
    }
    run.result = run_op(&tested, &run.op, room);
    check_run(&sample, &run, codes_and_statistics_are_right);
}

static void every_code_dequantizes_to_bf16(void **state) {
    (void)state;
    const Fp8Format formats[] = {FP8_E4M3, FP8_E5M2, FP8_E4M3FNUZ, FP8_E5M2FNUZ,
                                 FP8_E2M1, FP8_INT8, FP8_INT4};
    const Grid grids[] = {
        {.format = FP8_F32, .rows = 1, .cols = WHOLE},
        {.format = FP8_F32, .rows = 1, .cols = 16},
        {.format = FP8_F32, .rows = 1, .cols = 48},
        {.format = FP8_F32, .rows = 1, .cols = 128, .col_offset = 48},
        {.format = FP8_F32, .rows = 1, .cols = 128, .col_offset = 8},
        {.format = FP8_BF16, .rows = 1, .cols = 2048, .col_offset = 1008},
        {.format = FP8_E8M0, .rows = 1, .cols = 32},
        {.format = FP8_E4M3, .rows = 1, .cols = 16, .global = OUTER_DIVIDES},
    };
    for (size_t i = 0; i < LENGTH(formats); i++)
        for (size_t k = 0; k < LENGTH(grids); k++)
            check_every_code(formats[i], grids[k], k);
}

// Each row has every bf16 number from beyond the format's maximum to below its subnormals. The
// first scales make ties, or lie at either end of a binade.
static void check_every_number(Grid grid, uint64_t seed) {
    const uint32_t mantissas[] = {0, 1, 0x7FFFFF, 0x400000, 0x200000, 0x600000, 0x0F0F0F, 0x124925};
    const Sample sample = {.in = FP8_BF16,
                           .out = FP8_E4M3,
                           .out_scales = grid,
                           .rows = 24,
                           .cols = 5120,
                           .seed = seed};
    Room room = backend_room(&tested);
    Run run = {.op = build_sample(&room, &sample)};
    const Fp8View scales = scales_view(&run.op.out.scales);
    const uint32_t largest = (run.op.out.codec.max_bits >> 16) + 300;
    for (uint32_t row = 0; row < sample.rows; row++) {
        for (uint32_t col = 0; col < sample.cols; col++)
            write_code(&run.op.in, row, col,
                       (largest - row % 3 * 150 - col) | random_below(&seed, 2) << 15);
        for (uint32_t col = 0; col < run.op.out.scales.pitch; col++)
            write_code(&scales, row / grid.rows, col,
                       (fp8_bits(1.0F) |
                        (row < 2 * LENGTH(mantissas) ? mantissas[(row + col) % LENGTH(mantissas)]
                                                     : random_below(&seed, 1 << 23))) >>
                           (32 - scales.codec.width));
    }
    run.result = run_op(&tested, &run.op, room);
    check_run(&sample, &run, codes_and_statistics_are_right);
}

static void every_number_rounds_to_e4m3(void **state) {
    (void)state;
    const Grid grids[] = {
        {.format = FP8_F32, .rows = 1, .cols = WHOLE},
        {.format = FP8_F32, .rows = WHOLE, .cols = WHOLE},
        {.format = FP8_F32, .rows = 1, .cols = 1024, .col_offset = 192},
        {.format = FP8_F32, .rows = 1, .cols = 1024, .col_offset = 10},
        {.format = FP8_F32, .rows = 4, .cols = 640},
        {.format = FP8_BF16, .rows = 1, .cols = 1024},
    };
    for (size_t i = 0; i < LENGTH(grids); i++)
        check_every_number(grids[i], i);
}

static void larger_powers_of_two_never_win(void **state) {
    (void)state;
    static uint8_t chosen[1 << 12];
    const Fp8Format formats[] = {FP8_E2M1, FP8_E2M3, FP8_E3M2, FP8_E4M3, FP8_E5M2};
    for (uint64_t seed = 0; seed < SAMPLES; seed++) {
        const Sample sample = {.kind = FP8_OP_QUANTIZE,
                               .in = seed % 7 ? FP8_BF16 : FP8_F32,
                               .out = formats[seed % LENGTH(formats)],
                               .out_scales = {.format = FP8_E8M0, .rows = 1, .cols = 32},
                               .rule = seed % 11 ? FP8_SCALE_MICROSCALE : FP8_SCALE_POW2,
                               .overflow = FP8_OVERFLOW_FINITE,
                               .search = true,
                               .calibrated = seed % 3 == 0,
                               .rows = 8,
                               .cols = 1024,
                               .data = seed % DATA_COUNT,
                               .seed = seed};
        Room room = backend_room(&tested);
        Fp8Op op = build_sample(&room, &sample);
        const size_t bytes = (size_t)sample.rows * op.out.scales.pitch;
        assert_int_equal(op.choice.candidates, 2);
        run_op(&tested, &op, room);
        memcpy(chosen, op.out.scales.data, bytes);
        op.choice.candidates = 8;
        run_op(&tested, &op, room);
        assert_memory_equal(chosen, op.out.scales.data, bytes);
    }
}

// The same values in f32 go through every candidate, the plain way.
static Fp8View input_in_f32(const Fp8Op *op) {
    const Fp8View wide = {.data = backend_room(&scalar).in,
                          .pitch_bytes = op->cols * sizeof(float),
                          .codec = fp8_codec(FP8_F32)};
    for (uint32_t i = 0; i < op->rows * op->cols; i++)
        write_code(&wide, i / op->cols, i % op->cols,
                   read_code(&op->in, i / op->cols, i % op->cols) << 16);
    return wide;
}

static void tabulating_changes_no_total(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SAMPLES; seed++) {
        Sample sample = draw_screened(seed);
        sample.kind = FP8_OP_SEARCH;
        sample.out_scales.rows = sample.out_scales.cols = WHOLE;
        Room room = backend_room(&tested);
        Fp8Op op = build_sample(&room, &sample);
        // The region is a part of a large tensor.
        fp8_scaling_prepare(&op, sample.rule, UINT64_C(1) << (15 + seed % 16), true);
        Fp8OpResult tabulated = {0};
        Fp8OpResult plain = {0};
        tested.cpu.run(&tabulated, &op);
        op.in = input_in_f32(&op);
        tested.cpu.run(&plain, &op);
        assert_memory_equal(tabulated.candidate_errors, plain.candidate_errors,
                            sizeof plain.candidate_errors);
    }
}

static void screening_changes_no_scale(void **state) {
    (void)state;
    static uint8_t screened[1 << 12];
    for (uint64_t seed = 0; seed < 4 * (uint64_t)SAMPLES; seed++) {
        const Sample sample = draw_screened(seed);
        Room room = backend_room(&tested);
        Fp8Op op = build_sample(&room, &sample);
        const size_t bytes =
            scale_rows(&op, &op.out.scales) * scales_view(&op.out.scales).pitch_bytes;
        run_op(&tested, &op, room);
        memcpy(screened, op.out.scales.data, bytes);
        op.in = input_in_f32(&op);
        tested.cpu.run(&(Fp8OpResult){0}, &op);
        if (memcmp(screened, op.out.scales.data, bytes) != 0) {
            print_sample(&sample);
            fail_msg("the scales differ");
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(short_cuts_keep_to_their_limits),
        cmocka_unit_test(every_code_dequantizes_to_bf16),
        cmocka_unit_test(every_number_rounds_to_e4m3),
        cmocka_unit_test(larger_powers_of_two_never_win),
        cmocka_unit_test(tabulating_changes_no_total),
        cmocka_unit_test(screening_changes_no_scale),
    };
    return run_cases(argc, argv, cases, LENGTH(cases));
}
