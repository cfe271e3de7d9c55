#include "plan/results.h"

bool fp8_results_start(Fp8Results *results, Fp8Arena *arena, const Fp8Plan *plan) {
    results->exact = NULL;
    return (results->tasks = FP8_NEW(arena, Fp8TaskResult, plan->products.task_count)) &&
           (results->outputs = FP8_NEW(arena, Fp8OutputState, plan->outputs.count));
}

Fp8TaskResult fp8_results_of(const Fp8Results *results, const Fp8Plan *plan, size_t index) {
    const Fp8Tasks *tasks = &plan->products.items[index].tasks;
    Fp8TaskResult sum = {0};
    for (size_t i = 0; i < tasks->count; i++) {
        const Fp8TaskResult *result = &results->tasks[tasks->items[i]->index];
        const Fp8Task *task = tasks->items[i];
        Fp8Stats stats = task->transform.exact ? (Fp8Stats){.nonfinite = result->stats.nonfinite}
                                               : result->stats;
        // The kernels' figure leaves out that inputs are correlated.
        if (task->statistics && task->statistics->output_mean_square > 0)
            stats.output_signal_squares = task->statistics->output_mean_square * (double)task->rows;
        fp8_stats_merge(&sum.stats, &stats);
        sum.flagged += result->flagged;
        sum.elements += result->elements;
        sum.skipped |= result->skipped;
    }
    return sum;
}

bool fp8_results_note_values(Fp8Plan *plan, Fp8Arena *arena, const Fp8Results *results) {
    const double ruinous = 0.5; // four times the error of the coarsest format
    Fp8Findings *notes = &plan->choices.notes;
    const bool quantizes = plan->choices.target.recipe.scheme;
    bool ok = true;
    bool nonfinite = false;
    bool ruined = false;
    for (size_t i = 0; ok && i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8Stats stats = fp8_results_of(results, plan, i).stats;
        const char *path = fp8_weight_path(decision->weight);
        const bool restored = decision->action == FP8_DEQUANTIZED;
        if (!nonfinite && (nonfinite = stats.nonfinite && (restored || quantizes)))
            ok = fp8_findings_add(
                notes, arena, FP8_NOTE, path, decision->name,
                "it holds NaN or Inf, which %s; the report counts them for each tensor",
                restored ? "a sound model does not" : "were replaced");
        if (ok && !ruined && (ruined = quantizes && fp8_relative_error(&stats) > ruinous))
            ok = fp8_findings_add(notes, arena, FP8_NOTE, path, decision->name,
                                  "most of it is lost: its relative L2 error is %.3g; leave it "
                                  "wide with --keep-above or --exclude",
                                  fp8_relative_error(&stats));
    }
    return ok;
}
