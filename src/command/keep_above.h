// --keep-above: a run that only measures, to find the weights that stay wide.
#pragma once

#include "command/invocation.h"
#include "output/staging.h"

// Sets the request's `kept_wide`. With a staging, a --part measures only what its shards depend on,
// and leaves its figures there for the final run.
bool fp8_find_kept_wide(Fp8Request *request, const Fp8Invocation *invocation, Fp8Arena *arena,
                        const Fp8Input *input, const Fp8Staging *staging);
