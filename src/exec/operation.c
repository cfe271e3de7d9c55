#include "exec/operation.h"

#include "backend/scaling.h"
#include "base/checked.h"

// A block may be too long for 32 bits. A shorter one that ends at the same place does as well.
static void fit_block(uint32_t *size, uint32_t *offset, uint64_t block, uint64_t start,
                      uint32_t length) {
    const uint64_t rest = block - start % block;
    *size = (uint32_t)fp8_min(block, length);
    *offset = rest >= length ? 0 : *size - (uint32_t)rest;
}

static void set_global(Fp8Scales *scales, const Fp8Weight *weight, float value) {
    scales->has_global = weight->global;
    scales->global_multiplier = scales->has_global && !weight->global_divides ? value : 1;
    scales->global_divisor = scales->has_global && weight->global_divides ? value : 1;
}

static Fp8View view_of(const Fp8Chunk *chunk, const Fp8Operand *operand, const Fp8Region *codes,
                       const Fp8Region *scales, float global_scale) {
    const Fp8Weight *weight = operand->weight;
    Fp8View view = {.data = codes->data,
                    .pitch_bytes = codes->plane ? fp8_region_pitch(codes) : 0,
                    .codec = fp8_codec(weight->codes.format),
                    .skip = codes->skip,
                    .high_first = weight->codes.high_first};
    if (!scales->plane)
        return view;
    view.scales = (Fp8Scales){.data = scales->data,
                              .codec = fp8_codec(scales->plane->format),
                              .pitch = scales->cols,
                              .block_rows = chunk->rows,
                              .block_cols = chunk->cols};
    set_global(&view.scales, weight, global_scale);
    if (weight->scales.tensor) {
        fit_block(&view.scales.block_rows, &view.scales.row_offset, weight->block.rows,
                  (operand->row + chunk->at.row) % weight->matrix_rows, chunk->rows);
        fit_block(&view.scales.block_cols, &view.scales.col_offset, weight->block.cols,
                  operand->col + chunk->at.col, chunk->cols);
    }
    return view;
}

void fp8_operation_prepare_scaling(Fp8Op *op, const Fp8Chunk *chunk) {
    const Fp8Task *task = chunk->task;
    const Fp8Weight *out = task->output.weight;
    op->out.codec = fp8_codec(out->codes.format);
    op->out.scales.codec = fp8_codec(out->scales.format);
    set_global(&op->out.scales, out, chunk->global_scales[FP8_MAX_OPERANDS]);
    fp8_scaling_prepare(op, task->transform.rule,
                        chunk->known_block_elements ? chunk->known_block_elements
                                                    : out->block.rows * out->block.cols,
                        task->transform.search);
}

static Fp8OpKind kind_of(const Fp8Chunk *chunk) {
    const Fp8TransformKind kind = chunk->task->transform.kind;
    if (chunk->phase == FP8_PHASE_AMAX || kind == FP8_TRANSFORM_SCAN)
        return FP8_OP_SCAN;
    if (chunk->phase == FP8_PHASE_SEARCH)
        return FP8_OP_SEARCH;
    if (kind == FP8_TRANSFORM_COMPARE)
        return FP8_OP_COMPARE;
    return fp8_task_quantizes(chunk->task) && !chunk->known_block_elements ? FP8_OP_QUANTIZE
                                                                           : FP8_OP_CONVERT;
}

static Fp8Swiglu swiglu_of(const Fp8Transform *transform) {
    return (Fp8Swiglu){.enabled = true,
                       .gated_by_sigmoid = transform->swiglu.gated_by_sigmoid,
                       .alpha = transform->swiglu.alpha,
                       .limit = transform->swiglu.limit,
                       .up_bias = transform->swiglu.up_bias,
                       .step = fp8_codec(transform->swiglu.step),
                       .result = fp8_codec(transform->swiglu.result)};
}

static Fp8Statistics statistics_of(const Fp8Chunk *chunk) {
    const Fp8Moments *moments = fp8_chunk_moments(chunk);
    return moments ? (Fp8Statistics){chunk->statistics, moments->cols, moments->span,
                                     (uint32_t)chunk->at.col}
                   : (Fp8Statistics){0};
}

static Fp8View input_of(const Fp8Chunk *chunk) {
    return view_of(chunk, &chunk->task->operands[0], &chunk->regions[FP8_IN],
                   &chunk->regions[FP8_IN_SCALES], chunk->global_scales[0]);
}

static Fp8View merged_of(const Fp8Chunk *chunk) {
    const Fp8Region *region = &chunk->regions[FP8_SUMS];
    return (Fp8View){
        .data = region->data, .pitch_bytes = fp8_region_pitch(region), .codec = fp8_codec(FP8_F32)};
}

void fp8_operation_to_merge(Fp8Op *op, const Fp8Chunk *chunk) {
    const Fp8Delta *delta = fp8_task_delta(chunk->task);
    const Fp8Operand *operand = &chunk->task->operands[0];
    *op = (Fp8Op){.kind = FP8_OP_MERGE,
                  .rows = chunk->rows,
                  .cols = chunk->cols,
                  .in = input_of(chunk),
                  .out = merged_of(chunk),
                  .update = {chunk->factors,
                             fp8_up_index(delta->rank, delta->cols, operand->row + chunk->at.row),
                             delta->rank, (uint32_t)(operand->col + chunk->at.col)}};
}

void fp8_operation_for(Fp8Op *op, const Fp8Chunk *chunk) {
    const Fp8Task *task = chunk->task;
    const Fp8Region *regions = chunk->regions;
    *op = (Fp8Op){.kind = kind_of(chunk),
                  .rows = chunk->rows,
                  .cols = chunk->cols,
                  .in = fp8_task_delta(task) ? merged_of(chunk) : input_of(chunk),
                  .statistics = statistics_of(chunk),
                  .overflow = task->transform.overflow,
                  .measure = chunk->phase == FP8_PHASE_MAIN,
                  .sums_exactly = chunk->phase == FP8_PHASE_MAIN && task->sums_exactly,
                  .stochastic = task->transform.stochastic,
                  .noise_key = task->transform.noise_key,
                  .first_index = chunk->at.row * task->cols + chunk->at.col,
                  .index_pitch = task->cols};
    if (task->transform.kind == FP8_TRANSFORM_SWIGLU)
        op->swiglu = swiglu_of(&task->transform);
    if (regions[FP8_SECOND].plane) {
        op->second = view_of(chunk, &task->operands[1], &regions[FP8_SECOND],
                             &regions[FP8_SECOND_SCALES], chunk->global_scales[1]);
    } else if (task->operands[1].weight) {
        op->in.interleaved = task->transform.arrangement == FP8_OPERANDS_INTERLEAVED;
        op->second = op->in;
        op->second.skip = op->in.interleaved ? 1 : chunk->cols;
    }
    if (!task->output.weight || chunk->phase == FP8_PHASE_AMAX)
        return;
    op->out = view_of(chunk, &task->output, &regions[FP8_OUT], &regions[FP8_OUT_SCALES], 1);
    if (fp8_task_quantizes(task))
        fp8_operation_prepare_scaling(op, chunk);
}
