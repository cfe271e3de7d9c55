#include "tests/kernels/expect.h"

#include <float.h>
#include <stdio.h>

#include "tests/kernels/oracle.h"

Run run_in(Backend *backend, const Sample *sample) {
    Room room = backend_room(backend);
    Run run = {.op = build_sample(&room, sample)};
    run.result = run_op(backend, &run.op, room);
    return run;
}

void add_element(Fp8Stats *stats, double original, double stored) {
    if (!isfinite(original)) {
        stats->nonfinite++;
        return;
    }
    const double error = isfinite(stored) ? fabs(original - stored) : INFINITY;
    stats->error_squares += error * error;
    stats->signal_squares += original * original;
    stats->max_error = fmax(stats->max_error, error);
    stats->underflowed += original != 0 && stored == 0;
}

float nearest_f32(double value) {
    return isfinite(value) ? (float)fmax(-FLT_MAX, fmin(value, FLT_MAX)) : (float)value;
}

bool codes_and_statistics_are_right(const Run *run) {
    const Fp8Op *op = &run->op;
    const Fp8Format format = op->out.codec.format;
    Fp8Stats expected = {0};
    for (uint32_t row = 0; row < op->rows; row++)
        for (uint32_t col = 0; col < op->cols; col++) {
            const double original = oracle_value(&op->in, row, col);
            const double quotient =
                op->out.scales.data
                    ? nearest_f32(original) / oracle_scale(&op->out.scales, row, col)
                    : original;
            add_element(&expected, original, oracle_value(&op->out, row, col));
            if (!isfinite(original) || format == FP8_F64)
                continue;
            const bool overflows = oracle_overflows(format, quotient);
            expected.saturated += overflows;
            if (!(overflows && op->overflow == FP8_OVERFLOW_NONFINITE) &&
                read_code(&op->out, row, col) != oracle_encode(format, quotient)) {
                printf("# the code at %u, %u is wrong\n", row, col);
                return false;
            }
        }
    return stats_agree(&run->result.stats, &expected);
}

void check_run(const Sample *sample, const Run *run, bool (*is_right)(const Run *)) {
    if (!is_right(run)) {
        print_sample(sample);
        fail_msg("the oracle disagrees");
    }
}

void check_samples(Draw *draw, bool (*is_right)(const Run *)) {
    for (uint64_t seed = 0; seed < SAMPLES / sample_divisor; seed++) {
        const Sample sample = draw(seed);
        const Run run = run_in(&tested, &sample);
        check_run(&sample, &run, is_right);
    }
}
