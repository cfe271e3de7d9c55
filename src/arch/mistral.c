#include "arch/mistral.h"

#include "base/checked.h"

// Members of params.json for which vLLM builds another class, with other names.
static const char *const other_classes[] = {"moe", "vision_encoder", "multimodal",
                                            "qk_nope_head_dim", "model_type"};

static const Fp8Pair modules[] = {
    {".attention.wq.weight", "self_attn.q_proj"}, {".attention.wk.weight", "self_attn.k_proj"},
    {".attention.wv.weight", "self_attn.v_proj"}, {".attention.wo.weight", "self_attn.o_proj"},
    {".feed_forward.w1.weight", "mlp.gate_proj"}, {".feed_forward.w2.weight", "mlp.down_proj"},
    {".feed_forward.w3.weight", "mlp.up_proj"},
};

bool fp8_mistral_takes(const Fp8Checkpoint *checkpoint, const Fp8Recipe *recipe) {
    const cJSON *params = fp8_mistral_params(checkpoint)->json;
    for (size_t i = 0; i < FP8_COUNT(other_classes); i++) {
        const cJSON *member = fp8_json_get(params, other_classes[i]);
        if (member && !cJSON_IsNull(member))
            return false;
    }
    // It reorders the rows within each head of wq and wk, but not their scales.
    uint64_t head_rows;
    return params && recipe->scheme->element == FP8_E4M3 &&
           (recipe->block.rows == FP8_ALL ||
            (fp8_json_size(&head_rows, fp8_json_get(params, "head_dim")) && head_rows &&
             recipe->block.rows % head_rows == 0));
}

Fp8Label fp8_mistral_module(const char *name) {
    const char *rest =
        fp8_starts_with(name, "layers.") ? strchr(name + strlen("layers."), '.') : NULL;
    for (size_t i = 0; rest && i < FP8_COUNT(modules); i++)
        if (fp8_equal(rest, modules[i].key))
            return fp8_label("model.%.*s.%s", (int)(rest - name), name, modules[i].value);
    return (Fp8Label){""};
}
