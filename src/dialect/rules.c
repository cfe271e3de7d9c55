#include "dialect/rules.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"

#define TOWERS                                                                              \
    "visual vision_tower vision_model vision_encoder embed_vision embed_audio audio_tower " \
    "audio_encoder multi_modal_projector mm_projector vpm resampler"

// Model types whose loaders take experts only as one stack.
#define STACKED_ONLY "qwen3_vl_moe* llama4* gpt_oss"

// The first match counts.
static const Fp8Rule by_name[] = {
    {"bias", FP8_ROLE_NOT_LINEAR, "*.bias *_bias", NULL, NULL},
    {"norm", FP8_ROLE_NOT_LINEAR, "*norm.weight *Norm.weight *.scale_shift_table *.modulation",
     NULL, NULL},
    {"output head", FP8_ROLE_LINEAR,
     "*.lm_head.* *.output.weight *.output_layer.* .proj_out.* *.diffusion_model.proj_out.* "
     "*.embed_out.* .head.* *.head.head.* *.shared_head.* .cls.* *.classifier.* .score.* "
     "*.qa_outputs.* *.pooler.* *.vocab_projector.* *.classification_head.* *.final_layer.*",
     NULL, NULL},
    {"input or conditioning layer", FP8_ROLE_LINEAR,
     "*embedder.* *.time_text_embed.* *.time_embed* *.text_embedding.* *.time_projection.* "
     "*stream_modulation* *.guidance_in.* *.time_in.* *.vector_in.* *.img_in.* *.txt_in.* "
     "*.norm_out.* *.adaLN_modulation.* *.transformer_blocks.0.img_mod.*",
     NULL, NULL},
    {"embedding", FP8_ROLE_NOT_LINEAR,
     "*embed* *_emb.* *.emb.* *_emb *.wte.* *.wpe.* *.shared.weight *.relative_attention_bias.* "
     "*_token *.pe *.freqs* *_cached",
     NULL, NULL},
    {"router", FP8_ROLE_NOT_LINEAR, "*.gate.weight *router* *.shared_expert_gate.* *.gate.wg.*",
     NULL, NULL},
    {"convolution or linear attention", FP8_ROLE_NOT_LINEAR,
     "*conv1d* *.in_proj_a.* *.in_proj_b.* *.in_proj_ba.* *.A_log *.dt_proj.* *.x_proj.*", NULL,
     NULL},
    {"MTP layer", FP8_ROLE_LINEAR, "*.mtp.* *.mtp_* *.eh_proj.*", NULL, NULL},
    {"MLA down-projection", FP8_ROLE_LINEAR,
     "*.q_a_proj.* *.kv_a_proj_with_mqa.* *.indexer.weights_proj.*", NULL, NULL},
    {"Conv1D, which loaders do not take for a linear layer", FP8_ROLE_NOT_LINEAR,
     "*.c_attn.* *.c_proj.* *.c_fc.* *.q_attn.*", "? gpt2 openai-gpt imagegpt decision_transformer",
     NULL},
    {"kept in f32 by T5", FP8_ROLE_NOT_LINEAR, "*.DenseReluDense.wo.*", NULL, "fp8"},
    {"adapter", FP8_ROLE_LINEAR, "*.lora_* *.lora.*", NULL, NULL},
    {"autoencoder", FP8_ROLE_LINEAR, ".first_stage_model.* .vae.*", NULL, NULL},
};

static const Fp8Rule not_matrix = {.reason = "not a matrix", .role = FP8_ROLE_NOT_LINEAR};
static const Fp8Rule tower = {.reason = "vision or audio tower", .role = FP8_ROLE_TOWER};
static const Fp8Rule convolution = {.reason = "convolution", .role = FP8_ROLE_NOT_LINEAR};
static const Fp8Rule parameter = {.reason = "not a linear layer", .role = FP8_ROLE_NOT_LINEAR};
static const Fp8Rule autoencoder = {.reason = "autoencoder", .role = FP8_ROLE_LINEAR};
static const Fp8Rule unlisted = {.reason = "not in the model's index", .role = FP8_ROLE_LINEAR};
static const Fp8Rule odd_experts = {.reason =
                                        "experts stacked in a form that no loader takes quantized",
                                    .role = FP8_ROLE_NOT_LINEAR};
static const Fp8Rule none = {0};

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

size_t fp8_tower_length(const char *name) {
    for (const char *part = name, *end; (end = strchr(part, '.')); part = end + 1)
        if (fp8_matches_any(fp8_label("%.*s", (int)(end - part), part).text, TOWERS))
            return (size_t)(end - name);
    return 0;
}

size_t fp8_experts_length(const char *name) {
    const char *at = strstr(name, ".experts.");
    return at ? (size_t)(at - name) + strlen(".experts") : 0;
}

static const Fp8Rule *match_name(const Fp8Rules *rules, const char *dotted) {
    const char *type = rules->contents->config.model_type;
    if (fp8_tower_length(dotted + 1))
        return &tower;
    for (const Fp8Rule *rule = by_name; rule < by_name + FP8_COUNT(by_name); rule++)
        if (fp8_matches_any(dotted, rule->globs) &&
            (!rule->model_types || fp8_matches_any(*type ? type : "?", rule->model_types)) &&
            (!rule->layouts || fp8_matches_any(rules->layout->name, rule->layouts)))
            return rule;
    return &none;
}

