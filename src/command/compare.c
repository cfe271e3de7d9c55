#include "command/invocation.h"
#include "plan/checks.h"
#include "plan/patterns.h"

static bool open_side(Fp8Input *input, Fp8Invocation *invocation, Fp8InputReport *entry,
                      Fp8Arena *arena, const Fp8ReadOptions *options) {
    return fp8_invocation_open_input(input, invocation, entry, arena, options) &&
           fp8_findings_allow(&input->model.findings, FP8_OBSCURED, arena->error);
}

bool fp8_invocation_compare(Fp8Invocation *invocation, Fp8InputReport *const entries[2]) {
    Fp8Report *report = invocation->report;
    Fp8Settings *settings = invocation->settings;
    Fp8Arena arena = {.error = report->arena->error};
    Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_ALL_DATA);
    options.describes_if_needed = true;
    Fp8Input inputs[2] = {0};
    Fp8Calibration calibration = {0};
    Fp8Request request = settings->request;
    Fp8Plan plan;
    Fp8Results results;
    Fp8Findings mismatches = {0};
    bool over = false;
    bool ok =
        open_side(&inputs[0], invocation, entries[0], &arena, &options) &&
        open_side(&inputs[1], invocation, entries[1], &arena, &options) &&
        fp8_invocation_open_calibration(&calibration, &request, invocation, &arena, &inputs[0]) &&
        fp8_plan_compare(&plan, &arena, inputs, &request) &&
        fp8_patterns_check(&settings->request, arena.error) &&
        fp8_results_start(&results, &arena, &plan) &&
        fp8_execute(&results, &invocation->runner, &arena, &plan, NULL);
    for (int i = 0; i < 2; i++)
        ok = ok && fp8_model_finish(&inputs[i].model) &&
             fp8_report_add_findings(report, &inputs[i].model.findings, FP8_BROKEN);
    ok = ok && fp8_conclude_compare(&mismatches, &arena, &plan, &results) &&
         fp8_report_add_findings(report, &mismatches, FP8_FAULT) &&
         fp8_report_add_rows(report, &plan, &results, true) &&
         (!settings->has_max_error ||
          fp8_report_check_budget(report, 0, settings->max_error, &over));
    for (int i = 0; i < 2; i++) {
        entries[i]->outcome = !ok || mismatches.count ? FP8_OUTCOME_FAILED
                              : over                  ? FP8_OUTCOME_OVER_BUDGET
                                                      : FP8_OUTCOME_OK;
        fp8_model_close(&inputs[i].model);
    }
    fp8_calibration_close(&calibration);
    fp8_arena_free(&arena);
    return ok;
}
