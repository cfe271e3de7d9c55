// The public interface.

#include <stdlib.h>

#include "base/host_state.h"
#include "command/options.h"
#include "command/report_files.h"
#include "io/loan.h"
#include "plan/patterns.h"
#include "report/display.h"

enum { FINDINGS_SHOWN = 20 };

struct Fp8Job {
    Fp8Error error;
    Fp8Arena arena;
    Fp8Strings arguments;
    Fp8Cancel cancel;
    Fp8Settings settings;
    Fp8Report report;
    Fp8Invocation invocation;
    Fp8Status status;
    bool ran, has_result, pipe_closed;
    Fp8Text result, messages, json;
};

const char *fp8_version(void) {
    return FP8_VERSION;
}

void fp8_prepare_process(void) {
    fp8_gpu_prepare_environment();
    fp8_loan_prepare_process();
}

Fp8Job *fp8_job_create(int count, const char *const *arguments) {
    Fp8Job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->arena.error = &job->error;
    job->report = (Fp8Report){.arena = &job->arena, .command_name = ""};
    job->invocation = (Fp8Invocation){
        .settings = &job->settings, .runner = {.cancel = &job->cancel}, .report = &job->report};
    for (int i = 0; i < count; i++) {
        const char *copy = fp8_arena_string(&job->arena, arguments[i]);
        if (!copy || !FP8_APPEND(&job->arena, job->arguments, copy)) {
            fp8_job_free(job);
            return NULL;
        }
    }
    return job;
}

void fp8_job_set_progress(Fp8Job *job, Fp8Progress *callback, void *context) {
    job->invocation.runner.progress = callback;
    job->invocation.runner.progress_context = context;
}

void fp8_job_cancel(Fp8Job *job, int signal_number) {
    job->cancel.signal_number = signal_number;
    job->cancel.requested = true;
}

// Moves the error into the report. Misuse of one among several inputs is only that one's failure.
static void note_failure(Fp8Job *job) {
    const Fp8Error error = job->error;
    job->pipe_closed |= error.kind == FP8_ERROR_PIPE_CLOSED;
    job->status = job->report.inputs.count > 2 || (job->report.inputs.count == 2 &&
                                                   job->settings.request.command != FP8_COMPARE)
                      ? FP8_FAILED
                  : error.kind == FP8_ERROR_USAGE ? FP8_MISUSE
                                                  : FP8_FAILED;
    job->report.outcome = FP8_OUTCOME_FAILED;
    if (!fp8_findings_add(&job->report.errors, &job->arena, FP8_BROKEN, error.file, error.tensor,
                          "%s", error.message))
        fp8_display_finding(&job->messages, "fp8conv: ", error.file, error.tensor, error.message);
    job->error = (Fp8Error){0};
}

static bool start(Fp8Job *job) {
    Fp8Settings *settings = &job->settings;
    const Fp8Command command = settings->request.command;
    if (settings->quiet)
        job->invocation.runner.progress = NULL;
    // Reading is all that the other commands do, and the CPU keeps up with it.
    Fp8PoolOptions pool = settings->pool;
    if (!fp8_command_writes(command) || !fp8_settings_read_data(settings))
        pool.device = FP8_DEVICE_AUTO;
    if (!fp8_patterns_index(&settings->request, &job->arena) ||
        !fp8_pool_open(&job->invocation.runner.pool, &pool, &job->error) ||
        (fp8_command_writes(command) && settings->inputs.count > 1 &&
         !fp8_invocation_check_batch(&job->invocation)))
        return false;
    for (size_t i = 0; i < settings->inputs.count; i++)
        if (!fp8_report_add_input(&job->report, settings->inputs.items[i]))
            return false;
    return true;
}

static void run_inputs(Fp8Job *job) {
    const Fp8Command command = job->settings.request.command;
    Fp8Report *report = &job->report;
    for (size_t i = 0; i < (command == FP8_COMPARE ? 1 : report->inputs.count); i++) {
        Fp8InputReport *entry = report->inputs.items[i];
        const bool ok = job->invocation.arrays ? fp8_invocation_arrays(&job->invocation, entry)
                        : command == FP8_COMPARE
                            ? fp8_invocation_compare(&job->invocation, report->inputs.items)
                        : command == FP8_INSPECT ? fp8_invocation_inspect(&job->invocation, entry)
                        : command == FP8_VERIFY  ? fp8_invocation_verify(&job->invocation, entry)
                                                 : fp8_invocation_convert(&job->invocation, entry);
        const bool hopeless =
            !ok && (job->cancel.requested || job->error.kind == FP8_ERROR_NO_DEVICE);
        if (!ok) {
            fp8_error_locate(&job->error,
                             job->error.kind == FP8_ERROR_USAGE ||
                                     job->error.kind == FP8_ERROR_NO_DEVICE
                                 ? NULL
                                 : entry->input,
                             NULL);
            note_failure(job);
        }
        job->has_result |= ok && (!fp8_command_writes(command) || job->settings.output.dry_run ||
                                  entry->outcome == FP8_OUTCOME_OK);
        report->outcome = entry->outcome > report->outcome ? entry->outcome : report->outcome;
        if (hopeless)
            break;
    }
    if (job->status == FP8_OK && report->outcome != FP8_OUTCOME_OK)
        job->status = FP8_CHECK_FAILED;
}

