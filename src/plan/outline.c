#include "plan/outline.h"

#include "plan/activations.h"
#include "plan/companions.h"
#include "plan/emit.h"
#include "plan/place.h"

bool fp8_plan_for_target(Fp8Plan *plan, const Fp8Planning *planning, const Fp8Target *target) {
    return fp8_decide(&plan->choices, planning, &plan->layers, target) &&
           fp8_decide_activation_scales(&plan->choices, planning, &plan->layers) &&
           fp8_note_lost_input_scales(&plan->choices, planning->arena) &&
           fp8_emit(&plan->products, planning, &plan->choices) && fp8_place(plan, planning);
}

uint64_t fp8_weight_file_bytes(const Fp8Plan *plan) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        if (output->is_shard || fp8_ends_with(output->file.name, ".safetensors"))
            bytes += output->framing.bytes;
    }
    return bytes;
}
