#include "run/piece.h"

#include "backend/gpu.h"
#include "base/checked.h"

// A GPU gives a block to one team of threads, so larger blocks are faster in two passes.
enum { LARGEST_BLOCK_IN_PIECE = 1 << 18 };

static const Fp8Plane factor_plane = {.format = FP8_F32, .cols = 1};

size_t fp8_piece_window_bytes(const Fp8Window *window) {
    if (!window->plane)
        return 0;
    return fp8_round_up(window->rows * fp8_window_pitch(window) + FP8_BUFFER_PADDING,
                        FP8_BUFFER_ALIGNMENT);
}

bool fp8_piece_is_for_device(const Fp8Piece *piece) {
    const Fp8TaskKind kind = piece->task->kind;
    return piece->pass != FP8_PASS_AMAX && (kind == FP8_TASK_CONVERT || kind == FP8_TASK_QUANTIZE);
}

bool fp8_piece_writes(const Fp8Piece *piece, int window) {
    return piece->windows[window].plane &&
           (window == FP8_OUT || (window == FP8_OUT_SCALES && !piece->scales_known));
}

static Fp8Window codes_window(const Fp8Operand *operand, Fp8Position at, uint32_t rows,
                              uint32_t cols) {
    const Fp8Plane *plane = &operand->weight->codes;
    const uint64_t col = operand->col + at.col;
    const bool whole_bytes = fp8_packed_bytes(plane->format, FP8_UNIT) % FP8_UNIT == 0;
    const uint32_t skip = whole_bytes ? 0 : col % FP8_UNIT;
    return (Fp8Window){plane, operand->row + at.row, col - skip, rows, cols + skip, skip, NULL};
}

static Fp8Window scales_window(const Fp8Operand *operand, const Fp8Piece *piece) {
    const Fp8Weight *weight = operand->weight;
    if (!weight->scales.tensor)
        return (Fp8Window){0};
    const uint64_t row = operand->row + piece->at.row;
    const uint64_t col = operand->col + piece->at.col;
    Fp8Window window = {.plane = &weight->scales,
                        .row = fp8_weight_scale_row(weight, row),
                        .col = col / weight->block.cols};
    window.rows = (uint32_t)(fp8_weight_scale_row(weight, row + piece->rows - 1) - window.row + 1);
    window.cols = (uint32_t)((col + piece->cols - 1) / weight->block.cols - window.col + 1);
    return window;
}

// Sets the size, and returns the buffer that it takes.
static size_t frame(Fp8Piece *piece, uint64_t rows, uint64_t cols) {
    const Fp8Task *task = piece->task;
    Fp8Window *windows = memset(piece->windows, 0, sizeof piece->windows);
    piece->rows = (uint32_t)rows;
    piece->cols = (uint32_t)cols;
    const bool interleaved = task->pairing == FP8_PAIRED_INTERLEAVED;
    const bool together = interleaved || (task->pairing == FP8_PAIRED_BESIDE && cols == task->cols);
    windows[FP8_IN] =
        codes_window(&task->in, (Fp8Position){piece->at.row, piece->at.col << interleaved},
                     piece->rows, piece->cols << together);
    windows[FP8_IN_SCALES] = task->factor != 0
                                 ? (Fp8Window){.plane = &factor_plane, .rows = 1, .cols = 1}
                                 : scales_window(&task->in, piece);
    if (task->second.weight && !together) {
        windows[FP8_SECOND] = codes_window(&task->second, piece->at, piece->rows, piece->cols);
        windows[FP8_SECOND_SCALES] = scales_window(&task->second, piece);
    }
    if (task->out.weight && piece->pass == FP8_PASS_MAIN)
        windows[FP8_OUT] = codes_window(&task->out, piece->at, piece->rows, piece->cols);
    if (task->out.weight && piece->pass != FP8_PASS_AMAX)
        windows[FP8_OUT_SCALES] = scales_window(&task->out, piece);
    piece->bytes = piece->scratch_bytes = 0;
    for (int i = 0; i < FP8_WINDOWS; i++) {
        if (!windows[i].plane)
            continue;
        // A copy is written from where it was read.
        if (i != FP8_OUT || task->kind != FP8_TASK_COPY)
            piece->bytes += fp8_piece_window_bytes(&windows[i]);
        piece->scratch_bytes = fp8_max(piece->scratch_bytes, fp8_window_scratch_bytes(&windows[i]));
    }
    return piece->bytes + piece->scratch_bytes;
}

