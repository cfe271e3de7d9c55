// Cuts a task into pieces that fit a worker's buffer.
#ifndef FP8_RUN_PIECE_H
#define FP8_RUN_PIECE_H

#include "plan/plan.h"
#include "run/window.h"

// A scale that spans more than a piece is settled by passes before the main one.
typedef enum { FP8_PASS_AMAX, FP8_PASS_SEARCH, FP8_PASS_MAIN } Fp8Pass;

enum { FP8_IN, FP8_IN_SCALES, FP8_SECOND, FP8_SECOND_SCALES, FP8_OUT, FP8_OUT_SCALES, FP8_WINDOWS };

typedef struct {
    uint64_t row, col;
} Fp8Position;

typedef struct {
    Fp8Task *task;
    Fp8Pass pass;
    bool scales_known; // the output's scales come from those passes, not from this piece
    Fp8Position at;
    uint32_t rows, cols;
    Fp8Window windows[FP8_WINDOWS];
    size_t bytes, scratch_bytes; // of buffer
    float outer_scales[2];       // of the two inputs, once they are read
} Fp8Piece;

enum { FP8_SMALLEST_BUFFER = 256 << 10 }; // holds a piece of any task

// Completes a piece whose first four fields are set: of about `wanted` bytes, or up to `room` if
// that keeps rows whole.
void fp8_piece_cut(Fp8Piece *piece, size_t wanted, size_t room);

// Moves past the piece. False at the end of the task, with the position back at the start.
bool fp8_piece_advance(Fp8Position *position, const Fp8Piece *piece);

// Whether a task's pieces can hold whole blocks, and so find their own scales.
bool fp8_piece_holds_blocks(Fp8Task *task, size_t room);

size_t fp8_piece_window_bytes(const Fp8Window *window); // padded and aligned
bool fp8_piece_is_for_device(const Fp8Piece *piece);    // else only the CPU can do it
bool fp8_piece_writes(const Fp8Piece *piece, int window);

#endif
