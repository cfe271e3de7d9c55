#include "container/ties.h"

#include "base/checked.h"

// The model types that tie where config.json is silent.
#define TIED_BY_DEFAULT                                                                         \
    "albert bart bert bloom camembert deberta deberta-v2 distilbert electra falcon gemma "      \
    "gemma2 gpt2 gpt_bigcode gpt_neo m2m_100 marian mbart mpt mt5 opt pegasus roberta t5 umt5 " \
    "whisper xlm-roberta"

static const struct {
    const char *aliases, *originals;
    const char *always_in; // the model types that tie these whatever the config says
} rules[] = {
    {"encoder.embed_tokens.weight decoder.embed_tokens.weight model.encoder.embed_tokens.weight "
     "model.decoder.embed_tokens.weight",
     "shared.weight model.shared.weight", "t5 mt5 umt5"},
    {"lm_head.weight lm_head.decoder.weight cls.predictions.decoder.weight "
     "predictions.decoder.weight generator_lm_head.weight vocab_projector.weight proj_out.weight "
     "embed_out.weight",
     "*shared.weight *embed_tokens.weight *wte.weight *word_embeddings.weight *embed_in.weight",
     NULL},
    {"lm_head.decoder.bias cls.predictions.decoder.bias predictions.decoder.bias",
     "lm_head.bias cls.predictions.bias predictions.bias", NULL},
};

// A bit for each rule that holds under this config.
static unsigned rules_in_force(const cJSON *config) {
    const char *type = fp8_json_get_string(config, "model_type");
    const cJSON *stated = fp8_json_get(config, "tie_word_embeddings");
    const bool ties = stated ? cJSON_IsTrue(stated) : fp8_matches_any(type, TIED_BY_DEFAULT);
    unsigned in_force = 0;
    for (size_t i = 0; i < FP8_COUNT(rules); i++)
        if (ties || (rules[i].always_in && fp8_matches_any(type, rules[i].always_in)))
            in_force |= 1U << i;
    return in_force;
}

static unsigned rules_naming(const Fp8Tensor *tensor, bool as_alias) {
    unsigned naming = 0;
    for (size_t i = 0; tensor->tie && i < FP8_COUNT(rules); i++)
        if (fp8_matches_any(tensor->name, as_alias ? rules[i].aliases : rules[i].originals))
            naming |= 1U << i;
    return naming;
}

static bool drop_in_file(Fp8Model *model, Fp8Checkpoint *checkpoint, Fp8File *file,
                         unsigned in_force) {
    Fp8Tensors *tensors = &file->tensors;
    unsigned *has_original = FP8_NEW(model->arena, unsigned, tensors->count + 1);
    if (!has_original)
        return false;
    for (size_t i = 0; i < tensors->count; i++)
        has_original[tensors->items[i]->tie] |= rules_naming(tensors->items[i], false);
    size_t kept = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        Fp8Tensor *tensor = tensors->items[i];
        if (tensor->is_duplicate ||
            !(rules_naming(tensor, true) & has_original[tensor->tie] & in_force))
            tensors->items[kept++] = tensor;
        else if (!fp8_names_put(&checkpoint->tensors, model->arena, tensor->name, NULL) ||
                 !fp8_model_leave_out_entry(
                     model, file,
                     (Fp8Pair){tensor->name, "a second name of a weight, which loaders tie again"}))
            return false;
    }
    tensors->count = kept;
    return true;
}

bool fp8_ties_drop_aliases(Fp8Model *model, Fp8Checkpoint *checkpoint) {
    const unsigned in_force = rules_in_force(checkpoint->config.json);
    for (size_t i = 0; i < checkpoint->files.count; i++)
        if (checkpoint->files.items[i]->container == &fp8_pytorch &&
            !drop_in_file(model, checkpoint, checkpoint->files.items[i], in_force))
            return false;
    return true;
}
