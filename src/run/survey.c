#include "run/survey.h"

#include "backend/scaling.h"
#include "base/checked.h"
#include "run/operation.h"

static size_t scale_bytes(const Fp8Survey *survey) {
    return fp8_packed_bytes(survey->leader->out.weight->scales.format, 1);
}

bool fp8_survey_attach(Fp8Task *task, Fp8Arena *arena, size_t room) {
    if (task->kind != FP8_TASK_QUANTIZE || task->survey)
        return true;
    Fp8Task *leader = task->leader;
    const Fp8Weight *out = task->out.weight;
    if (!out->outer.tensor && !leader->next_partner &&
        (out->scales.tiled || fp8_piece_holds_blocks(task, room)))
        return true;
    Fp8Survey *survey = FP8_NEW(arena, Fp8Survey, 1);
    if (!survey)
        return false;
    const size_t blocks = out->outer.tensor ? 0 : fp8_weight_scale_rows(out) * out->scales.cols;
    *survey =
        (Fp8Survey){.leader = leader, .pass = FP8_PASS_AMAX, .task = leader, .blocks = blocks};
    survey->amax_bits = FP8_NEW(arena, uint32_t, fp8_max(blocks, 1));
    survey->errors = FP8_NEW(arena, uint64_t, task->search ? blocks * FP8_MAX_CANDIDATES : 0);
    survey->scales = fp8_arena_alloc(arena, blocks, scale_bytes(survey));
    for (Fp8Task *member = leader; member; member = member->next_partner) {
        member->survey = survey;
        survey->block_elements += member->out.weight->block.rows * member->out.weight->block.cols;
    }
    return survey->amax_bits && survey->errors && survey->scales;
}

void fp8_survey_advance(Fp8Survey *survey, const Fp8Piece *piece) {
    survey->pending++;
    if (!fp8_piece_advance(&survey->at, piece))
        survey->task = survey->task->next_partner;
}

static void finish_pass(Fp8Survey *survey) {
    const Fp8Task *leader = survey->leader;
    if (!survey->blocks) {
        survey->outer_scale =
            fp8_scaling_outer(survey->amax_bits[0], leader->out.weight->outer_divides);
        survey->pass = FP8_PASS_MAIN;
        return;
    }
    Fp8Op op = {0};
    fp8_operation_prepare_scaling(&op, leader);
    for (size_t i = 0; i < survey->blocks; i++) {
        uint32_t code = fp8_scaling_plain_code(&op, survey->amax_bits[i]);
        if (survey->pass == FP8_PASS_SEARCH)
            code = fp8_scaling_best_code(&op, code, survey->errors + i * FP8_MAX_CANDIDATES);
        fp8_store_le(survey->scales + i * scale_bytes(survey), code, (int)scale_bytes(survey));
    }
    const bool searches_next = survey->pass == FP8_PASS_AMAX && op.choice.candidates;
    survey->pass = searches_next ? FP8_PASS_SEARCH : FP8_PASS_MAIN;
    survey->task = searches_next ? survey->leader : NULL;
}

void fp8_survey_record(Fp8Survey *survey, const Fp8Piece *piece, const Fp8Result *result) {
    const Fp8Weight *out = piece->task->out.weight;
    const size_t block = survey->blocks
                             ? fp8_weight_scale_row(out, piece->at.row) * out->scales.cols +
                                   piece->at.col / out->block.cols
                             : 0;
    if (piece->pass == FP8_PASS_AMAX)
        survey->amax_bits[block] = fp8_max31(survey->amax_bits[block], result->amax_bits);
    else
        for (size_t i = 0; i < FP8_MAX_CANDIDATES; i++)
            survey->errors[block * FP8_MAX_CANDIDATES + i] += result->candidate_errors[i];
    if (--survey->pending == 0 && !survey->task)
        finish_pass(survey);
}

void fp8_survey_fill(const Fp8Survey *survey, const Fp8Window *scales) {
    const size_t size = scale_bytes(survey);
    for (size_t row = 0; row < scales->rows; row++)
        memcpy(scales->data + row * scales->cols * size,
               survey->scales + ((scales->row + row) * scales->plane->cols + scales->col) * size,
               scales->cols * size);
}

bool fp8_survey_write(Fp8Writer *writer, const Fp8Task *task, Fp8Error *error) {
    const Fp8Survey *survey = task->survey;
    const Fp8Tensor *tensor =
        survey->blocks ? task->out.weight->scales.tensor : task->out.weight->outer.tensor;
    const uint8_t *bytes = survey->blocks ? survey->scales : (const uint8_t *)&survey->outer_scale;
    return fp8_writer_add(writer, (Fp8Extent){tensor->offset, bytes, tensor->bytes}, error);
}
