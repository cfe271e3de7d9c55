// Notes or refuses a plan that will not do what its user hopes.
#pragma once

#include "plan/plan.h"

bool fp8_advise(Fp8Plan *plan, const Fp8Planning *planning);

// Fails if the request has statistics, and they are for none of the plan's weights.
bool fp8_check_calibration_used(const Fp8Plan *plan, const Fp8Request *request, Fp8Error *error);
