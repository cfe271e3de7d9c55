// Plans a conversion in four passes, and then looks the result over.
#include "plan/advice.h"
#include "plan/emit.h"
#include "plan/place.h"

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         const Fp8Request *request) {
    const Fp8Planning planning = {arena, input, request};
    Fp8Descriptions descriptions;
    *plan = (Fp8Plan){0};
    return fp8_describe(&descriptions, &planning) &&
           fp8_decide(&plan->choices, &planning, &descriptions) &&
           fp8_emit(&plan->products, &planning, &plan->choices) && fp8_place(plan, &planning) &&
           fp8_advise(plan, &planning);
}
