// Tells which engines will fail on a plan, and what they would load instead.
#pragma once

#include "plan/plan.h"

// Sets the plan's verdicts, and adds to its notes.
bool fp8_advise_on_engines(Fp8Plan *plan, const Fp8Planning *planning);

// Adds the caveats, and what is untested in an engine that --for names.
bool fp8_note_doubts(Fp8Findings *notes, const Fp8Planning *planning, const Fp8Verdicts *verdicts);
