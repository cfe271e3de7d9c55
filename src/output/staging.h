// Where an output is put together: the locked folder .NAME.partial beside it. Nothing in there has
// its final name until everything is complete.
#pragma once

#include "io/sink.h"
#include "output/destination.h"
#include "plan/results.h"

typedef struct Fp8Staging Fp8Staging;

// Takes the lock. Close the staging in either case.
bool fp8_staging_open(Fp8Staging **staging, Fp8Arena *arena, const Fp8Destination *destination,
                      const Fp8OutputOptions *options);

// Where the figures of a trial run of this output are kept, as a record. NULL for a stream.
const char *fp8_staging_trial_path(const Fp8Staging *staging, Fp8Arena *arena,
                                   const Fp8Output *output);

// Marks the outputs that are another part's or finished already, and checks the free space. Returns
// the sinks for the others, or NULL.
Fp8SinkSet *fp8_staging_prepare(Fp8Staging *staging, const Fp8Plan *plan, Fp8Results *results,
                                unsigned threads, const Fp8Cancel *cancel);

// Gives the output its name. A part publishes nothing.
bool fp8_staging_publish(Fp8Staging *staging);

// Removes the folder, unless it is a part's, or `may_resume` and it holds a finished shard. Returns
// its path if it stays, else NULL. `leftover` gets a message if something could not be removed.
// Accepts NULL.
const char *fp8_staging_close(Fp8Staging *staging, bool may_resume, Fp8Error *leftover);
