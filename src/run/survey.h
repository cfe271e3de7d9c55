// Settles scales that span more than one piece: a tensor's, one that fused partners share, NVFP4's
// outer scale, and those of very large blocks. The scheduler's lock guards a survey until its pass
// is FP8_PASS_MAIN; it never changes after that.
#ifndef FP8_RUN_SURVEY_H
#define FP8_RUN_SURVEY_H

#include "run/piece.h"

typedef struct Fp8Survey {
    Fp8Task *leader;
    Fp8Pass pass;
    Fp8Task *task; // whose pieces come next; NULL once all of this pass's are out
    Fp8Position at;
    size_t pending;

    size_t blocks;           // 0 if only the outer scale is sought
    uint64_t block_elements; // of all partners together
    uint32_t *amax_bits;
    uint64_t *errors; // FP8_MAX_CANDIDATES for each block, if there is a search
    uint8_t *scales;  // as they are stored
    float outer_scale;
} Fp8Survey;

// Gives a survey to a quantizing task, and to its partners, if pieces of `room` bytes need one.
bool fp8_survey_attach(Fp8Task *task, Fp8Arena *arena, size_t room);

// `piece` was cut at the survey's position, and is being handed out.
void fp8_survey_advance(Fp8Survey *survey, const Fp8Piece *piece);
void fp8_survey_record(Fp8Survey *survey, const Fp8Piece *piece, const Fp8Result *result);

void fp8_survey_fill(const Fp8Survey *survey, const Fp8Window *scales);

// Writes a task's share of what the survey found.
bool fp8_survey_write(Fp8Writer *writer, const Fp8Task *task, Fp8Error *error);

#endif
