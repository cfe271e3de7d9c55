// The record of a finished shard, by which --resume knows that it can be kept. Records are scratch:
// one from another version of fp8conv simply does not match.
#pragma once

#include "base/system.h"
#include "io/digest.h"
#include "plan/results.h"

bool fp8_resume_write(const char *path, const Fp8Output *output, Fp8Digest digest,
                      const Fp8Results *results, Fp8Error *error);

// Whether the record is of this plan and these inputs, and the shard still has the recorded bytes.
// If so, the output's tasks get their figures back. A trial run has no `shard_path`.
bool fp8_resume_restore(Fp8Results *results, const Fp8Output *output, const char *path,
                        const char *shard_path, const Fp8Cancel *cancel);
