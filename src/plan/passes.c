// Plans a conversion in four passes, and then looks the result over.
#include "plan/advice.h"
#include "plan/engine_advice.h"
#include "plan/outline.h"
#include "plan/sizing.h"
#include "plan/target.h"

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         const Fp8Request *request) {
    const Fp8Planning planning = {arena, input, request};
    Fp8Target target;
    *plan = (Fp8Plan){0};
    return fp8_describe(&plan->layers, &planning) &&
           fp8_choose_target(&target, &planning, &plan->layers) &&
           (!request->target_bytes || (fp8_fit_target(&target, &planning, &plan->layers) &&
                                       fp8_check_target(&target, &planning, &plan->layers))) &&
           fp8_plan_for_target(plan, &planning, &target) &&
           (request->command != FP8_QUANTIZE || fp8_advise_on_engines(plan, &planning)) &&
           fp8_advise(plan, &planning);
}

void fp8_plan_forget_layers(Fp8Plan *plan) {
    fp8_arena_free(plan->layers.arena);
    plan->layers = (Fp8Descriptions){0};
}

void fp8_plan_forget_written(Fp8Plan *plan) {
    fp8_arena_free(plan->products.written);
}
