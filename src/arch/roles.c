#include "arch/roles.h"

#include "arch/fusion.h"
#include "base/checked.h"

#define TOWERS                                                                              \
    "visual vision_tower vision_model vision_encoder embed_vision embed_audio audio_tower " \
    "audio_encoder multi_modal_projector mm_projector vpm resampler"

#define ODD_STACK "stacked experts"

typedef struct {
    const char *name;
    Fp8Role role;
    const char *globs;       // on the tensor's name with a dot before it; may be NULL
    const char *model_types; // NULL for all; "?" stands for a checkpoint without one
} Kind;

// clang-format off
static const Kind kinds[] = {
    [FP8_LAYER_LINEAR] = {.name = "linear layer"},
    [FP8_LAYER_BIAS] = {"bias", FP8_ROLE_NOT_LINEAR, .globs = "*.bias *_bias"},
    [FP8_LAYER_NORM] = {"norm", FP8_ROLE_NOT_LINEAR,
        .globs = "*norm.weight *Norm.weight *.scale_shift_table *.modulation"},
    [FP8_LAYER_HEAD] = {"output head", .globs =
        "*.lm_head.* *.output.weight *.output_layer.* .proj_out.* *.diffusion_model.proj_out.* "
        "*.embed_out.* .head.* *.head.head.* *.shared_head.* .cls.* *.classifier.* .score.* "
        "*.qa_outputs.* *.pooler.* *.vocab_projector.* *.classification_head.* *.final_layer.*"},
    [FP8_LAYER_CONDITIONING] = {"input or conditioning layer", .globs =
        "*embedder.* *.time_text_embed.* *.time_embed* *.text_embedding.* *.time_projection.* "
        "*stream_modulation* *.guidance_in.* *.time_in.* *.vector_in.* *.img_in.* *.txt_in.* "
        "*.norm_out.* *.adaLN_modulation.* *.transformer_blocks.0.img_mod.*"},
    [FP8_LAYER_EMBEDDING] = {"embedding", FP8_ROLE_NOT_LINEAR, .globs =
        "*embed* *_emb.* *.emb.* *_emb *.wte.* *.wpe.* *.shared.weight *.relative_attention_bias.* "
        "*_token *.pe *.freqs* *_cached"},
    [FP8_LAYER_ROUTER] = {"router", FP8_ROLE_NOT_LINEAR,
        .globs = "*.gate.weight *router* *.shared_expert_gate.* *.gate.wg.*"},
    [FP8_LAYER_RECURRENT] = {"convolution or linear attention", FP8_ROLE_NOT_LINEAR, .globs =
        "*conv1d* *.in_proj_a.* *.in_proj_b.* *.in_proj_ba.* *.A_log *.dt_proj.* *.x_proj.*"},
    [FP8_LAYER_MTP] = {"MTP layer", .globs = "*.mtp.* *.mtp_* *.eh_proj.*"},
    [FP8_LAYER_MLA_DOWN] = {"MLA down-projection",
        .globs = "*.q_a_proj.* *.kv_a_proj_with_mqa.* *.indexer.weights_proj.*"},
    [FP8_LAYER_INDEXER_KEY] = {"fused with a wide layer by engines", .globs = "*.indexer.wk.*"},
    [FP8_LAYER_COMPRESSOR] = {"attention compressor", .globs = "*attn*.compressor.*"},
    [FP8_LAYER_CONV1D] = {"Conv1D, which loaders do not take for a linear layer",
        FP8_ROLE_NOT_LINEAR, FP8_CONV1D_LAYERS, "? " FP8_CONV1D_MODELS},
    [FP8_LAYER_ADAPTER] = {"adapter", .globs = "*.lora_* *.lora.*"},
    [FP8_LAYER_AUTOENCODER] = {"autoencoder", .globs = ".first_stage_model.* .vae.*"},
    [FP8_LAYER_KEPT_IN_F32] = {"kept in f32 by T5", .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_NOT_MATRIX] = {"not a matrix", .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_UNLISTED] = {.name = "not in the model's index"},
    [FP8_LAYER_TOWER] = {"vision or audio tower", .role = FP8_ROLE_TOWER},
    [FP8_LAYER_CONVOLUTION] = {"convolution", .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_PARAMETER] = {"not a linear layer", .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_STACK] = {ODD_STACK, .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_MODULE_STACK] = {ODD_STACK, .role = FP8_ROLE_NOT_LINEAR},
    [FP8_LAYER_OTHER_STACK] = {ODD_STACK, .role = FP8_ROLE_NOT_LINEAR},
};
// clang-format on

