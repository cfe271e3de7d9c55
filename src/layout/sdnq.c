// FP8 with a scale per row, as diffusers loads it from a folder with the help of the sdnq package.
#include "layout/sdnq.h"

#include "base/checked.h"
#include "layout/config.h"

static void write_config(Fp8JsonWriter *json, const Fp8ConfigGroups *groups,
                         const Fp8Strings *ignored) {
    const bool is_e5m2 = groups->items[0].weights.items[0]->recipe->scheme->element == FP8_E5M2;
    fp8_json_string(json, "quant_method", "sdnq");
    fp8_json_string(json, "weights_dtype", is_e5m2 ? "float8_e5m2" : "float8_e4m3fn");
    fp8_json_raw(json, "group_size", "-1");
    fp8_json_bool(json, "use_quantized_matmul", false);
    // By default sdnq passes over small layers and some of its own choice, whatever the file holds.
    fp8_json_bool(json, "add_skip_keys", false);
    fp8_json_count(json, "minimum_allowed_numel", 0);
    fp8_json_count(json, "minimum_allowed_channel_size", 0);
    fp8_json_open(json, FP8_SDNQ_WIDE_LIST, '[');
    for (size_t i = 0; i < ignored->count; i++) {
        Fp8Text name = {0};
        fp8_text_print(&name, "%s.weight", ignored->items[i]);
        fp8_json_string(json, NULL, fp8_text_string(&name));
        json->text->failed |= name.failed;
        fp8_text_free(&name);
    }
    fp8_json_close(json, ']');
}

static bool is_set(const cJSON *value) {
    return value && (cJSON_IsTrue(value) || value->child ||
                     (cJSON_IsString(value) && !fp8_equal(value->valuestring, "none")));
}

static bool read_config(Fp8Config *config, Fp8Arena *arena) {
    // With any of these, codes times scales are not the weights, or are stored in another order.
    static const char *const extras[] = {"use_svd",
                                         "use_hadamard",
                                         "use_codebook",
                                         "use_quantized_matmul",
                                         "use_dynamic_quantization",
                                         "quant_conv",
                                         "scale_dtype",
                                         "modules_dtype_dict",
                                         "modules_quant_config"};
    const cJSON *json = config->quantization;
    const cJSON *group = fp8_json_get(json, "group_size");
    const char *obstacle =
        !fp8_matches_any(fp8_json_get_string(json, "weights_dtype"), "float8_e4m3fn float8_e5m2")
            ? "weights_dtype"
        : !group || group->valueint >= 0 ? "group_size"
                                         : NULL;
    for (size_t i = 0; !obstacle && i < FP8_COUNT(extras); i++)
        obstacle = is_set(fp8_json_get(json, extras[i])) ? extras[i] : NULL;
    if (obstacle)
        return FP8_FAIL(arena->error,
                        "the weights are quantized with \"sdnq\" and a %s" FP8_CANNOT_UNDO,
                        obstacle);
    return FP8_APPEND(arena, config->declared, (Fp8Declared){FP8_PER_ROW, .bits = 8});
}

const Fp8Layout fp8_sdnq = {
    .name = "sdnq",
    .formats = "e4m3 e5m2",
    .scales = "row",
    .scale_types = "f32",
    .holds = "e4m3 and e5m2 with --scale row and f32 scales",
    .usual_block = {1, FP8_ALL},
    .scale_suffix = ".scale",
    .scale_follows_module = true,
    .engines = 1 << FP8_DIFFUSERS,
    .caveat = "needs the package sdnq to load this: pip install sdnq",
    .lists_wide = true,
    .methods = "sdnq",
    .read_config = read_config,
    .write_config = write_config,
};
