// What all commands do with an input.
#include "run/invocation.h"

Fp8ReadOptions fp8_invocation_read_options(const Fp8Invocation *invocation, Fp8Need need) {
    const Fp8Settings *settings = invocation->settings;
    return (Fp8ReadOptions){.need = need,
                            .dtype = settings->dtype,
                            .shape = settings->has_shape ? &settings->shape : NULL,
                            .threads = fp8_engine_threads(invocation->runner.engine),
                            .cancel = invocation->runner.cancel};
}

// The paths have been compared already, but a link in the input may lead anywhere.
static bool check_report_path(const char **path, const Fp8Model *model, Fp8Error *error) {
    struct stat status;
    if (!*path || fp8_equal(*path, "-") || stat(*path, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    const Fp8File *file = fp8_model_file_at(model, &status);
    if (!file)
        return true;
    (void)(FP8_FAIL_USAGE(error, "a report here would overwrite the input %s; choose another path",
                          file->path) ||
           FP8_LOCATE(error, *path, NULL));
    *path = NULL;
    return false;
}

bool fp8_invocation_open_input(Fp8Input *input, Fp8Invocation *invocation, Fp8InputRecord *record,
                               Fp8Arena *arena, const Fp8ReadOptions *options) {
    const bool opened = fp8_input_open(input, arena, record->input, options);
    const bool report_is_safe =
        check_report_path(&invocation->settings->report, &input->model, arena->error);
    return check_report_path(&invocation->settings->html, &input->model, arena->error) &&
           report_is_safe && opened && fp8_report_describe_input(invocation->report, record, input);
}
