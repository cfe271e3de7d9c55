#include "plan/decision.h"

bool fp8_decision_start(Fp8Decision *decision, Fp8Arena *arena, const Fp8Weight *weight,
                        size_t checkpoint) {
    const Fp8Shape dense = fp8_weight_dense_shape(weight);
    *decision = (Fp8Decision){.weight = weight,
                              .checkpoint = checkpoint,
                              .name = weight->name,
                              .recipe = &fp8_no_recipe,
                              .stack = &fp8_no_stack,
                              .shape = fp8_shape_keep(arena, &dense)};
    return decision->shape;
}

bool fp8_any_stays_quantized(const Fp8Decisions *decisions, size_t checkpoint) {
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *at = &decisions->items[i];
        if (at->checkpoint == checkpoint && at->action == FP8_COPIED && at->weight->scales.tensor)
            return true;
    }
    return false;
}

bool fp8_find_widened(Fp8Names *names, Fp8Arena *arena, const Fp8Decisions *decisions,
                      size_t checkpoint) {
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *at = &decisions->items[i];
        if (at->checkpoint == checkpoint && at->action == FP8_DEQUANTIZED &&
            !fp8_names_put(names, arena, at->name, at))
            return false;
    }
    return true;
}

#define TEXT_OF(name, text) text,

const char *fp8_action_name(Fp8Action action) {
    static const char *const names[] = {FP8_ACTION_LIST(TEXT_OF)};
    return names[action];
}

const char *fp8_reason_text(const Fp8Decision *decision) {
    static const char *const texts[] = {NULL, NULL, FP8_REASON_LIST(TEXT_OF)};
    return decision->detail                            ? decision->detail
           : decision->reason == FP8_REASON_LAYER_KIND ? fp8_layer_kind_name(decision->kind)
                                                       : texts[decision->reason];
}
