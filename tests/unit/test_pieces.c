// Cutting is checked on shapes far larger than any file that a test could write.
#include "base/checked.h"
#include "run/piece.h"
#include "unit.h"

static uint64_t draw_size(uint64_t *seed, int most_bits) {
    const uint64_t power = UINT64_C(1) << draw(seed, (uint64_t)most_bits + 1);
    return draw(seed, 2) ? power : 1 + draw(seed, power);
}

static void check_pass(Fp8Task *task, Fp8Pass pass, bool scales_known, size_t room) {
    const Fp8Weight *out = task->out.weight;
    Fp8Position at = {0, 0};
    uint64_t covered = 0;
    bool more = true;
    for (int count = 0; more && count < 300; count++) {
        Fp8Piece piece = {.task = task, .pass = pass, .scales_known = scales_known, .at = at};
        fp8_piece_cut(&piece, room / 2, room);
        assert_in_range(piece.bytes + piece.scratch_bytes, 1, room);
        assert_in_range(piece.rows, 1, task->rows - at.row);
        assert_in_range(piece.cols, 1, task->cols - at.col);
        const Fp8Window *scales = &piece.windows[FP8_OUT_SCALES];
        if (pass == FP8_PASS_SEARCH)
            assert_true(scales->rows == 1 && scales->cols == 1 &&
                        at.col % out->block.cols % FP8_UNIT == 0);
        else
            assert_int_equal(at.col % FP8_UNIT, 0);
        if (!scales_known)
            assert_true(at.row % out->matrix_rows % out->block.rows == 0 &&
                        at.col % out->block.cols == 0);
        covered += (uint64_t)piece.rows * piece.cols;
        more = fp8_piece_advance(&at, &piece);
    }
    assert_true(more || covered == task->rows * task->cols);
}

TEST(pieces_fit_the_buffer_and_respect_blocks) {
    static const Fp8Format inputs[] = {FP8_F64, FP8_BF16, FP8_E4M3, FP8_E2M1};
    static const Fp8Format outputs[] = {FP8_E4M7, FP8_E4M3, FP8_E3M2, FP8_E2M1};
    const Fp8Tensor tensor = {0};
    uint64_t seed = 4;
    for (int round = 0; round < 20000; round++) {
        const Fp8Shape shape = {
            3, {draw_size(&seed, 2), draw_size(&seed, 14), draw_size(&seed, round % 2 ? 33 : 14)}};
        Fp8Weight in = {.shape = shape,
                        .codes = {&tensor, inputs[draw(&seed, 4)], shape.dims[2], 0, false, false}};
        Fp8Weight out = {
            .shape = shape,
            .codes = {&tensor, outputs[draw(&seed, 4)], shape.dims[2], 0, false, false},
            .scales = {.tensor = &tensor, .format = FP8_F32}};
        fp8_weight_set_block(&out, (Fp8Block){draw_size(&seed, 9), draw_size(&seed, 20)});
        if (fp8_codec(in.codes.format).width <= 8) {
            in.scales = out.scales;
            fp8_weight_set_block(&in, (Fp8Block){draw_size(&seed, 8), draw_size(&seed, 8)});
        }
        Fp8Task task = {.kind = FP8_TASK_QUANTIZE,
                        .rows = fp8_shape_rows(&shape),
                        .cols = shape.dims[2],
                        .in = {.weight = &in},
                        .out = {.weight = &out}};
        const size_t room = (size_t)FP8_SMALLEST_BUFFER << draw(&seed, 6);
        const bool surveyed = !fp8_piece_holds_blocks(&task, room);
        if (surveyed)
            check_pass(&task, FP8_PASS_SEARCH, true, room);
        check_pass(&task, FP8_PASS_MAIN, surveyed, room);
    }
}

RUN_TESTS(cmocka_unit_test(pieces_fit_the_buffer_and_respect_blocks))
