#include "command/report_guard.h"

#include <unistd.h>

#include "io/files.h"

static bool overlaps(bool *found, Fp8Arena *arena, const char *path, const char *other) {
    struct stat statuses[2];
    const char *resolved = fp8_path_written_through(arena, path);
    const char *parent = fp8_path_parent(arena, path);
    parent = parent ? fp8_path_resolve(arena, parent) : NULL;
    const char *root = fp8_path_resolve(arena, other);
    if (!resolved || !parent || !root)
        return false;
    const int found_other =
        fp8_equal(other, "-") ? fstat(STDIN_FILENO, &statuses[1]) : stat(other, &statuses[1]);
    *found = fp8_path_is_within(resolved, root) || fp8_path_is_within(parent, root) ||
             (found_other == 0 && stat(path, &statuses[0]) == 0 &&
              fp8_same_file(&statuses[0], &statuses[1]));
    return true;
}

bool fp8_lies_on_input(bool *found, Fp8Arena *arena, const char *path, const char *input) {
    const char *root = fp8_model_root(arena, input);
    return root && overlaps(found, arena, path, root);
}

static bool fail_report(const char *path, const char *harmed, Fp8Error *error) {
    return FP8_FAIL_USAGE(
               error, "a report here would overwrite, or lie inside, the %s; choose another path",
               harmed) ||
           FP8_LOCATE(error, path, NULL);
}

static bool check_report_spares_output(const char *path, Fp8Arena *arena, const char *output) {
    bool found = false;
    return (fp8_is_written_in_place(output) || overlaps(&found, arena, path, output)) &&
           (!found || fail_report(path, "output", arena->error));
}

bool fp8_report_guard(const char *path, Fp8Arena *arena, const Fp8Settings *settings) {
    const bool writes = fp8_command_writes(settings->request.command);
    bool on_calibration = false;
    if (settings->calibration && !overlaps(&on_calibration, arena, path, settings->calibration))
        return false;
    if (on_calibration)
        return fail_report(path, "calibration file", arena->error);
    for (size_t i = 0; i < settings->adapters.count; i++) {
        const char *adapter = settings->adapters.items[i].path;
        const char *folder = fp8_is_folder(adapter) ? adapter : fp8_path_parent(arena, adapter);
        const char *config = folder ? fp8_path_join(arena, folder, FP8_PEFT_CONFIG) : NULL;
        bool on_adapter = false;
        if (!config || !overlaps(&on_adapter, arena, path, adapter) ||
            (!on_adapter && !overlaps(&on_adapter, arena, path, config)))
            return false;
        if (on_adapter)
            return fail_report(path, "adapter", arena->error);
    }
    for (size_t i = 0; i < settings->inputs.count; i++) {
        const char *input = settings->inputs.items[i];
        Fp8Destination destination;
        bool on_input = false;
        if (!fp8_lies_on_input(&on_input, arena, path, input) ||
            (writes && !fp8_destination_name(&destination, arena, &settings->output,
                                             &settings->request, input, NULL)))
            return false;
        if (on_input)
            return fail_report(path, "input", arena->error);
        if (writes && !check_report_spares_output(path, arena, destination.path))
            return false;
    }
    return true;
}

bool fp8_report_guard_from_links(const char *path, const Fp8Model *input, Fp8Error *error) {
    struct stat status;
    if (!path || fp8_equal(path, "-") || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    const Fp8File *file = fp8_model_file_at(input, &status);
    return !file ||
           FP8_FAIL_USAGE(error, "a report here would overwrite the input %s; choose another path",
                          file->path) ||
           FP8_LOCATE(error, path, NULL);
}

static bool check_unread_folder(const char *path, const char *input, Fp8Error *error) {
    Fp8Error cause = {0};
    Fp8Arena scratch = {.error = &cause};
    const Fp8ReadOptions options = {.need = FP8_NEED_HEADERS};
    Fp8Input opened;
    // A folder that is no sound model still tells which files it opened.
    const bool looked =
        fp8_input_open(&opened, &scratch, input, &options) || cause.kind != FP8_ERROR_MEMORY;
    const bool ok =
        looked ? fp8_report_guard_from_links(path, &opened.model, error) : FP8_FAIL_MEMORY(error);
    fp8_model_close(&opened.model);
    fp8_arena_free(&scratch);
    return ok;
}

bool fp8_report_guard_again(const char *path, const Fp8Report *report, const Fp8Strings *inputs,
                            size_t first_unopened) {
    if (!path || fp8_is_written_in_place(path) || !fp8_path_exists(path))
        return true;
    for (size_t i = 0; i < report->inputs.count; i++) {
        const char *output = report->inputs.items[i]->output;
        if (output && !check_report_spares_output(path, report->arena, output))
            return false;
    }
    for (size_t i = first_unopened; i < inputs->count; i++) {
        const char *root = fp8_model_root(report->arena, inputs->items[i]);
        if (!root || (fp8_is_folder(root) &&
                      !check_unread_folder(path, inputs->items[i], report->arena->error)))
            return false;
    }
    return true;
}
