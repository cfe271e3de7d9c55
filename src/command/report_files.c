#include "command/report_files.h"

#include <inttypes.h>
#include <unistd.h>

#include "command/report_guard.h"
#include "io/files.h"
#include "io/replace.h"
#include "output/guard.h"
#include "output/hub_cache.h"

static bool check_path(const Fp8Settings *settings, Fp8Arena *arena, const char *path) {
    if (!path || fp8_is_written_in_place(path))
        return true;
    if (!fp8_report_guard(path, arena, settings))
        return false;
    const char *parent = fp8_path_parent(arena, path);
    if (!parent || !fp8_folder_make(parent, arena->error))
        return false;
    const int code = fp8_is_folder(path) ? EISDIR : access(parent, W_OK) != 0 ? errno : 0;
    return !code || FP8_FAIL_SYSTEM(arena->error, code, "cannot write a report here") ||
           FP8_LOCATE(arena->error, path, NULL);
}

static bool would_collide(bool *same, Fp8Arena *arena, const char *report, const char *html) {
    *same = false;
    if (!report || !html)
        return true;
    // Two names of one stream lose nothing, since the second text follows the first.
    if (!fp8_is_written_in_place(report) && !fp8_is_written_in_place(html) &&
        (!(report = fp8_path_written_through(arena, report)) ||
         !(html = fp8_path_written_through(arena, html))))
        return false;
    *same = fp8_equal(report, html);
    return true;
}

bool fp8_report_files_check(const Fp8Invocation *invocation) {
    const Fp8Settings *settings = invocation->settings;
    Fp8Arena *arena = invocation->report->arena;
    bool same;
    return would_collide(&same, arena, settings->report, settings->html) &&
           (!same ||
            FP8_FAIL_USAGE(arena->error, "--report and --html name the same file; choose two")) &&
           check_path(settings, arena, settings->report) &&
           check_path(settings, arena, settings->html);
}

// Nobody asked for a default report, so it is left out where it would replace something else.
static bool give_way(const char **path, const Fp8Invocation *invocation) {
    const Fp8Settings *settings = invocation->settings;
    Fp8Report *report = invocation->report;
    bool taken;
    if (!would_collide(&taken, report->arena, *path, settings->html))
        return false;
    taken |= fp8_invocation_has_opened(invocation, *path);
    if (!taken && settings->calibration &&
        !fp8_lies_on_input(&taken, report->arena, *path, settings->calibration))
        return false;
    for (size_t i = 0; !taken && i < settings->inputs.count; i++)
        if (!fp8_lies_on_input(&taken, report->arena, *path, settings->inputs.items[i]))
            return false;
    const char *cached;
    if (!fp8_hub_cache_name(&cached, report->arena, *path))
        return false;
    const char *wanted = *path;
    *path = taken || cached ? NULL : wanted;
    return *path || report->outcome == FP8_OUTCOME_FAILED ||
           fp8_findings_add(&report->warnings, report->arena, FP8_NOTE, wanted, NULL,
                            "no report is written, since this path %s; name another with --report",
                            taken ? "belongs to an input or to --html"
                                  : "lies in the Hugging Face cache");
}

// Leaves `*path` NULL where there is no default.
static bool default_path(const char **path, const Fp8Invocation *invocation) {
    const Fp8Settings *settings = invocation->settings;
    const Fp8Report *report = invocation->report;
    Fp8Arena *arena = report->arena;
    const bool batch = report->inputs.count > 1;
    const Fp8InputReport *first = report->inputs.count ? report->inputs.items[0] : NULL;
    const char *output = batch && settings->output.path
                             ? fp8_path_trim(arena, settings->output.path)
                         : first ? first->output
                                 : NULL;
    if (settings->no_report || settings->output.dry_run || !output ||
        fp8_is_written_in_place(output) ||
        (!batch && (invocation->output_refused ||
                    (!settings->output.path && !fp8_entry_exists(invocation->hub, first->input)))))
        return true;
    if (fp8_matches_any(fp8_base_name(output), ". ..") &&
        !(output = fp8_path_resolve(arena, output)))
        return false;
    const Fp8Label part =
        fp8_label(".part-%" PRIu64 "-of-%" PRIu64, settings->output.part, settings->output.parts);
    // A batch may fill a folder, such as a volume, beside which nothing can be written.
    const char *parent = fp8_path_parent(arena, output);
    if (!parent)
        return false;
    const bool inside = batch && settings->output.path && access(parent, W_OK) != 0;
    const bool beside_first = batch && !settings->output.path;
    *path = fp8_arena_print(
        arena, "%.*s%s%s" FP8_REPORT_SUFFIX,
        (int)(beside_first ? (size_t)(fp8_base_name(output) - output) : strlen(output)), output,
        beside_first ? "fp8conv"
        : inside     ? "/fp8conv"
                     : "",
        settings->output.parts ? part.text : "");
    return *path && give_way(path, invocation);
}

static void compose_json(Fp8Text *text, const void *report) {
    fp8_report_write_json(text, report);
}

static void compose_html(Fp8Text *text, const void *report) {
    fp8_report_write_html(text, report);
}

static bool deliver(Fp8Text *result, const Fp8Invocation *invocation, const char *path,
                    Fp8Composer *compose) {
    const Fp8Report *report = invocation->report;
    Fp8Error *error = report->arena->error;
    if (!path)
        return true;
    if (fp8_is_standard_output(path)) {
        compose(result, report);
        return !result->failed || FP8_FAIL_MEMORY(error);
    }
    const char *parent = fp8_path_parent(report->arena, path);
    return parent && fp8_folder_make(parent, error) &&
           fp8_file_replace_with(path, (Fp8Composition){compose, report}, invocation->runner.cancel,
                                 error);
}

static bool is_still_safe(const Fp8Invocation *invocation, const char *path) {
    return fp8_report_guard_again(path, invocation->report, &invocation->settings->inputs,
                                  invocation->inputs_opened);
}

bool fp8_report_files_write(Fp8Text *result, const Fp8Invocation *invocation) {
    const Fp8Settings *settings = invocation->settings;
    const char *path = settings->report;
    const bool printed = fp8_is_standard_output(path);
    return deliver(result, invocation, settings->json && !printed ? "-" : NULL, compose_json) &&
           (path || default_path(&path, invocation)) && is_still_safe(invocation, path) &&
           deliver(result, invocation, path, compose_json) &&
           is_still_safe(invocation, settings->html) &&
           deliver(result, invocation, settings->html, compose_html);
}
