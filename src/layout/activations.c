#include "layout/activations.h"

#include "base/checked.h"

static const char *const key_projections[] = {".k_proj.weight", ".qkv_proj.weight"};

const char *fp8_group_input_scale(const cJSON *group) {
    const cJSON *activations = fp8_json_get(group, "input_activations");
    if (fp8_equal(fp8_json_get_string(activations, "dynamic"), "local"))
        return FP8_INPUT_GLOBAL_SCALE;
    return cJSON_IsFalse(fp8_json_get(activations, "dynamic")) ? FP8_INPUT_SCALE : NULL;
}

const char *fp8_config_input_scale(const Fp8Config *config) {
    if (!config->layout || !config->layout->has_groups)
        return fp8_equal(fp8_json_get_string(config->quantization, "activation_scheme"), "static")
                   ? FP8_INPUT_SCALE
                   : NULL;
    FP8_JSON_EACH (group, fp8_json_get(config->quantization, "config_groups"))
        if (fp8_group_input_scale(group))
            return fp8_group_input_scale(group);
    return NULL;
}

// ModelOpt has the same member, and leaves out scales of 1.
bool fp8_config_has_cache_scales(const Fp8Config *config) {
    const cJSON *scheme = fp8_json_get(config->quantization, "kv_cache_scheme");
    return config->layout && config->layout->holds_activation_scales && cJSON_IsObject(scheme) &&
           !cJSON_IsTrue(fp8_json_get(scheme, "dynamic"));
}

size_t fp8_key_module_length(const char *name) {
    for (size_t i = 0; i < FP8_COUNT(key_projections); i++)
        if (fp8_ends_with(name, key_projections[i]))
            return strlen(name) - strlen(key_projections[i]);
    return 0;
}

static bool lies_beside(const Fp8Names *tensors, const char *name, const char *suffix) {
    return fp8_names_get_joined(tensors, name, (size_t)(strrchr(name, '.') - name), suffix);
}

bool fp8_is_input_scale(const Fp8Names *tensors, const char *name) {
    return fp8_matches_any(name, FP8_INPUT_SCALES) && lies_beside(tensors, name, ".weight_scale");
}

bool fp8_is_cache_scale(const Fp8Names *tensors, const char *name) {
    if (!fp8_matches_any(name, "*" FP8_KEY_SCALE " *" FP8_VALUE_SCALE))
        return false;
    for (size_t i = 0; i < FP8_COUNT(key_projections); i++)
        if (lies_beside(tensors, name, key_projections[i]) ||
            lies_beside(tensors, name, fp8_label("%s" FP8_PACKED_SUFFIX, key_projections[i]).text))
            return true;
    return false;
}
