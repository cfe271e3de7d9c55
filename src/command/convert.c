// One input's way from its headers to a published output.
#include "command/adapters.h"
#include "command/keep_above.h"
#include "command/trial.h"
#include "io/files.h"
#include "output/guard.h"
#include "output/staging.h"
#include "plan/patterns.h"
#include "report/mix.h"

typedef struct {
    Fp8Invocation *invocation;
    Fp8InputReport *entry;
    Fp8Arena arena;
    Fp8ReadOptions options;
    Fp8Input input;
    Fp8Adapters adapters;
    Fp8Calibration calibration;
    Fp8Destination destination;
    Fp8Request request;
    Fp8Plan plan;
    Fp8Results results;
    Fp8Staging *staging;
} Conversion;

static bool name_output(Conversion *self, const Fp8Container *container) {
    Fp8InputReport *entry = self->entry;
    const Fp8Settings *settings = self->invocation->settings;
    return fp8_destination_name(&self->destination, &self->arena, &settings->output,
                                &settings->request, entry->input, container) &&
           (entry->output =
                fp8_arena_string(self->invocation->report->arena, self->destination.path));
}

static bool open_input(Conversion *self) {
    Fp8Invocation *invocation = self->invocation;
    const Fp8Settings *settings = invocation->settings;
    const Fp8Request *request = &settings->request;
    bool partial = request->selected.count;
    for (size_t i = 0; i < request->patterns.count; i++)
        partial |= request->patterns.items[i].kind == FP8_ONLY;
    self->options =
        fp8_invocation_read_options(invocation, !fp8_settings_read_data(settings) ? FP8_NEED_HEADERS
                                                : partial ? FP8_NEED_SOME_DATA
                                                          : FP8_NEED_ALL_DATA);
    // Named as for raw input at first, which tells whether a stream's size has to be known.
    if (!name_output(self, settings->dtype ? &fp8_raw : NULL))
        return false;
    self->options.may_be_endless =
        self->destination.container == &fp8_raw && !request->selected.count &&
        !settings->output.dry_run &&
        (request->command == FP8_CONVERT || request->command == FP8_DEQUANTIZE);
    invocation->output_refused = !self->destination.is_direct &&
                                 fp8_path_exists(self->destination.path) && !settings->output.force;
    if (!fp8_invocation_open_input(&self->input, invocation, self->entry, &self->arena,
                                   &self->options))
        return false;
    const Fp8File *file = fp8_input_file(&self->input);
    if (file && file->container && !name_output(self, file->container))
        return false;
    invocation->output_refused = true;
    if (!fp8_guard_destination(&self->destination, &self->arena, &settings->output,
                               &self->input.model))
        return false;
    invocation->output_refused = false;
    const Fp8Model *model = &self->input.model;
    for (size_t i = 0; (settings->measure || settings->has_keep_above) && i < model->opened.count;
         i++)
        if (model->opened.items[i]->source)
            fp8_source_keep_everything(model->opened.items[i]->source);
    const bool only_copies =
        request->command == FP8_CONVERT && !request->to && !settings->adapters.count;
    return fp8_findings_allow(&self->input.model.findings, only_copies ? FP8_BROKEN : FP8_OBSCURED,
                              self->arena.error);
}

static bool make_plan(Conversion *self) {
    Fp8Invocation *invocation = self->invocation;
    const Fp8Settings *settings = invocation->settings;
    Fp8Request *request = &self->request;
    *request = settings->request;
    request->container = self->destination.container;
    request->gzip = self->destination.gzip;
    if (!fp8_patterns_check(request, self->arena.error))
        return false;
    if (settings->output.parts && request->container)
        return FP8_FAIL_USAGE(self->arena.error, "--part shares out the shards of a model folder, "
                                                 "and this output is one file; leave it out");
    if (request->shard_bytes && request->container)
        return FP8_FAIL_USAGE(self->arena.error,
                              "--shard-size cuts a model folder anew, and this output is one file; "
                              "give a folder as the input and as -o");
    if (request->target_bytes && request->gzip)
        return FP8_FAIL_USAGE(
            self->arena.error,
            "--target-size cannot foresee a compressed size; write the output without gzip");
    if (!fp8_adapters_open(&self->adapters, &self->input, invocation, &self->destination) ||
        !fp8_invocation_open_calibration(&self->calibration, request, invocation, &self->arena,
                                         &self->input))
        return false;
    if (!settings->output.dry_run &&
        !fp8_staging_open(&self->staging, &self->arena, &self->destination, &settings->output))
        return false;
    if ((settings->has_keep_above &&
         !fp8_find_kept_wide(request, invocation, &self->arena, &self->input, self->staging)) ||
        !fp8_plan_conversion(&self->plan, &self->arena, &self->input, request))
        return FP8_LOCATE(self->arena.error, self->entry->output, NULL);
    invocation->report->recipe = self->entry->recipe = self->plan.choices.target.recipe;
    self->entry->is_planned = true;
    if (!fp8_report_add_mix(invocation->report, self->entry, &self->plan, request) ||
        !fp8_report_add_verdicts(invocation->report, self->entry, &self->plan,
                                 &(Fp8Planning){&self->arena, &self->input, request}))
        return false;
    if (!settings->measure) // which plans again
        fp8_plan_forget_layers(&self->plan);
    return fp8_results_start(&self->results, &self->arena, &self->plan);
}

