#include "plan/companions.h"

#define OF_CACHE "*.k_scale *.v_scale *.q_scale *.kv_scale *.prob_scale *_proj.output_scale"
#define OF_INPUT "*input_scale *.input_global_scale *.scale_input *activation_scale"

static const Fp8Decision *owner_of(const Fp8Names *by_name, const char *companion) {
    const char *dot = strrchr(companion, '.');
    return dot ? fp8_names_get_joined(by_name, companion, (size_t)(dot - companion), ".weight")
               : NULL;
}

bool fp8_decide_companions(Fp8Arena *arena, Fp8Decisions *own, size_t checkpoint) {
    const bool keeps = fp8_any_stays_quantized(own, checkpoint);
    Fp8Names by_name = {0};
    bool has_companions = false;
    for (size_t i = 0; keeps && i < own->count; i++)
        has_companions |= own->items[i].reason == FP8_REASON_STALE_COMPANION;
    for (size_t i = 0; has_companions && i < own->count; i++)
        if (!fp8_names_put(&by_name, arena, own->items[i].name, &own->items[i]))
            return false;
    for (size_t i = 0; has_companions && i < own->count; i++) {
        Fp8Decision *decision = &own->items[i];
        if (decision->reason != FP8_REASON_STALE_COMPANION)
            continue;
        const Fp8Decision *owner = owner_of(&by_name, decision->name);
        if (!owner || owner->action != FP8_DEQUANTIZED || fp8_matches_any(decision->name, OF_CACHE))
            decision->action = FP8_COPIED;
    }
    return true;
}

bool fp8_note_lost_input_scales(Fp8Choices *choices, Fp8Arena *arena) {
    const Fp8Decisions *decisions = &choices->decisions;
    Fp8Names bare = {0};
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *at = &decisions->items[i];
        if (at->action == FP8_REPACKED && at->reason && !at->input_scale.dtype &&
            !fp8_names_put(&bare, arena, at->name, at))
            return false;
    }
    const char *first = NULL;
    size_t lost = 0;
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *at = &decisions->items[i];
        if (at->reason == FP8_REASON_STALE_COMPANION && owner_of(&bare, at->name) &&
            fp8_matches_any(at->name, OF_INPUT) && !lost++)
            first = at->name;
    }
    return !lost || fp8_findings_add(
                        &choices->notes, arena, FP8_NOTE, NULL, first,
                        "its weight keeps its codes, but the output has "
                        "no scheme for this activation scale, so it is dropped (%zu such scales)",
                        lost);
}
