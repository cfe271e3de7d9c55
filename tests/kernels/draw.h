// Random samples of each kind of job. A seed always gives the same one.
#pragma once

#include "tests/kernels/sample.h"

typedef Sample Draw(uint64_t seed);

Draw draw_cast, draw_quantize, draw_given_scales, draw_dequantize, draw_requantize;
Draw draw_search, draw_screened, draw_search_totals, draw_stochastic, draw_swiglu, draw_scan,
    draw_compare;
Draw draw_calibrated, draw_merge, draw_known, draw_recoded;
