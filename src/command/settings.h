// Everything that the command line says.
#pragma once

#include "adapter/adapter.h"
#include "exec/pool.h"
#include "output/destination.h"
#include "plan/input.h"

typedef struct {
    Fp8Request request; // its container and gzip are the options', not yet an output's
    Fp8PoolOptions pool;
    Fp8OutputOptions output;
    Fp8Strings inputs;
    Fp8AdapterChoices adapters;
    const Fp8Dtype *dtype;
    Fp8Shape shape;
    bool has_shape, has_split;
    bool measure, has_max_error, has_keep_above;
    double max_error, keep_above;

    const char *calibration, *report, *html; // NULL unless given
    bool no_report, json, quiet;
    Fp8Findings warnings; // about the command line itself
} Fp8Settings;

// False for a dry run that headers alone can answer.
static inline bool fp8_settings_read_data(const Fp8Settings *settings) {
    return !settings->output.dry_run || settings->measure || settings->has_keep_above ||
           settings->has_max_error;
}
