#include "command/invocation.h"
#include "plan/checks.h"

// A stream that turns out to be cut short is a finding, as a file would have been.
static bool read_and_judge(Fp8Invocation *invocation, const Fp8Planning *planning,
                           const Fp8Plan *plan, Fp8Input *input) {
    Fp8Arena *arena = planning->arena;
    Fp8Model *model = &input->model;
    const bool readable = model->is_folder || model->checkpoints.items[0]->files.count;
    Fp8Results results;
    if (!fp8_results_start(&results, arena, plan) ||
        !fp8_verify_packings(&model->findings, arena, plan))
        return false;
    if (readable && (!fp8_execute(&results, &invocation->runner, arena, plan, NULL) ||
                     !fp8_model_finish(model)))
        return fp8_findings_add_error(&model->findings, arena, FP8_BROKEN);
    return fp8_conclude_verify(&model->findings, planning, plan, &results);
}

bool fp8_invocation_verify(Fp8Invocation *invocation, Fp8InputReport *entry) {
    Fp8Report *report = invocation->report;
    Fp8Arena arena = {.error = report->arena->error};
    const Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_ALL_DATA);
    const size_t errors_before = report->errors.count;
    Fp8Input input;
    const Fp8Planning planning = {&arena, &input, &invocation->settings->request};
    Fp8Plan plan;
    const bool ok = fp8_invocation_open_input(&input, invocation, entry, &arena, &options) &&
                    fp8_plan_verify(&plan, &planning) &&
                    fp8_report_add_verdicts(report, entry, &plan, &planning) &&
                    read_and_judge(invocation, &planning, &plan, &input) &&
                    fp8_report_add_findings(report, &input.model.findings, FP8_FAULT) &&
                    fp8_report_add_rows(report, &plan, NULL, false);
    entry->outcome =
        ok && report->errors.count == errors_before ? FP8_OUTCOME_OK : FP8_OUTCOME_FAILED;
    fp8_model_close(&input.model);
    fp8_arena_free(&arena);
    return ok;
}