static const Fp8Rule *rule_by_name(Fp8Rules *rules, const char *name) {
    char dotted[1024];
    const size_t experts = fp8_experts_length(name);
    const char *rest =
        name + experts + (experts ? 1 + strspn(name + experts + 1, "0123456789") : 0);
    snprintf(dotted, sizeof dotted, ".%.*s%s%s", (int)experts, name, experts ? "." : "", rest);
    const Fp8Rule *rule = fp8_names_get(&rules->verdicts, dotted);
    if (rule)
        return rule;
    rule = match_name(rules, dotted);
    // Failing to remember a verdict costs only time.
    const char *key = experts ? fp8_arena_string(rules->arena, dotted) : NULL;
    if (key)
        (void)fp8_names_put(&rules->verdicts, rules->arena, key, rule);
    return rule;
}

const Fp8Rule *fp8_rule_for(Fp8Rules *rules, const Fp8Weight *weight) {
    const Fp8Checkpoint *checkpoint = rules->contents->checkpoint;
    const Fp8Shape *shape = &weight->shape;
    const bool named_weight = fp8_ends_with(weight->name, ".weight");
    const bool for_loader = rules->layout->for_engines ? checkpoint->config.json != NULL
                                                       : rules->layout->has_layer_markers;
    if (shape->rank < 2)
        return &not_matrix;
    if (weight->codes.tensor->file->unlisted)
        return &unlisted;
    const Fp8Rule *rule = rule_by_name(rules, weight->name);
    if (rule != &none)
        return rule;
    if (checkpoint->component && fp8_matches_any(checkpoint->component, "*vae* safety_checker"))
        return &autoencoder;
    if (shape->rank == 3 && fp8_experts_length(weight->name)) {
        const bool splits =
            rules->layout->for_engines && fp8_stack_of(rules->contents, weight).parts;
        const bool engine_names =
            fp8_matches_any(weight->name, "*.experts.gate_up_proj *.experts.down_proj");
        return splits || rules->layout == &fp8_native || (!for_loader && !engine_names)
                   ? NULL
                   : &odd_experts;
    }
    if (shape->rank > 3 || (shape->rank == 3 && named_weight))
        return &convolution;
    return for_loader && !named_weight ? &parameter : NULL;
}

Fp8FusionKey fp8_fusion_key(const char *name) {
    const size_t length = fp8_module_length(name);
    const char *dot = memrchr(name, '.', length);
    const size_t prefix = dot ? (size_t)(dot - name) + 1 : 0;
    char last[32] = {0};
    if (length - prefix >= sizeof last || length == strlen(name))
        return (Fp8FusionKey){name, 0, NULL};
    memcpy(last, name + prefix, length - prefix);
    for (size_t i = 0; i < FP8_COUNT(fused); i++)
        if (fp8_matches_any(last, fused[i]))
            return (Fp8FusionKey){name, prefix, fused[i]};
    return (Fp8FusionKey){name, 0, NULL};
}

Fp8FusionKey fp8_selection_key(const char *name) {
    const size_t experts = fp8_experts_length(name);
    return experts ? (Fp8FusionKey){name, experts, " experts"} : fp8_fusion_key(name);
}

void *fp8_fusion_find(const Fp8Names *groups, Fp8FusionKey key) {
    return key.label ? fp8_names_get_joined(groups, key.name, key.prefix_length, key.label) : NULL;
}

void *fp8_fusion_join(Fp8Names *groups, Fp8Arena *arena, Fp8FusionKey key, const void *value) {
    void *first = fp8_fusion_find(groups, key);
    if (first || !key.label)
        return first ? first : (void *)value;
    const char *text = fp8_arena_join(arena, key.name, key.prefix_length, key.label);
    return text && fp8_names_put(groups, arena, text, value) ? (void *)value : NULL;
}

static bool stack_shape(Fp8Shape *shape, const Fp8Contents *contents, const char *name,
                        const char *part) {
    const Fp8Weight *weight =
        fp8_names_get_joined(&contents->stacks, name, fp8_experts_length(name), part);
    if (weight)
        *shape = weight->shape;
    return weight && weight->codes.format && !weight->restores_transposed;
}

// Only [E, 2I, H] with [E, H, I] is known to be rows of gate, then rows of up.
Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight) {
    const size_t length = fp8_experts_length(weight->name);
    Fp8Shape gate_up;
    Fp8Shape down;
    if (!length || weight->shape.rank != 3 ||
        fp8_matches_any(contents->config.model_type, STACKED_ONLY) ||
        !stack_shape(&gate_up, contents, weight->name, ".gate_up_proj") ||
        !stack_shape(&down, contents, weight->name, ".down_proj") ||
        gate_up.dims[1] != 2 * down.dims[2] || gate_up.dims[2] != down.dims[1])
        return (Fp8Stack){0};
    if (fp8_equal(weight->name + length, ".gate_up_proj"))
        return (Fp8Stack){gate_up.dims[0], 2, {"gate_proj", "up_proj"}};
    if (fp8_equal(weight->name + length, ".down_proj"))
        return (Fp8Stack){down.dims[0], 1, {"down_proj"}};
    return (Fp8Stack){0};
}

const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice) {
    return fp8_arena_print(arena, "%.*s.%" PRIu64 ".%s.weight",
                           (int)fp8_experts_length(weight->name), weight->name,
                           slice / stack->parts, stack->part_names[slice % stack->parts]);
}
