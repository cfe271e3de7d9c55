#include "plan/documents.h"

#include "arch/ignore_list.h"
#include "base/json_edit.h"

// Leaves `*text` NULL if nothing is newly quantized.
static bool write_quantization(const char **text, Fp8Arena *arena, const Fp8Plan *plan,
                               size_t checkpoint) {
    const Fp8Target *target = &plan->choices.target;
    Fp8QuantizedModel model = {&plan->layers.architectures[checkpoint], target->layout,
                               .engines = target->engines};
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8WideWeight wide = {decision->weight, fp8_layer_role(decision->kind)};
        if (decision->checkpoint == checkpoint &&
            ((decision->left_wide && decision->shape.rank >= 2 &&
              !FP8_APPEND(arena, model.wide, wide)) ||
             !fp8_weights_extend(&model.quantized, arena, &plan->products.items[i].quantized)))
            return false;
    }
    if (!model.quantized.count)
        return true;
    Fp8Strings ignored = {0};
    const Fp8Label key = fp8_trial_key(target->layout, &target->recipe,
                                       fp8_experts_in(model.architecture, target->experts));
    const bool decompresses_early = target->engines >> FP8_TRANSFORMERS & 1 &&
                                    fp8_needs_early_decompression(model.architecture, key.text);
    return (!model.layout->lists_wide || fp8_ignore_list(&ignored, arena, &model)) &&
           (*text = fp8_config_write(arena, model.layout, &model.quantized, &ignored)) &&
           (!decompresses_early ||
            (*text = fp8_json_edit(arena, *text, NULL, "dequantize", "true")));
}

bool fp8_plan_documents(Fp8Pairs *documents, Fp8Plan *plan, const Fp8Planning *planning,
                        size_t checkpoint, bool keeps) {
    Fp8Arena *arena = planning->arena;
    const Fp8Contents *contents = &planning->input->contents[checkpoint];
    const Fp8Document *config = &contents->checkpoint->config;
    const Fp8Document *modelopt = &contents->checkpoint->modelopt_config;
    const char *quantization = NULL;
    if (modelopt->json && keeps &&
        !FP8_APPEND(arena, *documents, (Fp8Pair){modelopt->name, modelopt->text}))
        return false;
    if (!config->json)
        return true;
    if (!write_quantization(&quantization, arena, plan, checkpoint))
        return false;
    const char *text = keeps || (!quantization && !contents->config.quantization)
                           ? config->text
                           : fp8_config_rewrite(arena, config, quantization);
    return text && FP8_APPEND(arena, *documents, (Fp8Pair){config->name, text});
}
