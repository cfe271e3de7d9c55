#include "calibration/imatrix_names.h"

#include <inttypes.h>

#include "base/checked.h"
#include "calibration/decoder.h"

// Modules of a decoder layer, as globs, and the GGUF weights that read the same input. Left out on
// purpose: linear_attn.out_proj, whose columns the converter may reorder; attn_k_b and attn_v_b,
// which read other inputs than kv_b_proj; and GPT-2's layers, which are stored transposed.
static const struct {
    const char *modules, *sources[3];
} rows[] = {
    {"self_attn.q_proj attention.wq attn.q_proj mixer.q_proj", {"attn_q", "attn_qkv"}},
    {"self_attn.k_proj attention.wk attn.k_proj mixer.k_proj", {"attn_k", "attn_qkv"}},
    {"self_attn.v_proj attention.wv attn.v_proj mixer.v_proj", {"attn_v", "attn_qkv"}},
    {"self_attn.qkv_proj self_attn.W_pack attention.wqkv attention.query_key_value "
     "self_attention.query_key_value",
     {"attn_qkv", "attn_q"}},
    {"self_attn.o_proj self_attn.out_proj self_attn.dense attention.wo attention.dense "
     "self_attention.dense attn.out_proj mixer.o_proj",
     {"attn_output"}},
    {"self_attn.gate_proj self_attn.g_proj linear_attn.in_proj_z", {"attn_gate"}},
    {"self_attn.q_a_proj", {"attn_q_a"}},
    {"self_attn.q_b_proj", {"attn_q_b"}},
    {"self_attn.kv_a_proj_with_mqa", {"attn_kv_a_mqa"}},
    {"self_attn.kv_b_proj", {"attn_kv_b"}},

    {"linear_attn.in_proj_qkv linear_attn.in_proj_qkvz", {"attn_qkv", "ssm_in"}},
    {"linear_attn.in_proj_a", {"ssm_alpha"}},
    {"linear_attn.in_proj_b", {"ssm_beta"}},
    {"linear_attn.in_proj_ba", {"ssm_ba"}},
    {"mixer.in_proj mamba.in_proj", {"ssm_in"}},
    {"mixer.out_proj mamba.out_proj", {"ssm_out"}},
    {"conv.in_proj", {"shortconv.in_proj"}},
    {"conv.out_proj", {"shortconv.out_proj"}},

    {"mlp.gate_proj feed_forward.gate_proj feed_forward.w1", {"ffn_gate"}},
    {"mlp.up_proj mlp.gate_up_proj mlp.fc1 mlp.dense_h_to_4h feed_forward.up_proj feed_forward.w3 "
     "mixer.up_proj",
     {"ffn_up"}},
    {"mlp.down_proj mlp.fc2 mlp.dense_4h_to_h feed_forward.down_proj feed_forward.w2 "
     "mixer.down_proj",
     {"ffn_down"}},

    {"*.shared_expert.gate_proj *.shared_experts.gate_proj mlp.shared_mlp.gate_proj",
     {"ffn_gate_shexp"}},
    {"*.shared_expert.up_proj *.shared_experts.up_proj mlp.shared_mlp.up_proj", {"ffn_up_shexp"}},
    {"*.shared_expert.down_proj *.shared_experts.down_proj mlp.shared_mlp.down_proj",
     {"ffn_down_shexp"}},
    {"shared_mlp.input_linear", {"ffn_up_shexp", "ffn_up"}},
    {"shared_mlp.output_linear", {"ffn_down_shexp", "ffn_down"}},

    {"*.experts.*.gate_proj *.experts.*.w1", {"ffn_gate_exps", "ffn_gate_up_exps"}},
    {"*.experts.*.up_proj *.experts.*.w3 *.experts.gate_up_proj experts.gate_up_proj "
     "block_sparse_moe.input_linear",
     {"ffn_up_exps", "ffn_gate_up_exps"}},
    {"*.experts.*.down_proj *.experts.*.w2 *.experts.down_proj experts.down_proj "
     "block_sparse_moe.output_linear",
     {"ffn_down_exps"}},
};

Fp8ImatrixMatch fp8_imatrix_match(const Fp8Names *entries, const char *name) {
    Fp8ImatrixMatch match = {.expert = UINT64_MAX};
    uint64_t layer;
    const char *rest = fp8_decoder_layer(&layer, name);
    if (fp8_matches_any(name, "lm_head.weight language_model.lm_head.weight"))
        match.entry = fp8_names_get(entries, "output.weight");
    if (!rest)
        return match;
    const Fp8Label module = fp8_label("%.*s", (int)fp8_module_length(rest), rest);
    const char *experts = strstr(module.text, ".experts.");
    if (experts)
        (void)fp8_after_number(&match.expert, experts + strlen(".experts."));
    for (size_t i = 0; i < FP8_COUNT(rows); i++) {
        if (!fp8_matches_any(module.text, rows[i].modules))
            continue;
        match.has_experts = fp8_ends_with(rows[i].sources[0], "_exps");
        for (const char *const *source = rows[i].sources; !match.entry && *source; source++)
            match.entry = fp8_names_get(
                entries, fp8_label(FP8_GGUF_LAYER "%" PRIu64 ".%s.weight", layer, *source).text);
        break;
    }
    return match;
}
