#include "dialect/config.h"

#include "base/checked.h"
#include "base/json_edit.h"

#define KEY "quantization_config"

// Where config.json may keep it, in the order that loaders look.
static const struct {
    const char *parent, *key;
} places[] = {{NULL, KEY}, {"text_config", KEY}, {NULL, "compression_config"}};

static Fp8Block block_from(const cJSON *pair) {
    Fp8Block block = {0, 0};
    const char *text = cJSON_GetStringValue(pair); // compressed-tensors once wrote "128x128"
    const bool valid = text ? fp8_block_parse(&block, fp8_label("block:%s", text).text)
                            : pair && pair->child && fp8_json_size(&block.rows, pair->child) &&
                                  fp8_json_size(&block.cols, pair->child->next);
    return valid && block.rows && block.cols ? block : (Fp8Block){0, 0};
}

static bool refuse(const Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena,
                   const char *what) {
    return fp8_findings_add(findings, arena, FP8_OBSCURED, config->path, NULL,
                            "%s, which fp8conv cannot undo; start from the original model, or "
                            "export it with the tool that made it",
                            what);
}

static bool read_groups(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena) {
    FP8_JSON_EACH (group, fp8_json_get(config->quantization, "config_groups")) {
        const cJSON *weights = fp8_json_get(group, "weights");
        if (!cJSON_IsObject(weights))
            continue;
        if (fp8_equal(fp8_json_get_string(weights, "type"), "int") ||
            cJSON_IsFalse(fp8_json_get(weights, "symmetric")))
            return refuse(config, findings, arena, "the weights are quantized to integers");
        const char *strategy = fp8_json_get_string(weights, "strategy");
        Fp8Block block = block_from(fp8_json_get(weights, "block_structure"));
        uint64_t size = 0;
        if (fp8_matches_any(strategy, "tensor channel"))
            fp8_block_parse(&block, strategy);
        else if (!block.rows && fp8_json_size(&size, fp8_json_get(weights, "group_size")) && size)
            block = (Fp8Block){1, size};
        if (!fp8_json_size(&size, fp8_json_get(weights, "num_bits")))
            size = 8;
        if (!FP8_APPEND(arena, config->announced, (Fp8Announced){block, (uint32_t)size}))
            return false;
    }
    return true;
}

static bool read_method(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena) {
    const cJSON *json = config->quantization;
    const char *method = config->method;
    const cJSON *transforms = fp8_json_get(json, "transform_config");
    const char *algorithm = fp8_json_get_string(json, "quant_algo");
    const Fp8Block block = block_from(fp8_json_get(json, "weight_block_size"));
    if (transforms && transforms->child)
        return refuse(config, findings, arena, "the weights were rotated (transform_config)");
    if (strcasestr(algorithm, "awq") || strcasestr(algorithm, "svd") ||
        strcasestr(algorithm, "_sq"))
        return refuse(config, findings, arena,
                      fp8_label("the weights were smoothed (%s)", algorithm).text);
    if (fp8_equal(method, "compressed-tensors"))
        return read_groups(config, findings, arena);
    if (fp8_matches_any(method, "fp8 mxfp8") && block.rows)
        return FP8_APPEND(arena, config->announced, (Fp8Announced){block, 8});
    if (fp8_equal(method, "fp8"))
        return FP8_APPEND(arena, config->announced, (Fp8Announced){FP8_PER_TENSOR, 8});
    if (*algorithm && !strcasestr(algorithm, "mixed"))
        return FP8_APPEND(arena, config->announced,
                          (Fp8Announced){{0, 0}, strcasestr(algorithm, "fp4") ? 4 : 8});
    if (fp8_equal(method, "fbgemm_fp8"))
        return FP8_APPEND(arena, config->announced, (Fp8Announced){FP8_PER_ROW, 8});
    return fp8_matches_any(method, "modelopt mxfp4 mxfp8 fp8conv") ||
           refuse(config, findings, arena,
                  fp8_label("the weights are quantized with \"%s\"", method).text);
}

static const Fp8Dtype *stated_dtype(const cJSON *json) {
    const Fp8Dtype *dtype = fp8_dtype_named(fp8_json_get_string(json, "dtype"));
    if (!dtype)
        dtype = fp8_dtype_named(fp8_json_get_string(json, "torch_dtype"));
    return dtype && fp8_dtype_is_wide(dtype) ? dtype : NULL;
}

bool fp8_config_read(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena,
                     const Fp8Checkpoint *checkpoint) {
    const cJSON *json = checkpoint->config.json;
    *config = (Fp8Config){.method = "",
                          .path = checkpoint->config.path,
                          .model_type = fp8_json_get_string(json, "model_type"),
                          .dtype = stated_dtype(json)};
    if (!config->dtype)
        config->dtype = stated_dtype(fp8_json_get(json, "text_config"));
    for (size_t i = 0; i < FP8_COUNT(places) && !config->quantization; i++) {
        const cJSON *found = fp8_json_get(
            places[i].parent ? fp8_json_get(json, places[i].parent) : json, places[i].key);
        config->quantization = found && cJSON_IsObject(found) && found->child ? found : NULL;
    }
    config->method = fp8_json_get_string(config->quantization, "quant_method");
    if (!config->quantization && checkpoint->modelopt_config.json) {
        config->quantization = fp8_json_get(checkpoint->modelopt_config.json, "quantization");
        config->path = checkpoint->modelopt_config.path;
    }
    if (fp8_json_get(config->quantization, "quant_algo") ||
        fp8_starts_with(config->method, "modelopt"))
        config->method = "modelopt";
    if (fp8_json_get(config->quantization, "fp8conv_layout"))
        config->method = "fp8conv";
    return !config->quantization || read_method(config, findings, arena);
}

const char *fp8_config_rewrite(Fp8Arena *arena, const Fp8Document *config,
                               const char *quantization) {
    const char *text = config->text;
    for (size_t i = 0; text && i < FP8_COUNT(places); i++)
        text = fp8_json_edit(arena, text, places[i].parent, places[i].key, i ? NULL : quantization);
    return text;
}
