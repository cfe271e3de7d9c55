// The passes that lead from a target to the output's files.
#pragma once

#include "plan/plan.h"

// The plan has its descriptions, and nothing else yet.
bool fp8_plan_for_target(Fp8Plan *plan, const Fp8Planning *planning, const Fp8Target *target);

// Of all the weight files, with their headers.
uint64_t fp8_weight_file_bytes(const Fp8Plan *plan);
