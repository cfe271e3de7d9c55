// The figures that reports derive from a kernel's sums.
#pragma once

#include "kernels/op.h"

// Infinite if a tensor of zeros got an error, or a finite value was stored as NaN or Inf.
static inline double fp8_relative_error(const Fp8Stats *stats) {
    // Only f64 has errors whose squares vanish, and values that small are lost whole.
    if (stats->error_squares == 0)
        return stats->max_error > 0;
    const double ratio = stats->error_squares / stats->signal_squares;
    return isnan(ratio) ? (double)INFINITY : sqrt(ratio);
}

static inline double fp8_snr_db(const Fp8Stats *stats) {
    return 20 * log10(1 / fp8_relative_error(stats));
}