static double bytes_per_element(const Fp8Piece *piece) {
    const Fp8Task *task = piece->task;
    const bool writes = piece->pass == FP8_PASS_MAIN && task->kind != FP8_TASK_COPY;
    const Fp8Weight *weights[] = {task->in.weight, task->second.weight,
                                  writes ? task->out.weight : NULL};
    double bytes = 0;
    for (size_t i = 0; i < FP8_COUNT(weights); i++) {
        const Fp8Weight *weight = weights[i];
        if (weight)
            bytes += (double)fp8_packed_bytes(weight->codes.format, FP8_UNIT) / FP8_UNIT;
        if (weight && weight->scales.tensor)
            bytes += (double)fp8_packed_bytes(weight->scales.format, 1) /
                     ((double)weight->block.rows * (double)weight->block.cols);
    }
    return bytes;
}

// What a piece's size must be a multiple of, but for the edges.
static Fp8Block granule(const Fp8Piece *piece) {
    const Fp8Weight *out = piece->task->out.weight;
    if (!out || piece->pass != FP8_PASS_MAIN)
        return (Fp8Block){1, FP8_UNIT};
    Fp8Block block = out->scales.tensor && !piece->scales_known ? out->block : (Fp8Block){1, 1};
    if (out->scales.tiled || out->codes.tiled)
        block = (Fp8Block){FP8_TILE_ROWS, block.cols * FP8_TILE_COLS};
    while (block.cols % FP8_UNIT)
        block.cols *= 2;
    return block;
}

// Blocks and transposition start afresh in each matrix of a stack, which a kernel cannot follow.
static uint64_t rows_in_matrix(const Fp8Operand *operand, uint64_t row) {
    const Fp8Weight *weight = operand->weight;
    const bool ragged = weight && weight->scales.tensor && weight->matrix_rows % weight->block.rows;
    const uint64_t period = ragged   ? weight->matrix_rows
                            : weight ? weight->codes.transposed_rows
                                     : 0;
    return period ? period - (operand->row + row) % period : UINT64_MAX;
}

static Fp8Block largest_extent(const Fp8Piece *piece) {
    const Fp8Task *task = piece->task;
    const Fp8Position at = piece->at;
    Fp8Block extent = {task->rows - at.row, task->cols - at.col};
    const Fp8Operand *operands[] = {&task->in, &task->second, &task->out};
    for (size_t i = 0; i < FP8_COUNT(operands); i++)
        extent.rows = fp8_min(extent.rows, rows_in_matrix(operands[i], at.row));
    if (piece->pass != FP8_PASS_MAIN && piece->scales_known) {
        const Fp8Weight *out = task->out.weight;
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

void fp8_piece_cut(Fp8Piece *piece, size_t wanted, size_t room) {
    const Fp8Block extent = largest_extent(piece);
    const Fp8Block step = granule(piece);
    const uint64_t band = fp8_min(step.rows, extent.rows);
    const double density = bytes_per_element(piece);
    const double row_bytes = density * (double)extent.cols;
    // A single row is contiguous anyway, so there is no gain in keeping it whole.
    const double most = (double)(band == 1 ? wanted : room);
    if (extent.cols == piece->task->cols && row_bytes * (double)band <= most &&
        frame(piece, band, extent.cols) <= room) {
        uint64_t rows = in_steps((double)wanted / row_bytes, step.rows, extent.rows);
        while (frame(piece, rows, extent.cols) > room)
            rows = in_steps((double)rows * 0.75, step.rows, extent.rows);
        return;
    }
    uint64_t cols = in_steps(most / density / (double)band, step.cols, extent.cols);
    while (frame(piece, band, cols) > room && cols > step.cols)
        cols = in_steps((double)cols * 0.75, step.cols, extent.cols);
}

bool fp8_piece_advance(Fp8Position *position, const Fp8Piece *piece) {
    position->col += piece->cols;
    if (position->col < piece->task->cols)
        return true;
    *position = (Fp8Position){position->row + piece->rows, 0};
    if (position->row < piece->task->rows)
        return true;
    position->row = 0;
    return false;
}

bool fp8_piece_holds_blocks(Fp8Task *task, size_t room) {
    const Fp8Block block = task->out.weight->block;
    const uint64_t input_period = rows_in_matrix(&task->in, 0);
    const bool splits_block = input_period < task->rows &&
                              input_period != task->out.weight->matrix_rows &&
                              input_period % block.rows;
    if (splits_block || block.rows * block.cols > LARGEST_BLOCK_IN_PIECE)
        return false;
    Fp8Piece piece = {.task = task, .pass = FP8_PASS_MAIN};
    const Fp8Block step = granule(&piece);
    // The margin is for pieces that straddle more of the input's blocks than the first one does.
    return frame(&piece, fp8_min(step.rows, task->rows), fp8_min(step.cols, task->cols)) <=
           room / 4 * 3;
}
