// Cutting is checked on shapes far larger than any file that a test could write.
#include "base/checked.h"
#include "exec/chunk.h"
#include "unit.h"

static uint64_t draw_size(uint64_t *seed, int most_bits) {
    const uint64_t power = UINT64_C(1) << draw(seed, (uint64_t)most_bits + 1);
    return draw(seed, 2) ? power : 1 + draw(seed, power);
}

static void check_phase(const Fp8Task *task, Fp8Phase phase, bool scales_known, size_t room) {
    const Fp8Weight *out = task->output.weight;
    Fp8Position at = {0, 0};
    uint64_t covered = 0;
    bool more = true;
    for (int count = 0; more && count < 300; count++) {
        Fp8Chunk chunk = {
            .task = task, .phase = phase, .known_block_elements = scales_known, .at = at};
        fp8_chunk_cut(&chunk, room / 2, room);
        assert_in_range(chunk.bytes + chunk.scratch_bytes, 1, room);
        assert_in_range(chunk.rows, 1, task->rows - at.row);
        assert_in_range(chunk.cols, 1, task->cols - at.col);
        const Fp8Region *scales = &chunk.regions[FP8_OUT_SCALES];
        if (phase == FP8_PHASE_SEARCH)
            assert_true(scales->rows == 1 && scales->cols == 1 &&
                        at.col % out->block.cols % FP8_UNIT == 0);
        else
            assert_int_equal(at.col % FP8_UNIT, 0);
        if (!scales_known)
            assert_true(at.row % out->matrix_rows % out->block.rows == 0 &&
                        at.col % out->block.cols == 0);
        covered += (uint64_t)chunk.rows * chunk.cols;
        more = fp8_chunk_advance(&at, &chunk);
    }
    assert_true(more || covered == task->rows * task->cols);
}

TEST(chunks_fit_the_buffer_and_respect_blocks) {
    static const Fp8Format inputs[] = {FP8_F64, FP8_BF16, FP8_E4M3, FP8_E2M1};
    static const Fp8Format outputs[] = {FP8_E4M7, FP8_E4M3, FP8_E3M2, FP8_E2M1};
    const Fp8Tensor tensor = {0};
    uint64_t seed = 4;
    for (int round = 0; round < 20000; round++) {
        const Fp8Shape shape = {
            3, {draw_size(&seed, 2), draw_size(&seed, 14), draw_size(&seed, round % 2 ? 33 : 14)}};
        Fp8Weight in = {.shape = &shape,
                        .codes = {&tensor, shape.dims[2], .format = inputs[draw(&seed, 4)]}};
        Fp8Weight out = {.shape = &shape,
                         .codes = {&tensor, shape.dims[2], .format = outputs[draw(&seed, 4)]},
                         .scales = {.tensor = &tensor, .format = FP8_F32}};
        fp8_weight_set_block(&out, (Fp8Block){draw_size(&seed, 9), draw_size(&seed, 20)});
        if (fp8_codec(in.codes.format).width <= 8) {
            in.scales = out.scales;
            fp8_weight_set_block(&in, (Fp8Block){draw_size(&seed, 8), draw_size(&seed, 8)});
        }
        Fp8Task task = {.transform = {.kind = FP8_TRANSFORM_QUANTIZE},
                        .rows = fp8_shape_rows(&shape),
                        .cols = shape.dims[2],
                        .operands = {{.weight = &in}},
                        .output = {.weight = &out}};
        const size_t room = (size_t)FP8_SMALLEST_BUFFER << draw(&seed, 6);
        const bool has_scale_pass = !fp8_chunk_holds_blocks(&task, room);
        if (has_scale_pass)
            check_phase(&task, FP8_PHASE_SEARCH, true, room);
        check_phase(&task, FP8_PHASE_MAIN, has_scale_pass, room);
    }
}

RUN_TESTS(cmocka_unit_test(chunks_fit_the_buffer_and_respect_blocks))
