// Trial runs, which quantize without writing.
#pragma once

#include "command/invocation.h"

// Sets request->kept_wide to the weights whose error is above --keep-above.
bool fp8_trial_kept_wide(Fp8Request *request, const Fp8Invocation *invocation, Fp8Arena *arena,
                         const Fp8Input *input);

// Adds the request's own recipe, whose plan has been run, and then the main formats to the report.
bool fp8_trial_formats(const Fp8Invocation *invocation, const Fp8Input *input,
                       const Fp8Request *request, const Fp8Plan *own,
                       const Fp8Results *own_results);
