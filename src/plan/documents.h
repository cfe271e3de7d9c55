// The config files of an output folder.
#pragma once

#include "plan/plan.h"

// Adds the name and text of each for one checkpoint, and adds to the plan's notes and to the files
// that it supersedes. With `keeps`, the input's quantization goes into the output.
bool fp8_plan_documents(Fp8Pairs *documents, Fp8Plan *plan, const Fp8Planning *planning,
                        size_t checkpoint, bool keeps);
