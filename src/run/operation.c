#include "run/operation.h"

#include "backend/scaling.h"
#include "base/checked.h"
#include "run/survey.h"

// A block may be too long for 32 bits. A shorter one that ends at the same place does as well.
static void fit_block(uint32_t *size, uint32_t *phase, uint64_t block, uint64_t start,
                      uint32_t length) {
    const uint64_t rest = block - start % block;
    *size = (uint32_t)fp8_min(block, length);
    *phase = rest >= length ? 0 : *size - (uint32_t)rest;
}

static void set_outer(Fp8Scales *scales, const Fp8Weight *weight, float value) {
    scales->has_outer = weight->outer.tensor;
    scales->outer_multiplier = scales->has_outer && !weight->outer_divides ? value : 1;
    scales->outer_divisor = scales->has_outer && weight->outer_divides ? value : 1;
}

static Fp8View view_of(const Fp8Piece *piece, const Fp8Operand *operand, const Fp8Window *codes,
                       const Fp8Window *scales, float outer_scale) {
    const Fp8Weight *weight = operand->weight;
    Fp8View view = {.data = codes->data,
                    .pitch_bytes = codes->plane ? fp8_window_pitch(codes) : 0,
                    .codec = fp8_codec(weight->codes.format),
                    .skip = codes->skip,
                    .high_first = weight->codes.high_first};
    if (!scales->plane)
        return view;
    view.scales = (Fp8Scales){.data = scales->data,
                              .codec = fp8_codec(scales->plane->format),
                              .pitch = scales->cols,
                              .block_rows = piece->rows,
                              .block_cols = piece->cols};
    set_outer(&view.scales, weight, outer_scale);
    if (weight->scales.tensor) {
        fit_block(&view.scales.block_rows, &view.scales.row_phase, weight->block.rows,
                  (operand->row + piece->at.row) % weight->matrix_rows, piece->rows);
        fit_block(&view.scales.block_cols, &view.scales.col_phase, weight->block.cols,
                  operand->col + piece->at.col, piece->cols);
    }
    return view;
}

void fp8_operation_prepare_scaling(Fp8Op *op, const Fp8Task *task) {
    const Fp8Weight *out = task->out.weight;
    const Fp8Survey *survey = task->survey;
    op->out.codec = fp8_codec(out->codes.format);
    op->out.scales.codec = fp8_codec(out->scales.format);
    set_outer(&op->out.scales, out, survey ? survey->outer_scale : 1);
    fp8_scaling_prepare(op, task->rule,
                        survey && survey->blocks ? survey->block_elements
                                                 : out->block.rows * out->block.cols,
                        task->search);
}

static Fp8OpKind kind_of(const Fp8Piece *piece) {
    const Fp8TaskKind kind = piece->task->kind;
    if (piece->pass == FP8_PASS_AMAX || kind == FP8_TASK_SURVEY)
        return FP8_OP_SURVEY;
    if (piece->pass == FP8_PASS_SEARCH)
        return FP8_OP_SEARCH;
    if (kind == FP8_TASK_COMPARE)
        return FP8_OP_COMPARE;
    return kind == FP8_TASK_QUANTIZE && !piece->scales_known ? FP8_OP_QUANTIZE : FP8_OP_CONVERT;
}

void fp8_operation_describe(Fp8Op *op, const Fp8Piece *piece) {
    const Fp8Task *task = piece->task;
    const Fp8Window *windows = piece->windows;
    *op = (Fp8Op){.kind = kind_of(piece),
                  .rows = piece->rows,
                  .cols = piece->cols,
                  .in = view_of(piece, &task->in, &windows[FP8_IN], &windows[FP8_IN_SCALES],
                                piece->outer_scales[0]),
                  .overflow = task->overflow,
                  .measure = piece->pass == FP8_PASS_MAIN,
                  .stochastic = task->stochastic,
                  .noise_key = task->noise_key,
                  .first_index = piece->at.row * task->cols + piece->at.col,
                  .index_pitch = task->cols};
    if (task->swiglu)
        op->swiglu = *task->swiglu;
    if (windows[FP8_SECOND].plane) {
        op->second = view_of(piece, &task->second, &windows[FP8_SECOND],
                             &windows[FP8_SECOND_SCALES], piece->outer_scales[1]);
    } else if (task->second.weight) {
        op->in.interleaved = task->pairing == FP8_PAIRED_INTERLEAVED;
        op->second = op->in;
        op->second.skip = op->in.interleaved ? 1 : piece->cols;
    }
    if (!task->out.weight || piece->pass == FP8_PASS_AMAX)
        return;
    op->out = view_of(piece, &task->out, &windows[FP8_OUT], &windows[FP8_OUT_SCALES], 1);
    if (task->kind == FP8_TASK_QUANTIZE)
        fp8_operation_prepare_scaling(op, task);
}
