// The record of a finished shard, by which --resume knows that it can be kept. Records are scratch:
// one from another version of fp8conv simply does not match.
#ifndef FP8_RUN_RECORD_H
#define FP8_RUN_RECORD_H

#include "base/system.h"
#include "plan/plan.h"

// Of all that decides the output's bytes.
uint64_t fp8_record_fingerprint(const Fp8Output *output);

// The output has its fingerprint and digest by now.
bool fp8_record_write(const char *path, const Fp8Output *output, Fp8Error *error);

// Whether the record is of this plan and these inputs, and the shard still has the recorded bytes.
// If so, the output's tasks get their figures back.
bool fp8_record_restore(Fp8Output *output, const char *path, const char *shard_path,
                        const Fp8Cancel *cancel);

#endif