const char *fp8_layer_kind_name(Fp8LayerKind kind) {
    return kinds[kind].name;
}

Fp8Role fp8_layer_role(Fp8LayerKind kind) {
    return kinds[kind].role;
}

size_t fp8_tower_length(const char *name) {
    for (const char *part = name, *end; (end = strchr(part, '.')); part = end + 1)
        if (fp8_matches_any(fp8_label("%.*s", (int)(end - part), part).text, TOWERS))
            return (size_t)(end - name);
    return 0;
}

static const Kind *match_name(const char *name, const char *model_type) {
    char dotted[1024] = ".";
    strncat(dotted, name, sizeof dotted - 2);
    if (fp8_tower_length(name))
        return &kinds[FP8_LAYER_TOWER];
    for (const Kind *kind = kinds; kind < kinds + FP8_COUNT(kinds); kind++)
        if (kind->globs && fp8_matches_any(dotted, kind->globs) &&
            (!kind->model_types ||
             fp8_matches_any(*model_type ? model_type : "?", kind->model_types)))
            return kind;
    return kinds;
}

Fp8LayerKind fp8_layer_kind(const Fp8Contents *contents, const Fp8Weight *weight) {
    const char *component = contents->checkpoint->component;
    const uint32_t rank = weight->shape->rank;
    const bool named_weight = fp8_ends_with(weight->name, ".weight");
    if (rank < 2)
        return FP8_LAYER_NOT_MATRIX;
    if (weight->codes.tensor->file->unlisted)
        return FP8_LAYER_UNLISTED;
    const Fp8LayerKind kind =
        (Fp8LayerKind)(match_name(weight->name, contents->config.model_type) - kinds);
    if (kind != FP8_LAYER_LINEAR)
        return kind;
    if (component && fp8_matches_any(component, "*vae* safety_checker"))
        return FP8_LAYER_AUTOENCODER;
    if (rank == 3 && fp8_experts_length(weight->name))
        return fp8_matches_any(weight->name, "*.experts.gate_up_proj *.experts.down_proj")
                   ? FP8_LAYER_STACK
                   : FP8_LAYER_OTHER_STACK;
    if (rank == 3 && fp8_matches_any(weight->name, "*.input_linear.weight *.output_linear.weight"))
        return FP8_LAYER_MODULE_STACK;
    if (rank > 3 || (rank == 3 && named_weight))
        return FP8_LAYER_CONVOLUTION;
    return !named_weight                                 ? FP8_LAYER_PARAMETER
           : strstr(weight->name, ".DenseReluDense.wo.") ? FP8_LAYER_KEPT_IN_F32
                                                         : FP8_LAYER_LINEAR;
}

Fp8LayerKind fp8_layer_kind_in(const Fp8Layout *layout, Fp8LayerKind kind, bool has_config,
                               bool takes_stack) {
    const bool for_loader = layout->for_engines ? has_config : layout->engines != 0;
    const bool is_linear =
        kind == FP8_LAYER_KEPT_IN_F32    ? !layout->skips_f32_modules
        : kind == FP8_LAYER_INDEXER_KEY  ? !layout->has_groups || !has_config
        : kind == FP8_LAYER_COMPRESSOR   ? !layout->for_engines || !has_config
        : kind == FP8_LAYER_MODULE_STACK ? takes_stack
        : kind == FP8_LAYER_STACK
            ? takes_stack || layout->holds_stacks
            : (kind == FP8_LAYER_PARAMETER || kind == FP8_LAYER_OTHER_STACK) && !for_loader;
    return is_linear ? FP8_LAYER_LINEAR : kind;
}