// Hours may have passed since the destination was first looked at.
static bool publish(Conversion *self) {
    Fp8Error *error = self->arena.error;
    if (fp8_guard_destination(&self->destination, &self->arena, &self->invocation->settings->output,
                              &self->input.model))
        return fp8_staging_publish(self->staging);
    error->kind = fp8_error_is_transient(error) ? error->kind : FP8_ERROR_OUTPUT_TAKEN;
    return false;
}

static bool execute(Conversion *self) {
    Fp8Invocation *invocation = self->invocation;
    const Fp8Settings *settings = invocation->settings;
    Fp8Report *report = invocation->report;
    Fp8Model *model = &self->input.model;
    const bool runs = fp8_settings_read_data(settings);
    Fp8SinkSet *sinks = NULL;
    if (self->staging && !(sinks = fp8_staging_prepare(self->staging, &self->plan, &self->results,
                                                       fp8_pool_threads(invocation->runner.pool),
                                                       invocation->runner.cancel)))
        return false;
    for (size_t i = 0; i < self->plan.outputs.count; i++)
        self->entry->shards_resumed += self->results.outputs[i] == FP8_OUTPUT_RESUMED;
    if (runs &&
        (!fp8_execute(&self->results, &invocation->runner, &self->arena, &self->plan, sinks) ||
         (settings->measure && !fp8_trial_formats(invocation, &self->input, &self->request,
                                                  &self->plan, &self->results)) ||
         !fp8_model_finish(model) || !fp8_adapters_finish(&self->adapters) ||
         (self->request.calibration &&
          !fp8_source_finish(self->calibration.file.source, self->arena.error))))
        return false;
    fp8_plan_forget_written(&self->plan);
    const size_t first_row = report->rows.count;
    bool over = false;
    if (!fp8_results_note_values(&self->plan, &self->arena, &self->results) ||
        !fp8_report_add_findings(report, &model->findings, FP8_BROKEN) ||
        !fp8_report_add_findings(report, &self->plan.choices.notes, FP8_BROKEN) ||
        !fp8_report_add_left_out(report, &self->plan.left_out) ||
        !fp8_report_add_rows(report, &self->plan, &self->results, runs) ||
        (settings->has_max_error &&
         !fp8_report_check_budget(report, first_row, settings->max_error, &over)) ||
        !fp8_keep_going(invocation->runner.cancel, self->arena.error) ||
        (!over && self->staging && !publish(self))) {
        report->rows.count = first_row;
        return false;
    }
    self->entry->outcome = over ? FP8_OUTCOME_OVER_BUDGET : FP8_OUTCOME_OK;
    return true;
}

bool fp8_invocation_convert(Fp8Invocation *invocation, Fp8InputReport *entry) {
    Fp8Error *error = invocation->report->arena->error;
    Conversion self = {.invocation = invocation, .entry = entry, .arena = {.error = error}};
    const bool is_planned = open_input(&self) && make_plan(&self);
    self.arena.cancel = NULL; // publishing and cleaning up must not stop halfway
    const bool ok = is_planned && execute(&self);
    invocation->output_refused |= !ok && error->kind == FP8_ERROR_OUTPUT_TAKEN;
    // Only what is not the input's own fault can go better next time.
    const bool may_resume =
        !ok && (fp8_error_is_transient(error) || invocation->settings->output.resume);
    const Fp8Error cause = *error;
    Fp8Report *report = invocation->report;
    Fp8Error leftover;
    const char *kept = fp8_staging_close(self.staging, may_resume, &leftover);
    if (kept && !ok && !invocation->settings->output.parts)
        (void)fp8_findings_add(&report->warnings, report->arena, FP8_NOTE, kept, NULL,
                               "finished shards are kept here; run again with --resume to use "
                               "them, or remove the folder");
    if (*leftover.message)
        (void)fp8_findings_add(&report->warnings, report->arena, FP8_NOTE, leftover.file, NULL,
                               "%s; it is no part of the output, so remove it when you can",
                               leftover.message);
    *error = cause;
    fp8_calibration_close(&self.calibration);
    fp8_adapters_close(&self.adapters);
    fp8_model_close(&self.input.model);
    fp8_arena_free(&self.arena);
    return ok;
}
