#include "arch/fusion.h"

#include "base/checked.h"
#include "layout/layout.h"

static const char *const fused[] = {
    "q_proj k_proj v_proj",
    "gate_proj up_proj",
    "w1 w3",
    "q_a_proj kv_a_proj_with_mqa",
    "wq wk wv",
    "query key value",
    "q k v",
    "wi_0 wi_1",
    "to_q to_k to_v",
    "add_q_proj add_k_proj add_v_proj",
};

size_t fp8_experts_length(const char *name) {
    const char *at = strstr(name, ".experts.");
    return at ? (size_t)(at - name) + strlen(".experts") : 0;
}

bool fp8_may_be_fused(const Fp8Weight *weight) {
    const Fp8Layout *layout = weight->layout ? fp8_layout_named(weight->layout) : NULL;
    return !layout || layout->engines & FP8_SERVING_ENGINES;
}

bool fp8_fused_sets_start(Fp8Strings *sets, Fp8Arena *arena) {
    bool ok = true;
    for (size_t i = 0; ok && i < FP8_COUNT(fused); i++)
        ok = FP8_APPEND(arena, *sets, fused[i]);
    return ok;
}

static bool overlap(const char *a, const char *b) {
    bool found = false;
    for (size_t length; (length = strcspn(a, " ")); a += length + (a[length] != '\0'))
        found |= fp8_matches_any(fp8_label("%.*s", (int)length, a).text, b);
    return found;
}

bool fp8_fused_sets_add(Fp8Strings *sets, Fp8Arena *arena, const char *set) {
    size_t kept = 0;
    for (size_t i = 0; set && i < sets->count; i++)
        if (overlap(set, sets->items[i]))
            set = fp8_arena_print(arena, "%s %s", sets->items[i], set);
        else
            sets->items[kept++] = sets->items[i];
    sets->count = kept;
    return set && FP8_APPEND(arena, *sets, set);
}

Fp8FusionKey fp8_fusion_key(const Fp8Strings *sets, const char *name) {
    const size_t length = fp8_module_length(name);
    const char *dot = memrchr(name, '.', length);
    const size_t prefix = dot ? (size_t)(dot - name) + 1 : 0;
    char last[64] = {0};
    if (length - prefix >= sizeof last || length == strlen(name))
        return (Fp8FusionKey){name, 0, NULL};
    memcpy(last, name + prefix, length - prefix);
    for (size_t i = 0; i < sets->count; i++)
        if (fp8_matches_any(last, sets->items[i]))
            return (Fp8FusionKey){name, prefix, sets->items[i]};
    return (Fp8FusionKey){name, 0, NULL};
}

Fp8FusionKey fp8_uniform_key(const Fp8Strings *sets, const char *name) {
    const char *granite =
        fp8_ends_with(name, "put_linear.weight") ? strstr(name, "block_sparse_moe.") : NULL;
    const size_t experts = granite ? (size_t)(granite - name) : fp8_experts_length(name);
    return experts ? (Fp8FusionKey){name, experts, " experts"} : fp8_fusion_key(sets, name);
}

void *fp8_fusion_join(Fp8Names *groups, Fp8Arena *arena, Fp8FusionKey key, const void *value) {
    void *first =
        key.label ? fp8_names_get_joined(groups, key.name, key.prefix_length, key.label) : NULL;
    if (first || !key.label)
        return first ? first : (void *)value;
    const char *text = fp8_arena_join(arena, key.name, key.prefix_length, key.label);
    return text && fp8_names_put(groups, arena, text, value) ? (void *)value : NULL;
}
