#include "exec/chunk.h"

#include "backend/gpu.h"
#include "base/checked.h"

// A GPU gives a block to one team of threads, so larger blocks are faster in two passes.
enum { LARGEST_BLOCK_IN_CHUNK = 1 << 18 };

static const Fp8Plane factor_plane = {.format = FP8_F32, .cols = 1};
static const Fp8Plane merged_plane = {.format = FP8_F32};

size_t fp8_chunk_region_bytes(const Fp8Region *region) {
    if (!region->plane)
        return 0;
    return fp8_round_up(region->rows * fp8_region_pitch(region) + FP8_BUFFER_PADDING,
                        FP8_BUFFER_ALIGNMENT);
}

const Fp8Moments *fp8_chunk_moments(const Fp8Chunk *chunk) {
    const Fp8LayerStatistics *statistics = chunk->task->statistics;
    return statistics && chunk->phase != FP8_PHASE_AMAX ? statistics->moments : NULL;
}

bool fp8_chunk_is_for_device(const Fp8Chunk *chunk) {
    return (chunk->phase != FP8_PHASE_AMAX || fp8_task_delta(chunk->task)) &&
           fp8_task_converts(chunk->task) &&
           !(chunk->phase == FP8_PHASE_MAIN && chunk->task->sums_exactly);
}

bool fp8_chunk_writes(const Fp8Chunk *chunk, int region) {
    return chunk->regions[region].plane &&
           (region == FP8_OUT || (region == FP8_OUT_SCALES && !chunk->known_block_elements));
}

static Fp8Region codes_region(const Fp8Operand *operand, Fp8Position at, uint32_t rows,
                              uint32_t cols) {
    const Fp8Plane *plane = &operand->weight->codes;
    const uint64_t col = operand->col + at.col;
    const bool whole_bytes = fp8_packed_bytes(plane->format, FP8_UNIT) % FP8_UNIT == 0;
    const uint32_t skip = whole_bytes ? 0 : col % FP8_UNIT;
    return (Fp8Region){plane, operand->row + at.row, col - skip, rows, cols + skip, skip, NULL};
}

static Fp8Region scales_region(const Fp8Operand *operand, const Fp8Chunk *chunk) {
    const Fp8Weight *weight = operand->weight;
    if (!fp8_weight_needs_scales(weight))
        return (Fp8Region){0};
    const uint64_t row = operand->row + chunk->at.row;
    const uint64_t col = operand->col + chunk->at.col;
    Fp8Region region = {.plane = &weight->scales,
                        .row = fp8_weight_scale_row(weight, row),
                        .col = col / weight->block.cols};
    region.rows = (uint32_t)(fp8_weight_scale_row(weight, row + chunk->rows - 1) - region.row + 1);
    region.cols = (uint32_t)((col + chunk->cols - 1) / weight->block.cols - region.col + 1);
    return region;
}

// Sets the size, and returns the buffer that it takes.
static size_t frame(Fp8Chunk *chunk, uint64_t rows, uint64_t cols) {
    const Fp8Task *task = chunk->task;
    Fp8Region *regions = memset(chunk->regions, 0, sizeof chunk->regions);
    chunk->rows = (uint32_t)rows;
    chunk->cols = (uint32_t)cols;
    const bool interleaved = task->transform.arrangement == FP8_OPERANDS_INTERLEAVED;
    const bool together =
        interleaved || (task->transform.arrangement == FP8_OPERANDS_BESIDE && cols == task->cols);
    regions[FP8_IN] =
        codes_region(&task->operands[0], (Fp8Position){chunk->at.row, chunk->at.col << interleaved},
                     chunk->rows, chunk->cols << together);
    regions[FP8_IN_SCALES] = fp8_task_factor(task) != 0
                                 ? (Fp8Region){.plane = &factor_plane, .rows = 1, .cols = 1}
                                 : scales_region(&task->operands[0], chunk);
    if (task->operands[1].weight && !together) {
        regions[FP8_SECOND] = codes_region(&task->operands[1], chunk->at, chunk->rows, chunk->cols);
        regions[FP8_SECOND_SCALES] = scales_region(&task->operands[1], chunk);
    }
    if (task->output.weight && chunk->phase == FP8_PHASE_MAIN)
        regions[FP8_OUT] = codes_region(&task->output, chunk->at, chunk->rows, chunk->cols);
    if (task->output.weight && chunk->phase != FP8_PHASE_AMAX)
        regions[FP8_OUT_SCALES] = scales_region(&task->output, chunk);
    if (fp8_task_delta(task))
        regions[FP8_SUMS] =
            (Fp8Region){.plane = &merged_plane, .rows = chunk->rows, .cols = chunk->cols};
    chunk->bytes = chunk->scratch_bytes = 0;
    for (int i = 0; i < FP8_REGIONS; i++) {
        if (!regions[i].plane)
            continue;
        // A copy is written from where it was read.
        if (i != FP8_OUT || task->transform.kind != FP8_TRANSFORM_COPY)
            chunk->bytes += fp8_chunk_region_bytes(&regions[i]);
        chunk->scratch_bytes = fp8_max(chunk->scratch_bytes, fp8_region_scratch_bytes(&regions[i]));
    }
    return chunk->bytes + chunk->scratch_bytes;
}

