// The commands that only read: inspect, verify and compare.
#include "plan/checks.h"
#include "plan/patterns.h"
#include "run/invocation.h"

bool fp8_invocation_inspect(Fp8Invocation *invocation, Fp8InputRecord *record) {
    Fp8Report *report = invocation->report;
    Fp8Request *request = &invocation->settings->request;
    Fp8Arena arena = {.error = report->arena->error};
    const Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_HEADERS);
    Fp8Input input;
    Fp8Plan plan;
    const bool ok = fp8_invocation_open_input(&input, invocation, record, &arena, &options) &&
                    fp8_findings_allow(&input.model.findings, FP8_BROKEN, arena.error) &&
                    fp8_plan_listing(&plan, &arena, &input, request) &&
                    fp8_patterns_check(request, arena.error) &&
                    fp8_report_add_findings(report, &input.model.findings, FP8_BROKEN) &&
                    fp8_report_add_rows(report, &plan, false);
    record->verdict = ok ? FP8_VERDICT_OK : FP8_VERDICT_FAILED;
    fp8_model_close(&input.model);
    fp8_arena_free(&arena);
    return ok;
}

// A stream that turns out to be cut short is a finding, as a file would have been.
static bool read_and_judge(Fp8Invocation *invocation, Fp8Arena *arena, Fp8Plan *plan,
                           Fp8Input *input) {
    Fp8Model *model = &input->model;
    const bool readable = model->is_folder || model->checkpoints.items[0]->files.count;
    if (readable &&
        (!fp8_pipeline_run(&invocation->runner, arena, plan, NULL) || !fp8_model_finish(model)))
        return fp8_findings_add_error(&model->findings, arena, FP8_BROKEN);
    return fp8_conclude_verify(&model->findings, arena, plan, input);
}

bool fp8_invocation_verify(Fp8Invocation *invocation, Fp8InputRecord *record) {
    Fp8Report *report = invocation->report;
    Fp8Arena arena = {.error = report->arena->error};
    const Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_ALL_DATA);
    const size_t errors_before = report->errors.count;
    Fp8Input input;
    Fp8Plan plan;
    const bool ok = fp8_invocation_open_input(&input, invocation, record, &arena, &options) &&
                    fp8_plan_verify(&plan, &arena, &input) &&
                    read_and_judge(invocation, &arena, &plan, &input) &&
                    fp8_report_add_findings(report, &input.model.findings, FP8_FAULT) &&
                    fp8_report_add_rows(report, &plan, false);
    record->verdict =
        ok && report->errors.count == errors_before ? FP8_VERDICT_OK : FP8_VERDICT_FAILED;
    fp8_model_close(&input.model);
    fp8_arena_free(&arena);
    return ok;
}

static bool open_side(Fp8Input *input, Fp8Invocation *invocation, Fp8InputRecord *record,
                      Fp8Arena *arena, const Fp8ReadOptions *options) {
    return fp8_invocation_open_input(input, invocation, record, arena, options) &&
           fp8_findings_allow(&input->model.findings, FP8_OBSCURED, arena->error);
}

bool fp8_invocation_compare(Fp8Invocation *invocation, Fp8InputRecord *const records[2]) {
    Fp8Report *report = invocation->report;
    Fp8Settings *settings = invocation->settings;
    Fp8Arena arena = {.error = report->arena->error};
    Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_ALL_DATA);
    options.describes_if_needed = true;
    Fp8Input inputs[2] = {0};
    Fp8Plan plan;
    Fp8Findings mismatches = {0};
    bool over = false;
    bool ok = open_side(&inputs[0], invocation, records[0], &arena, &options) &&
              open_side(&inputs[1], invocation, records[1], &arena, &options) &&
              fp8_plan_compare(&plan, &arena, inputs, &settings->request) &&
              fp8_patterns_check(&settings->request, arena.error) &&
              fp8_pipeline_run(&invocation->runner, &arena, &plan, NULL);
    for (int i = 0; i < 2; i++)
        ok = ok && fp8_model_finish(&inputs[i].model) &&
             fp8_report_add_findings(report, &inputs[i].model.findings, FP8_BROKEN);
    ok = ok && fp8_conclude_compare(&mismatches, &arena, &plan) &&
         fp8_report_add_findings(report, &mismatches, FP8_FAULT) &&
         fp8_report_add_rows(report, &plan, true) &&
         (!settings->has_max_error ||
          fp8_report_check_budget(report, 0, settings->max_error, &over));
    for (int i = 0; i < 2; i++) {
        records[i]->verdict = !ok || mismatches.count ? FP8_VERDICT_FAILED
                              : over                  ? FP8_VERDICT_OVER_BUDGET
                                                      : FP8_VERDICT_OK;
        fp8_model_close(&inputs[i].model);
    }
    fp8_arena_free(&arena);
    return ok;
}
