#include "arch/claims.h"

#include <ctype.h>

#include "base/checked.h"
#include "layout/statements.h"

#define EXPERT_KEYS FP8_EXPERT_DTYPE " store_dtype routed_experts_quant_method"
#define FP8_NAMES "fp8* float8* e4m3"
#define WIDE_NAMES "bf16 fp16 fp32 bfloat16 float16 float32"
#define FP4_BY_DEFAULT "deepseek_v4*"

// A part of the names of each scope's weights.
static const char *const scopes[FP8_SCOPE_COUNT] = {
    [FP8_ALL_WEIGHTS] = "",
    [FP8_ROUTED_EXPERTS] = ".experts.",
    [FP8_MTP_LAYERS] = "mtp",
    [FP8_NGRAM_EMBEDDING] = "ngram_embedding",
    [FP8_ATTENTION] = ".self_attn.",
    [FP8_DENSE_MLPS] = ".mlps.",
    [FP8_INDEXER_KEYS] = ".indexer.wk.",
};

// clang-format off
static const Fp8Claim claims[] = {
    {EXPERT_KEYS, "fp4", FP8_ROUTED_EXPERTS, .held = FP8_HELD_FP4},
    {EXPERT_KEYS, "mxfp4", FP8_ROUTED_EXPERTS, .held = FP8_HELD_MXFP4},
    {EXPERT_KEYS, "nvfp4", FP8_ROUTED_EXPERTS, .held = FP8_HELD_NVFP4},
    {EXPERT_KEYS, FP8_NAMES, FP8_ROUTED_EXPERTS, .held = FP8_HELD_FP8},
    {EXPERT_KEYS, WIDE_NAMES, FP8_ROUTED_EXPERTS, .held = FP8_HELD_WIDE},
    {EXPERT_KEYS, "*", FP8_ROUTED_EXPERTS, .held = 0},
    {"ple_embedding_dtype", "nvfp4", FP8_NGRAM_EMBEDDING, FP8_HELD_NVFP4, .acts_alone = true},
    {"ple_embedding_dtype", FP8_NAMES, FP8_NGRAM_EMBEDDING, FP8_HELD_FP8, .acts_alone = true},
    {"mtp_quant_algo", "fp8", FP8_MTP_LAYERS, FP8_HELD_FP8, .acts_alone = true, .overrides = true},
    {"mtp_quant_algo", WIDE_NAMES, FP8_MTP_LAYERS, .held = FP8_HELD_WIDE},
    {"disable_quant_module", "self_attn", FP8_ATTENTION, .held = FP8_HELD_WIDE},
    {"disable_quant_module", "mlps", FP8_DENSE_MLPS, .held = FP8_HELD_WIDE},
    {"disable_quant_module", "mtp", FP8_MTP_LAYERS, .held = FP8_HELD_WIDE},
    {"index_wk_unquantized", "true", FP8_INDEXER_KEYS, .held = FP8_HELD_WIDE},
    {FP8_DTYPE_KEYS, FP8_NAMES, FP8_ALL_WEIGHTS, FP8_HELD_FP8, .in_main_config = true},
    // As DeepSeek's own inference code has them.
    {"scale_fmt", "ue8m0", FP8_ALL_WEIGHTS, FP8_HELD_POWER_SCALES, .in_main_config = true},
    {"scale_dtype", "fp8", FP8_ALL_WEIGHTS, FP8_HELD_BYTE_SCALES, .in_main_config = true},
};
// clang-format on

unsigned fp8_held_as(const Fp8Weight *weight) {
    const Fp8Dtype *dtype = fp8_weight_dtype(weight);
    const Fp8Format scales = weight->scales.format;
    if (!weight->layout && !weight->recipe)
        return fp8_dtype_is_fp8(dtype) ? FP8_HELD_FP8 : FP8_HELD_WIDE;
    // Headers do not tell whether an input's float scales are powers of two, so they may be.
    return (fp8_dtype_is_fp8(dtype)            ? FP8_HELD_FP8
            : weight->codes.format != FP8_E2M1 ? FP8_HELD_OTHERWISE
            : scales == FP8_E8M0               ? FP8_HELD_MXFP4
                                               : FP8_HELD_NVFP4) |
           (scales == FP8_E8M0 ? FP8_HELD_POWER_SCALES | FP8_HELD_BYTE_SCALES : 0) |
           (!weight->recipe || weight->recipe->power_of_two ? FP8_HELD_POWER_SCALES : 0);
}

void fp8_holdings_add(Fp8Holdings *holdings, const char *name, unsigned held) {
    for (size_t i = 0; i < FP8_SCOPE_COUNT; i++)
        if (held & ~holdings->by_scope[i] && strstr(name, scopes[i]))
            holdings->by_scope[i] |= held;
}

static const Fp8Claim *claim_of(const char *key, const cJSON *value) {
    const char *text = cJSON_IsTrue(value) ? "true" : cJSON_GetStringValue(value);
    for (const Fp8Claim *claim = claims; text && claim < claims + FP8_COUNT(claims); claim++) {
        if (!fp8_matches_any(key, claim->keys))
            continue;
        Fp8Label lower = fp8_label("%s", text);
        for (char *at = lower.text; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        if (fp8_matches_any(lower.text, claim->values))
            return claim;
    }
    return NULL;
}

// Each entry of a list is a claim of its own.
const Fp8Claim *fp8_claim_at(const Fp8JsonPlace *place) {
    const Fp8JsonPlace *member = cJSON_IsArray(place->parent->value) ? place->parent : place;
    const Fp8Claim *claim = claim_of(member->key, place->value);
    return claim && (!claim->in_main_config || fp8_is_in_main_config(member)) ? claim : NULL;
}

bool fp8_claim_is_false(const Fp8Claim *claim, const Fp8Holdings *holdings) {
    const unsigned held = holdings->by_scope[claim->scope];
    if (claim->held == FP8_HELD_WIDE)
        return held & FP8_HELD_QUANTIZED;
    // The scope's weights may go by names that we do not know.
    return !((held ? held : holdings->by_scope[FP8_ALL_WEIGHTS]) & claim->held);
}

bool fp8_claims_fp4_experts(const cJSON *quantization) {
    FP8_JSON_EACH (member, quantization) {
        const Fp8Claim *claim = member->string ? claim_of(member->string, member) : NULL;
        if (claim && claim->scope == FP8_ROUTED_EXPERTS && claim->held & FP8_HELD_FP4)
            return true;
    }
    return false;
}

bool fp8_experts_default_to_fp4(const Fp8Config *config) {
    return fp8_matches_any(config->model_type, FP4_BY_DEFAULT);
}
