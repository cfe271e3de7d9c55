// --measure: trial runs of the main formats, which quantize without writing.
#pragma once

#include "command/invocation.h"

// Adds the request's own recipe, whose plan has been run, and then the main formats to the report.
bool fp8_trial_formats(const Fp8Invocation *invocation, const Fp8Input *input,
                       const Fp8Request *request, const Fp8Plan *own,
                       const Fp8Results *own_results);
