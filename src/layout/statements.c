#include "layout/statements.h"

#include "base/checked.h"

#define SECTION_KEYS "quantization_config compression_config quantization quant_config"
#define SECTION_MEMBERS                                                                    \
    "quant_method quant_algo quantization_config config_groups qformat_weight bits w_bit " \
    "weight_block_size load_in_4bit load_in_8bit"
#define METHOD_NAMES "*fp8* *FP8* *fp4* *FP4* int4 int8 awq* gptq* compressed*tensors modelopt*"
#define LANGUAGE_MODEL_KEYS \
    "text_config llm_config language_config thinker_config decoder generator"

static const struct {
    const char *globs;
    const char *telltale; // where other tools use the name too
} files[] = {
    {"hf_quant_config.json quantize_config.json quant_config.json quantization_config.json "
     "quant_model_description.json " FP8_QUANTO_MAPS,
     ""},
    {"*recipe*.yaml *recipe*.yml", "QuantizationModifier"},
    {"*recipe*.yaml *recipe*.yml", "GPTQModifier"},
    {"*recipe*.yaml *recipe*.yml", "AWQModifier"},
    {"*recipe*.yaml *recipe*.yml", "AutoRoundModifier"},
};

static const char *const telling_keys[] = {"quantization_config", "compression_config",
                                           "quant_method",        "quant_algo",
                                           "qformat_weight",      "expert_dtype"};

bool fp8_resembles_section(const Fp8JsonPlace *place) {
    return fp8_matches_any(place->key, SECTION_KEYS) && place->value->child;
}

bool fp8_is_quantization_section(const Fp8JsonPlace *place) {
    if (!fp8_matches_any(place->key, SECTION_KEYS))
        return false;
    if (cJSON_IsString(place->value))
        return fp8_matches_any(place->value->valuestring, METHOD_NAMES);
    FP8_JSON_EACH (member, place->value)
        if (fp8_equal(place->key, "quantization_config") ||
            (member->string && fp8_matches_any(member->string, SECTION_MEMBERS)))
            return true;
    return false;
}

bool fp8_is_in_main_config(const Fp8JsonPlace *place) {
    for (place = place->parent; place->parent; place = place->parent)
        if (!fp8_matches_any(place->key, LANGUAGE_MODEL_KEYS))
            return false;
    return true;
}

bool fp8_is_quantization_file(const Fp8Document *document) {
    for (size_t i = 0; i < FP8_COUNT(files); i++)
        if (fp8_matches_any(fp8_base_name(document->name), files[i].globs) &&
            strstr(document->text, files[i].telltale))
            return true;
    return false;
}

const char *fp8_quantization_key_in(const char *text) {
    for (size_t i = 0; i < FP8_COUNT(telling_keys); i++)
        if (strstr(text, telling_keys[i]))
            return telling_keys[i];
    return NULL;
}

const Fp8Document *fp8_mistral_params(const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; checkpoint->files.count && i < checkpoint->side_configs.count; i++)
        if (fp8_equal(checkpoint->side_configs.items[i].name, "params.json") &&
            fp8_starts_with(checkpoint->files.items[0]->name, "consolidated"))
            return &checkpoint->side_configs.items[i];
    return NULL;
}
