#include "exec/scale_pass.h"

#include "backend/scaling.h"
#include "base/checked.h"
#include "exec/operation.h"

static size_t scale_bytes(const Fp8ScalePass *pass) {
    return fp8_packed_bytes(pass->members.items[0]->output.weight->scales.format, 1);
}

bool fp8_scale_pass_attach(Fp8ScalePass **passes, const Fp8Task *task, Fp8Arena *arena,
                           size_t room) {
    const Fp8Weight *out = task->output.weight;
    const bool shares = task->partners && task->partners->count > 1;
    if (!fp8_task_quantizes(task) || passes[task->index] ||
        (!out->global && !shares && (out->scales.tiled || fp8_chunk_holds_blocks(task, room))))
        return true;
    Fp8ScalePass *pass = FP8_NEW(arena, Fp8ScalePass, 1);
    if (!pass || (!shares && !FP8_APPEND(arena, pass->members, task)))
        return false;
    if (shares)
        pass->members = *task->partners;
    pass->blocks = out->global ? 0 : fp8_weight_scale_rows(out) * out->scales.cols;
    pass->amax_bits = FP8_NEW(arena, uint32_t, fp8_max(pass->blocks, 1));
    pass->errors =
        FP8_NEW(arena, uint64_t, task->transform.search ? pass->blocks * FP8_MAX_CANDIDATES : 0);
    pass->scales = fp8_arena_alloc(arena, pass->blocks, scale_bytes(pass));
    for (size_t i = 0; i < pass->members.count; i++) {
        const Fp8Block block = pass->members.items[i]->output.weight->block;
        passes[pass->members.items[i]->index] = pass;
        pass->block_elements += block.rows * block.cols;
    }
    return pass->amax_bits && pass->errors && pass->scales;
}

Fp8Chunk fp8_scale_pass_chunk(Fp8ScalePass *pass, const Fp8Task *task, Fp8Position at) {
    return (Fp8Chunk){.task = task,
                      .phase = pass ? pass->phase : FP8_PHASE_MAIN,
                      .scale_pass = pass,
                      .known_block_elements = pass && pass->blocks ? pass->block_elements : 0,
                      .at = at,
                      .global_scales[FP8_MAX_OPERANDS] = pass ? pass->global_scale : 1};
}

void fp8_scale_pass_advance(Fp8ScalePass *pass, const Fp8Chunk *chunk) {
    pass->pending++;
    pass->member += !fp8_chunk_advance(&pass->at, chunk);
}

// `chunk` is any of the phase's.
static void finish_phase(Fp8ScalePass *pass, const Fp8Chunk *chunk) {
    if (!pass->blocks) {
        pass->global_scale =
            fp8_scaling_global(pass->amax_bits[0], chunk->task->output.weight->global_divides);
        pass->phase = FP8_PHASE_MAIN;
        return;
    }
    Fp8Op op = {0};
    fp8_operation_prepare_scaling(&op, chunk);
    // As for each chunk; but members may differ in having statistics, and any may have come last.
    if (pass->members.items[0]->statistics)
        op.choice.error_margin = 0;
    for (size_t i = 0; i < pass->blocks; i++) {
        uint32_t code = fp8_scaling_plain_code(&op, pass->amax_bits[i]);
        if (pass->phase == FP8_PHASE_SEARCH)
            code = fp8_scaling_best_code(&op, code, pass->errors + i * FP8_MAX_CANDIDATES);
        fp8_store_le(pass->scales + i * scale_bytes(pass), code, (int)scale_bytes(pass));
    }
    const bool searches_next = pass->phase == FP8_PHASE_AMAX && op.choice.candidates;
    pass->phase = searches_next ? FP8_PHASE_SEARCH : FP8_PHASE_MAIN;
    pass->member = searches_next ? 0 : pass->member;
}

void fp8_scale_pass_add(Fp8ScalePass *pass, const Fp8Chunk *chunk, const Fp8OpResult *result) {
    const Fp8Weight *out = chunk->task->output.weight;
    const size_t block = pass->blocks
                             ? fp8_weight_scale_row(out, chunk->at.row) * out->scales.cols +
                                   chunk->at.col / out->block.cols
                             : 0;
    if (chunk->phase == FP8_PHASE_AMAX)
        pass->amax_bits[block] = fp8_max31(pass->amax_bits[block], result->amax_bits);
    else
        for (size_t i = 0; i < FP8_MAX_CANDIDATES; i++)
            pass->errors[block * FP8_MAX_CANDIDATES + i] += result->candidate_errors[i];
    if (--pass->pending == 0 && pass->member == pass->members.count)
        finish_phase(pass, chunk);
}

void fp8_scale_pass_fill(const Fp8ScalePass *pass, const Fp8Region *scales) {
    const size_t size = scale_bytes(pass);
    for (size_t row = 0; row < scales->rows; row++)
        memcpy(scales->data + row * scales->cols * size,
               pass->scales + ((scales->row + row) * scales->plane->cols + scales->col) * size,
               scales->cols * size);
}

bool fp8_scale_pass_write(Fp8Sink *sink, const Fp8ScalePass *pass, const Fp8Weight *out,
                          Fp8Error *error) {
    const Fp8Tensor *tensor = pass->blocks ? out->scales.tensor : out->global;
    const uint8_t *bytes = pass->blocks ? pass->scales : (const uint8_t *)&pass->global_scale;
    return sink->write(sink, (Fp8Extent){tensor->offset, bytes, tensor->bytes}, error);
}
