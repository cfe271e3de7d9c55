// Everything that the command line says.
#ifndef FP8_RUN_SETTINGS_H
#define FP8_RUN_SETTINGS_H

#include "plan/input.h"
#include "plan/request.h"
#include "run/engine.h"

typedef struct {
    Fp8Request request; // its container and gzip are the options', not yet an output's
    Fp8EngineOptions engine;
    Fp8Strings inputs;
    const char *output; // NULL for the default
    const Fp8Dtype *dtype;
    Fp8Shape shape;
    bool has_shape, has_split;
    bool force, resume, sync, dry_run, measure;
    uint64_t part, parts; // 0 without --part
    bool has_max_error, has_keep_above;
    double max_error, keep_above;

    const char *report, *html; // NULL unless given
    bool no_report, json, quiet;
} Fp8Settings;

// False for a dry run that headers alone can answer.
static inline bool fp8_settings_read_data(const Fp8Settings *settings) {
    return !settings->dry_run || settings->measure || settings->has_keep_above ||
           settings->has_max_error;
}

#endif