static void close_report(Fp8Job *job, double start_seconds) {
    Fp8Report *report = &job->report;
    if (job->invocation.runner.pool && report->inputs.count)
        fp8_pool_finish(&report->device, job->invocation.runner.pool);
    if (*report->device.failure.text)
        (void)fp8_findings_add(&report->warnings, &job->arena, FP8_NOTE, NULL, NULL,
                               "the CPU took over from the GPU: %s", report->device.failure.text);
    if (!fp8_hub_uses(&report->hub, &job->arena, job->invocation.hub))
        note_failure(job);
    for (size_t i = 0; i < report->hub.count; i++)
        if (report->hub.items[i].warning)
            (void)fp8_findings_add(&report->warnings, &job->arena, FP8_NOTE,
                                   report->hub.items[i].repository, NULL, "%s",
                                   report->hub.items[i].warning);
    report->seconds = fp8_seconds() - start_seconds;
    report->peak_resident_bytes = fp8_peak_resident_bytes();
}

static void tell(Fp8Job *job) {
    const Fp8Settings *settings = &job->settings;
    const Fp8Report *report = &job->report;
    const Fp8Command command = settings->request.command;
    const bool lists_errors = job->has_result && command == FP8_VERIFY && !job->result.size;
    job->has_result &= !job->invocation.arrays;
    if (job->has_result && !job->result.size)
        fp8_display_result(&job->result, report);
    if (job->pipe_closed)
        return;
    fp8_display_findings(&job->messages, &report->warnings, "fp8conv: warning: ", FINDINGS_SHOWN);
    if (job->has_result && fp8_command_writes(command) && !settings->output.dry_run &&
        !settings->quiet)
        fp8_display_summary(&job->messages, report);
    if (!lists_errors)
        fp8_display_findings(&job->messages, &report->errors,
                             "fp8conv: ", job->status == FP8_FAILED ? SIZE_MAX : FINDINGS_SHOWN);
    if (report->outcome == FP8_OUTCOME_OVER_BUDGET && fp8_command_writes(command) &&
        !settings->output.dry_run)
        fp8_text_print(&job->messages,
                       "fp8conv: no output is published for an input over --max-error; %s\n",
                       command == FP8_QUANTIZE ? "try --search, --keep-above or a finer --scale"
                                               : "try a wider --to");
}

static void run_command(Fp8Job *job) {
    const double start_seconds = fp8_seconds();
    Fp8Settings *settings = &job->settings;
    job->report.warnings = settings->warnings;
    const bool has_hub = fp8_hub_open(&job->invocation.hub, &job->cancel, &job->error);
    settings->output.hub = job->invocation.hub;
    const bool valid = has_hub && fp8_validate_options(settings, &job->arena) &&
                       fp8_report_files_check(&job->invocation);
    job->report.command = settings->request.command;
    job->report.part = settings->output.part;
    job->report.parts = settings->output.parts;
    job->report.command_name = fp8_commands[settings->request.command].name;
    job->report.calibration = settings->calibration;
    job->report.adapters = settings->adapters;
    job->report.dry_run = settings->output.dry_run;
    job->report.recipe = settings->request.recipe;
    job->report.to = settings->request.to;
    if (valid && start(job))
        run_inputs(job);
    else
        note_failure(job);
    close_report(job, start_seconds);
    job->invocation.output_refused |= job->status == FP8_MISUSE;
    // After a failure, a report that cannot be written is most likely the same trouble again.
    if (valid && !fp8_report_files_write(&job->result, &job->invocation) &&
        (job->status != FP8_FAILED || settings->report))
        note_failure(job);
    fp8_hub_close(job->invocation.hub);
}

Fp8Status fp8_job_run(Fp8Job *job) {
    if (job->ran)
        return job->status;
    job->ran = true;
    const Fp8HostState host = fp8_host_state_set_aside();
    Fp8Intent intent;
    if (!(job->invocation.arrays ? fp8_parse_array_arguments : fp8_parse_arguments)(
            &job->settings, &intent, &job->arena, &job->arguments))
        note_failure(job);
    else if (intent == FP8_RUN_COMMAND)
        run_command(job);
    else if (intent == FP8_SHOW_VERSION)
        fp8_text_print(&job->result, "fp8conv %s (%s CUDA)\n", FP8_VERSION,
                       fp8_gpu_is_built() ? "with" : "without");
    else
        fp8_write_help(&job->result,
                       intent == FP8_SHOW_HELP ? NULL : &job->settings.request.command);
    tell(job);
    if (job->result.failed) {
        fp8_text_free(&job->result);
        job->messages.failed = true;
        job->status = FP8_FAILED;
    }
    fp8_host_state_restore(&host);
    return job->status;
}

Fp8Status fp8_job_run_arrays(Fp8Job *job, Fp8Array *values, Fp8Array *codes, Fp8Array *scales,
                             Fp8Array *global_scale) {
    Fp8Array *const arrays[] = {values, codes, scales, global_scale};
    job->invocation.arrays = arrays;
    const Fp8Status status = fp8_job_run(job);
    job->invocation.arrays = NULL;
    return status;
}

const char *fp8_job_result(const Fp8Job *job) {
    return fp8_text_string(&job->result);
}

const char *fp8_job_messages(const Fp8Job *job) {
    return job->messages.failed ? "fp8conv: out of memory\n" : fp8_text_string(&job->messages);
}

const char *fp8_job_report(Fp8Job *job) {
    const Fp8HostState host = fp8_host_state_set_aside();
    if (!job->json.size)
        fp8_report_write_json(&job->json, &job->report);
    fp8_host_state_restore(&host);
    return job->json.failed ? "" : fp8_text_string(&job->json);
}

void fp8_job_free(Fp8Job *job) {
    if (!job)
        return;
    fp8_pool_close(job->invocation.runner.pool);
    fp8_text_free(&job->result);
    fp8_text_free(&job->messages);
    fp8_text_free(&job->json);
    fp8_arena_free(&job->arena);
    free(job);
}
