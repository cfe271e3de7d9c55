// Notes or refuses a plan that will not do what its user hopes.
#pragma once

#include "plan/plan.h"

bool fp8_advise(Fp8Plan *plan, const Fp8Planning *planning);
