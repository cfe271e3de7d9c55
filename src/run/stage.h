// Where an output is put together: the locked folder .NAME.partial beside it. Nothing in there has
// its final name until everything is complete.
#ifndef FP8_RUN_STAGE_H
#define FP8_RUN_STAGE_H

#include "plan/plan.h"
#include "run/destination.h"

typedef struct Fp8Stage Fp8Stage;

// Takes the lock. Close the stage in either case.
bool fp8_stage_open(Fp8Stage **stage, Fp8Arena *arena, const Fp8Destination *destination,
                    const Fp8Settings *settings);

// Marks the plan's outputs that are another part's or finished already, and checks the free space.
bool fp8_stage_prepare(Fp8Stage *stage, Fp8Plan *plan, unsigned threads, const Fp8Cancel *cancel);

bool fp8_stage_is_direct(const Fp8Stage *stage);
bool fp8_stage_keeps_record(const Fp8Stage *stage, const Fp8Output *output); // so it needs a digest

// From any thread. The descriptor is the caller's to close, before finishing the file.
bool fp8_stage_open_file(const Fp8Stage *stage, const Fp8Output *output, int *fd, Fp8Error *error);
bool fp8_stage_finish_file(Fp8Stage *stage, const Fp8Output *output, Fp8Error *error);
bool fp8_stage_locate(const Fp8Stage *stage, const Fp8Output *output, Fp8Error *error); // false

// Gives the output its name. A part publishes nothing.
bool fp8_stage_publish(Fp8Stage *stage, const Fp8Plan *plan);

// Removes the folder, unless it is a part's, or `may_resume` and it holds a finished shard. Returns
// its path if it stays, else NULL. Accepts NULL.
const char *fp8_stage_close(Fp8Stage *stage, bool may_resume);

#endif