// That are read or written.
static double bytes_per_element(const Fp8Chunk *chunk) {
    const Fp8Task *task = chunk->task;
    const bool writes =
        chunk->phase == FP8_PHASE_MAIN && task->transform.kind != FP8_TRANSFORM_COPY;
    const Fp8Weight *weights[] = {task->operands[0].weight, task->operands[1].weight,
                                  writes ? task->output.weight : NULL};
    double bytes = 0;
    for (size_t i = 0; i < FP8_COUNT(weights); i++) {
        const Fp8Weight *weight = weights[i];
        if (weight)
            bytes += (double)fp8_packed_bytes(weight->codes.format, FP8_UNIT) / FP8_UNIT;
        if (weight && fp8_weight_needs_scales(weight))
            bytes += (double)fp8_packed_bytes(weight->scales.format, 1) /
                     ((double)weight->block.rows * (double)weight->block.cols);
    }
    return bytes;
}

static bool needs_whole_rows(const Fp8Chunk *chunk) {
    return chunk->task->statistics && chunk->phase == FP8_PHASE_MAIN;
}

// What a chunk's size must be a multiple of, but for the edges.
static Fp8Block granule(const Fp8Chunk *chunk) {
    const Fp8Weight *out = chunk->task->output.weight;
    if (!out || chunk->phase != FP8_PHASE_MAIN)
        return (Fp8Block){1, needs_whole_rows(chunk) ? chunk->task->cols : FP8_UNIT};
    Fp8Block block =
        out->scales.tensor && !chunk->known_block_elements ? out->block : (Fp8Block){1, 1};
    if (out->scales.tiled || out->codes.tiled)
        block = (Fp8Block){FP8_TILE_ROWS, block.cols * FP8_TILE_COLS};
    while (block.cols % FP8_UNIT)
        block.cols *= 2;
    return (Fp8Block){block.rows, needs_whole_rows(chunk) ? chunk->task->cols : block.cols};
}

// Blocks and transposition start afresh in each matrix of a stack, which a kernel cannot follow.
static uint64_t rows_in_matrix(const Fp8Operand *operand, uint64_t row) {
    const Fp8Weight *weight = operand->weight;
    const bool ragged =
        weight && fp8_weight_needs_scales(weight) && weight->matrix_rows % weight->block.rows;
    const uint64_t period = ragged   ? weight->matrix_rows
                            : weight ? weight->codes.transposed_rows
                                     : 0;
    return period ? period - (operand->row + row) % period : UINT64_MAX;
}

static Fp8Block largest_extent(const Fp8Chunk *chunk) {
    const Fp8Task *task = chunk->task;
    const Fp8Position at = chunk->at;
    Fp8Block extent = {task->rows - at.row, task->cols - at.col};
    const Fp8Operand *operands[] = {&task->operands[0], &task->operands[1], &task->output};
    for (size_t i = 0; i < FP8_COUNT(operands); i++)
        extent.rows = fp8_min(extent.rows, rows_in_matrix(operands[i], at.row));
    if (chunk->phase != FP8_PHASE_MAIN && chunk->known_block_elements) {
        const Fp8Weight *out = task->output.weight;
        extent.rows =
            fp8_min(extent.rows, out->block.rows - at.row % out->matrix_rows % out->block.rows);
        extent.cols = fp8_min(extent.cols, out->block.cols - at.col % out->block.cols);
    }
    return extent;
}

// The length, in steps and at most `limit`, that an estimate of `fitting` suggests.
static uint64_t in_steps(double fitting, uint64_t step, uint64_t limit) {
    return fp8_min(limit, fp8_max(step, (uint64_t)fitting / step * step));
}

void fp8_chunk_cut(Fp8Chunk *chunk, size_t wanted, size_t room) {
    const Fp8Block extent = largest_extent(chunk);
    const Fp8Block step = granule(chunk);
    const uint64_t band = fp8_min(step.rows, extent.rows);
    const double density = bytes_per_element(chunk);
    const double row_bytes = density * (double)extent.cols;
    // A single row is contiguous anyway, so there is no gain in keeping it whole.
    const double most = (double)(band == 1 && !needs_whole_rows(chunk) ? wanted : room);
    if (extent.cols == chunk->task->cols && row_bytes * (double)band <= most &&
        frame(chunk, band, extent.cols) <= room) {
        uint64_t rows = in_steps((double)wanted / row_bytes, step.rows, extent.rows);
        if (needs_whole_rows(chunk) && step.rows == 1)
            rows = fp8_min(fp8_round_up(rows, FP8_BAND), extent.rows);
        while (frame(chunk, rows, extent.cols) > room)
            rows = in_steps((double)rows * 0.75, step.rows, extent.rows);
        return;
    }
    uint64_t cols = in_steps(most / density / (double)band, step.cols, extent.cols);
    while (frame(chunk, band, cols) > room && cols > step.cols)
        cols = in_steps((double)cols * 0.75, step.cols, extent.cols);
}

bool fp8_chunk_advance(Fp8Position *position, const Fp8Chunk *chunk) {
    position->col += chunk->cols;
    if (position->col < chunk->task->cols)
        return true;
    *position = (Fp8Position){position->row + chunk->rows, 0};
    if (position->row < chunk->task->rows)
        return true;
    position->row = 0;
    return false;
}

bool fp8_chunk_holds_blocks(const Fp8Task *task, size_t room) {
    const Fp8Block block = task->output.weight->block;
    const uint64_t input_period = rows_in_matrix(&task->operands[0], 0);
    const bool splits_block = input_period < task->rows &&
                              input_period != task->output.weight->matrix_rows &&
                              input_period % block.rows;
    if (splits_block || block.rows * block.cols > LARGEST_BLOCK_IN_CHUNK)
        return false;
    Fp8Chunk chunk = {.task = task, .phase = FP8_PHASE_MAIN};
    const Fp8Block step = granule(&chunk);
    // The margin is for chunks that straddle more of the input's blocks than the first one does.
    return frame(&chunk, fp8_min(step.rows, task->rows), fp8_min(step.cols, task->cols)) <=
           room / 4 * 3;
}
