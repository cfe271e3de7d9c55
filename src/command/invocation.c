// What all commands do with an input.
#include "command/invocation.h"

#include "calibration/open.h"
#include "command/report_guard.h"
#include "io/files.h"
#include "plan/patterns.h"

Fp8ReadOptions fp8_invocation_read_options(const Fp8Invocation *invocation, Fp8Need need) {
    const Fp8Settings *settings = invocation->settings;
    return (Fp8ReadOptions){.need = need,
                            .dtype = settings->dtype,
                            .shape = settings->has_shape ? &settings->shape : NULL,
                            .calibration = settings->calibration,
                            .cancel = invocation->runner.cancel,
                            .hub = invocation->hub};
}

// A refused path is forgotten, since a failed run writes its reports too.
static bool check_report_path(const char **path, const Fp8Model *model, Fp8Error *error) {
    if (fp8_report_guard_from_links(*path, model, error))
        return true;
    *path = NULL;
    return false;
}

static bool remember_files(Fp8Invocation *invocation, const Fp8Model *model) {
    for (size_t i = 0; i < model->opened.count; i++) {
        const Fp8Source *source = model->opened.items[i]->source;
        if (source && !FP8_APPEND(invocation->report->arena, invocation->files_opened,
                                  *fp8_source_status(source)))
            return false;
    }
    return true;
}

bool fp8_invocation_has_opened(const Fp8Invocation *invocation, const char *path) {
    struct stat status;
    bool found = false;
    if (stat(path, &status) == 0)
        for (size_t i = 0; i < invocation->files_opened.count; i++)
            found |= fp8_same_file(&status, &invocation->files_opened.items[i]);
    return found;
}

bool fp8_invocation_open_input(Fp8Input *input, Fp8Invocation *invocation, Fp8InputReport *entry,
                               Fp8Arena *arena, const Fp8ReadOptions *options) {
    arena->cancel = options->cancel;
    const bool opened = fp8_input_open(input, arena, entry->input, options);
    const char *commit = fp8_entry_commit(options->hub, entry->input);
    entry->commit = commit ? fp8_arena_string(invocation->report->arena, commit) : NULL;
    if (opened)
        fp8_patterns_mark(&invocation->settings->request, input);
    const bool remembered = remember_files(invocation, &input->model);
    invocation->inputs_opened += remembered;
    const bool report_is_safe =
        check_report_path(&invocation->settings->report, &input->model, arena->error);
    return check_report_path(&invocation->settings->html, &input->model, arena->error) &&
           report_is_safe && opened && remembered &&
           fp8_report_fill_input(invocation->report, entry, input);
}

bool fp8_invocation_open_calibration(Fp8Calibration *calibration, Fp8Request *request,
                                     const Fp8Invocation *invocation, Fp8Arena *arena,
                                     const Fp8Input *input) {
    const char *path = invocation->settings->calibration;
    request->calibration = path ? calibration : NULL;
    return !path || fp8_calibration_open(calibration, arena, path, input->contents,
                                         input->model.is_folder, input->model.options);
}
