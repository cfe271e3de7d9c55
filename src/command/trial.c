#include "command/trial.h"

#include "base/checked.h"
#include "command/keep_above.h"
#include "plan/recipes.h"

static const struct {
    const char *format, *scale;
} main_recipes[] = {
    {"e4m3", "row"}, {"e4m3", "tensor"}, {"e4m3", "block"}, {"mxfp8", NULL}, {"mxfp6", NULL},
    {"nvfp4", NULL}, {"mxfp4", NULL},    {"int8", "row"},   {"int4", NULL},
};

static bool run_trial(Fp8Results *results, const Fp8Invocation *invocation, Fp8Arena *arena,
                      const Fp8Plan *plan) {
    return fp8_results_start(results, arena, plan) &&
           fp8_execute(results, &invocation->runner, arena, plan, NULL);
}

static bool add_measurement(Fp8Report *report, const Fp8Plan *plan, const Fp8Results *results) {
    Fp8Measurement measurement = {.recipe = plan->choices.target.recipe};
    Fp8Stats total = {0};
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Stats stats = fp8_results_of(results, plan, i).stats;
        measurement.bytes_out += plan->products.items[i].bytes;
        measurement.worst_rel_l2 = fmax(measurement.worst_rel_l2, fp8_relative_error(&stats));
        fp8_stats_merge(&total, &stats);
    }
    measurement.rel_l2 = fp8_relative_error(&total);
    return FP8_APPEND(report->arena, report->measurements, measurement);
}

bool fp8_trial_formats(const Fp8Invocation *invocation, const Fp8Input *input,
                       const Fp8Request *request, const Fp8Plan *own,
                       const Fp8Results *own_results) {
    bool ok = add_measurement(invocation->report, own, own_results);
    for (size_t i = 0; ok && i < FP8_COUNT(main_recipes); i++) {
        Fp8Request other = *request;
        Fp8Recipe *recipe = &other.recipe;
        *recipe = fp8_recipe_with_format(*recipe, main_recipes[i].format);
        recipe->has_input_scale = recipe->has_cache_scales = false; // they change no weight
        other.has_format = true;
        other.kept_wide = NULL;
        other.target_bytes = 0;
        if (main_recipes[i].scale)
            (void)fp8_block_parse(&recipe->block, main_recipes[i].scale);
        const Fp8Recipe whole = fp8_recipe_in(&fp8_native, recipe, &own->layers);
        if (!request->target_bytes && fp8_recipes_alike(&whole, &own->choices.target.recipe))
            continue;
        Fp8Arena trial = {.error = invocation->report->arena->error,
                          .cancel = invocation->runner.cancel};
        Fp8Plan plan;
        Fp8Results results;
        // A format that this model's shapes rule out has no row.
        if (fp8_plan_conversion(&plan, &trial, input, &other))
            ok = (!invocation->settings->has_keep_above ||
                  (fp8_find_kept_wide(&other, invocation, &trial, input, NULL) &&
                   fp8_plan_conversion(&plan, &trial, input, &other))) &&
                 run_trial(&results, invocation, &trial, &plan) &&
                 add_measurement(invocation->report, &plan, &results);
        else
            ok = !fp8_error_is_transient(trial.error);
        fp8_arena_free(&trial);
    }
    return ok;
}
