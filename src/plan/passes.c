// Plans a conversion in four passes, and then looks the result over.
#include "plan/activations.h"
#include "plan/advice.h"
#include "plan/companions.h"
#include "plan/emit.h"
#include "plan/engine_advice.h"
#include "plan/place.h"
#include "plan/target.h"

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         const Fp8Request *request) {
    const Fp8Planning planning = {arena, input, request};
    Fp8Target target;
    *plan = (Fp8Plan){0};
    return fp8_describe(&plan->layers, &planning) &&
           fp8_choose_target(&target, &planning, &plan->layers) &&
           fp8_decide(&plan->choices, &planning, &plan->layers, &target) &&
           fp8_decide_activation_scales(&plan->choices, &planning, &plan->layers) &&
           fp8_note_lost_input_scales(&plan->choices, arena) &&
           fp8_emit(&plan->products, &planning, &plan->choices) && fp8_place(plan, &planning) &&
           (request->command != FP8_QUANTIZE || fp8_advise_on_engines(plan, &planning)) &&
           fp8_advise(plan, &planning);
}
