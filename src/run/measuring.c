#include "run/measuring.h"

#include "base/checked.h"

static const struct {
    const char *format, *scale;
} main_recipes[] = {
    {"e4m3", "row"}, {"e4m3", "tensor"}, {"e4m3", "block"}, {"mxfp8", NULL},
    {"mxfp6", NULL}, {"nvfp4", NULL},    {"mxfp4", NULL},
};

bool fp8_measure_kept_wide(Fp8Request *request, const Fp8Invocation *invocation, Fp8Arena *arena,
                           const Fp8Input *input) {
    Fp8Arena trial = {.error = arena->error};
    Fp8Names *kept = FP8_NEW(arena, Fp8Names, input->model.checkpoints.count);
    Fp8Plan plan;
    bool ok = kept && fp8_plan_conversion(&plan, &trial, input, request) &&
              fp8_pipeline_run(&invocation->runner, &trial, &plan, NULL);
    for (size_t i = 0; ok && i < plan.items.count; i++) {
        const Fp8Item *item = plan.items.items[i];
        if (!item->left_wide && fp8_relative_error(&item->stats) > invocation->settings->keep_above)
            ok = fp8_names_put(&kept[item->checkpoint], arena, item->weight->name, item->weight);
    }
    fp8_arena_free(&trial);
    request->kept_wide = kept;
    return ok;
}

static bool add_measurement(Fp8Report *report, const Fp8Plan *plan) {
    Fp8Measurement measurement = {.recipe = plan->recipe};
    Fp8Stats total = {0};
    for (size_t i = 0; i < plan->items.count; i++) {
        const Fp8Item *item = plan->items.items[i];
        measurement.bytes_out += item->bytes_out;
        measurement.worst_rel_l2 = fmax(measurement.worst_rel_l2, fp8_relative_error(&item->stats));
        fp8_stats_merge(&total, &item->stats);
    }
    measurement.rel_l2 = fp8_relative_error(&total);
    return FP8_APPEND(report->arena, report->measurements, measurement);
}

bool fp8_measure_formats(const Fp8Invocation *invocation, const Fp8Input *input,
                         const Fp8Request *request, const Fp8Plan *own) {
    bool ok = add_measurement(invocation->report, own);
    for (size_t i = 0; ok && i < FP8_COUNT(main_recipes); i++) {
        Fp8Request other = *request;
        Fp8Recipe *recipe = &other.recipe;
        recipe->scheme = fp8_scheme_named(main_recipes[i].format);
        recipe->block = (Fp8Block){1, recipe->scheme->group};
        recipe->scale_format = recipe->scheme->scale_format;
        recipe->power_of_two = false;
        recipe->layout = NULL;
        other.kept_wide = NULL;
        if (main_recipes[i].scale)
            (void)fp8_block_parse(&recipe->block, main_recipes[i].scale);
        if (recipe->scheme == own->recipe.scheme &&
            fp8_block_equal(recipe->block, own->recipe.block))
            continue;
        Fp8Arena trial = {.error = invocation->report->arena->error};
        Fp8Plan plan;
        // A format that this model's shapes rule out has no row.
        if (fp8_plan_conversion(&plan, &trial, input, &other))
            ok = (!invocation->settings->has_keep_above ||
                  (fp8_measure_kept_wide(&other, invocation, &trial, input) &&
                   fp8_plan_conversion(&plan, &trial, input, &other))) &&
                 fp8_pipeline_run(&invocation->runner, &trial, &plan, NULL) &&
                 add_measurement(invocation->report, &plan);
        else
            ok = !trial.error->system_error;
        fp8_arena_free(&trial);
    }
    return ok;
}
