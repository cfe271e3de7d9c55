#include "command/keep_above.h"

#include "output/parts.h"
#include "output/resume.h"

// The kernels' sums depend on the code path in their last digits, and by much less than this.
#define BORDERLINE 0x1p-15

typedef struct {
    const Fp8Invocation *invocation;
    const Fp8Staging *staging;
    Fp8Arena arena;
    Fp8Plan plan;
    Fp8Results results;
    bool *is_chosen; // by the task's index: for the next run
} Trial;

static void choose(const Trial *self, const Fp8Tasks *tasks, bool chosen) {
    for (size_t i = 0; i < tasks->count; i++)
        self->is_chosen[tasks->items[i]->index] = chosen;
}

static bool run_chosen(Trial *self, bool sums_exactly) {
    Fp8Arena *arena = &self->arena;
    Fp8Plan subset = self->plan;
    subset.outputs = (Fp8Outputs){0};
    for (size_t i = 0; i < self->plan.outputs.count; i++) {
        const Fp8Tasks *tasks = &self->plan.outputs.items[i]->tasks;
        Fp8Output *output = FP8_NEW(arena, Fp8Output, 1);
        for (size_t k = 0; output && k < tasks->count; k++) {
            if (!self->is_chosen[tasks->items[k]->index])
                continue;
            Fp8Task *task = FP8_NEW(arena, Fp8Task, 1);
            if (!task || !FP8_APPEND(arena, output->tasks, task))
                return false;
            *task = *tasks->items[k];
            task->sums_exactly = sums_exactly;
        }
        if (!output || (output->tasks.count && !FP8_APPEND(arena, subset.outputs, output)))
            return false;
    }
    return !subset.outputs.count ||
           fp8_execute(&self->results, &self->invocation->runner, arena, &subset, NULL);
}

// A weight's fate depends on its partners, which may lie in another part's shard.
static bool choose_share(Trial *self, const Fp8Results *shares) {
    const Fp8Descriptions *layers = &self->plan.layers;
    bool *is_needed = FP8_NEW(&self->arena, bool, layers->count);
    for (size_t i = 0; is_needed && i < layers->count; i++)
        is_needed[layers->items[i].uniform_set] |=
            !fp8_results_of(shares, &self->plan, i).skipped &&
            self->plan.choices.decisions.items[i].recipe->scheme;
    for (size_t i = 0; is_needed && i < layers->count; i++)
        choose(self, &self->plan.products.items[i].tasks, is_needed[layers->items[i].uniform_set]);
    return is_needed;
}

static bool measure(Trial *self) {
    const Fp8OutputOptions *options = &self->invocation->settings->output;
    const Fp8Outputs *outputs = &self->plan.outputs;
    const bool is_part = self->staging && options->parts;
    const bool may_restore = is_part || (self->staging && options->resume);
    Fp8Results shares;
    if (!fp8_results_start(&shares, &self->arena, &self->plan) ||
        (is_part &&
         !fp8_parts_assign(&shares, &self->arena, &self->plan, options->part, options->parts)) ||
        !choose_share(self, &shares))
        return false;
    for (size_t i = 0; may_restore && i < outputs->count; i++) {
        const char *path = fp8_staging_trial_path(self->staging, &self->arena, outputs->items[i]);
        if (path && fp8_resume_restore(&self->results, outputs->items[i], path, NULL, NULL)) {
            choose(self, &outputs->items[i]->tasks, false);
            shares.outputs[i] = FP8_OUTPUT_RESUMED;
        }
    }
    if (!run_chosen(self, false))
        return false;
    for (size_t i = 0; is_part && i < outputs->count; i++) {
        const char *path = fp8_staging_trial_path(self->staging, &self->arena, outputs->items[i]);
        if (shares.outputs[i] == FP8_OUTPUT_TO_DO &&
            (!path || !fp8_resume_write(path, outputs->items[i], (Fp8Digest){0}, &self->results,
                                        self->arena.error)))
            return false;
    }
    return true;
}

// Measures again, in a way that gives the same figure on every device.
static bool settle_borderlines(Trial *self, double limit) {
    for (size_t i = 0; i < self->plan.layers.count; i++) {
        const Fp8Stats stats = fp8_results_of(&self->results, &self->plan, i).stats;
        choose(self, &self->plan.products.items[i].tasks,
               fabs(fp8_relative_error(&stats) - limit) < limit * BORDERLINE);
    }
    Fp8ExactStats *exact = self->results.exact =
        FP8_NEW(&self->arena, Fp8ExactStats, self->plan.products.task_count);
    if (!exact || !run_chosen(self, true))
        return false;
    for (size_t i = 0; i < self->plan.products.task_count; i++) {
        Fp8TaskResult *result = &self->results.tasks[i];
        if (self->is_chosen[i]) {
            result->stats.error_squares = fp8_exact_sum_value(&exact[i].error_squares);
            result->stats.signal_squares = fp8_exact_sum_value(&exact[i].signal_squares);
        }
    }
    return true;
}

bool fp8_find_kept_wide(Fp8Request *request, const Fp8Invocation *invocation, Fp8Arena *arena,
                        const Fp8Input *input, const Fp8Staging *staging) {
    const double limit = invocation->settings->keep_above;
    Trial self = {invocation, staging, .arena = {.error = arena->error}};
    Fp8Names *kept = FP8_NEW(arena, Fp8Names, input->model.checkpoints.count);
    bool ok = kept && fp8_plan_conversion(&self.plan, &self.arena, input, request) &&
              fp8_results_start(&self.results, &self.arena, &self.plan) &&
              (self.is_chosen = FP8_NEW(&self.arena, bool, self.plan.products.task_count)) &&
              measure(&self) && settle_borderlines(&self, limit);
    for (size_t i = 0; ok && i < self.plan.choices.decisions.count; i++) {
        const Fp8Decision *decision = &self.plan.choices.decisions.items[i];
        const Fp8Stats stats = fp8_results_of(&self.results, &self.plan, i).stats;
        if (!decision->left_wide && fp8_relative_error(&stats) > limit)
            ok =
                fp8_names_put(&kept[decision->checkpoint], arena, decision->name, decision->weight);
    }
    fp8_arena_free(&self.arena);
    request->kept_wide = kept;
    return ok;
}
