// Finds scales that span more than one chunk: a tensor's, one that fused partners share, NVFP4's
// global scale, and those of very large blocks. The executor's lock guards a pass until its phase
// is FP8_PHASE_MAIN; it never changes after that.
#pragma once

#include "exec/chunk.h"

typedef struct Fp8ScalePass {
    Fp8Tasks members;
    Fp8Phase phase;
    size_t member; // whose chunks come next; their count once all of this phase's are out
    Fp8Position at;
    size_t pending;

    size_t blocks;           // 0 if only the global scale is sought
    uint64_t block_elements; // of all partners together
    uint32_t *amax_bits;
    uint64_t *errors; // FP8_MAX_CANDIDATES for each block, if there is a search
    uint8_t *scales;  // as they are stored
    float global_scale;
} Fp8ScalePass;

// Gives a pass to a quantizing task, and to its partners, if chunks of `room` bytes need one.
// `passes` go by the tasks' indexes.
bool fp8_scale_pass_attach(Fp8ScalePass **passes, const Fp8Task *task, Fp8Arena *arena,
                           size_t room);

// A chunk that is yet to be cut. `pass` may be NULL.
Fp8Chunk fp8_scale_pass_chunk(Fp8ScalePass *pass, const Fp8Task *task, Fp8Position at);

// `chunk` was cut at the pass's position, and is being handed out.
void fp8_scale_pass_advance(Fp8ScalePass *pass, const Fp8Chunk *chunk);
void fp8_scale_pass_add(Fp8ScalePass *pass, const Fp8Chunk *chunk, const Fp8OpResult *result);

void fp8_scale_pass_fill(const Fp8ScalePass *pass, const Fp8Region *scales);

// Writes a weight's share of what the pass found.
bool fp8_scale_pass_write(Fp8Sink *sink, const Fp8ScalePass *pass, const Fp8Weight *out,
                          Fp8Error *error);
