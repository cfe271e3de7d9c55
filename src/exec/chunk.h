// Cuts a task into chunks that fit a worker's buffer.
#pragma once

#include "exec/region.h"
#include "plan/task.h"

// A scale that spans more than a chunk is found by a scale pass, in the phases before the main one.
typedef enum { FP8_PHASE_AMAX, FP8_PHASE_SEARCH, FP8_PHASE_MAIN } Fp8Phase;

enum {
    FP8_IN,
    FP8_IN_SCALES,
    FP8_SECOND,
    FP8_SECOND_SCALES,
    FP8_OUT,
    FP8_OUT_SCALES,
    FP8_SUMS, // of the input and its delta
    FP8_REGIONS
};

typedef struct {
    uint64_t row, col;
} Fp8Position;

typedef struct {
    const Fp8Task *task;
    Fp8Phase phase;
    struct Fp8ScalePass *scale_pass; // may be NULL
    uint64_t known_block_elements;   // 0 unless that pass finds the output's scales
    Fp8Position at;
    uint32_t rows, cols;
    Fp8Region regions[FP8_REGIONS];
    size_t bytes, scratch_bytes; // of buffer
    const uint8_t *statistics;   // once they are loaded
    const float *factors;        // likewise
    float
        global_scales[FP8_MAX_OPERANDS + 1]; // of the operands, once they are read, and the output
} Fp8Chunk;

enum { FP8_SMALLEST_BUFFER = 256 << 10 }; // holds a chunk of any task

// Completes a chunk whose fields up to `at` are set: of about `wanted` bytes, or up to `room` if
// that keeps rows whole.
void fp8_chunk_cut(Fp8Chunk *chunk, size_t wanted, size_t room);

// Moves past the chunk. False at the end of the task, with the position back at the start.
bool fp8_chunk_advance(Fp8Position *position, const Fp8Chunk *chunk);

// Whether a task's chunks can hold whole blocks, and so find their own scales.
bool fp8_chunk_holds_blocks(const Fp8Task *task, size_t room);

const Fp8Moments *fp8_chunk_moments(const Fp8Chunk *chunk); // NULL if it needs none
size_t fp8_chunk_region_bytes(const Fp8Region *region);     // padded and aligned
bool fp8_chunk_is_for_device(const Fp8Chunk *chunk);        // else only the CPU can do it
bool fp8_chunk_writes(const Fp8Chunk *chunk, int region);
