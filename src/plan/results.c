#include "plan/results.h"

bool fp8_results_start(Fp8Results *results, Fp8Arena *arena, const Fp8Plan *plan) {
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
