#include "command/invocation.h"
#include "plan/checks.h"
#include "plan/patterns.h"

bool fp8_invocation_inspect(Fp8Invocation *invocation, Fp8InputReport *entry) {
    Fp8Report *report = invocation->report;
    Fp8Request *request = &invocation->settings->request;
    Fp8Arena arena = {.error = report->arena->error};
    const Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_HEADERS);
    Fp8Input input;
    Fp8Plan plan;
    const bool ok = fp8_invocation_open_input(&input, invocation, entry, &arena, &options) &&
                    fp8_findings_allow(&input.model.findings, FP8_BROKEN, arena.error) &&
                    fp8_plan_listing(&plan, &arena, &input, request) &&
                    fp8_patterns_check(request, arena.error) &&
                    fp8_report_add_findings(report, &input.model.findings, FP8_BROKEN) &&
                    fp8_report_add_rows(report, &plan, NULL, false);
    entry->outcome = ok ? FP8_OUTCOME_OK : FP8_OUTCOME_FAILED;
    fp8_model_close(&input.model);
    fp8_arena_free(&arena);
    return ok;
}
