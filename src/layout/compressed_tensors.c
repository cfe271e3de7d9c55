// The layout of llm-compressor, which vLLM, SGLang and transformers read.
#include "layout/config.h"

#define KNOWN_FORMATS                                                                            \
    "float-quantized naive-quantized mxfp8-quantized mxfp6-pack-quantized mxfp4-pack-quantized " \
    "nvfp4-pack-quantized int-quantized pack-quantized mixed-precision dense fakequant"

// By format: compressed-tensors' name for the packing, the strategy, and the scales' type.
static const struct {
    const char *scheme, *format, *strategy, *scale_dtype;
} fixed_schemes[] = {
    {"mxfp8", "mxfp8-quantized", "group", "torch.uint8"},
    {"mxfp6", "mxfp6-pack-quantized", "group", "torch.uint8"},
    {"mxfp4", "mxfp4-pack-quantized", "group", "torch.uint8"},
    {"nvfp4", "nvfp4-pack-quantized", "tensor_group", "torch.float8_e4m3fn"},
    {"int8", "int-quantized", NULL, NULL},
    {"int4", "pack-quantized", NULL, NULL},
    {NULL, "float-quantized", NULL, NULL},
};

static void open_arguments(Fp8JsonWriter *json, const char *key, Fp8Format format,
                           const char *dynamic, const char *strategy) {
    fp8_json_open(json, key, '{');
    fp8_json_count(json, "num_bits", fp8_dtype_of(format)->bits);
    fp8_json_string(json, "type", fp8_format_is_integer(format) ? "int" : "float");
    fp8_json_bool(json, "symmetric", true);
    fp8_json_raw(json, "dynamic", dynamic);
    fp8_json_string(json, "strategy", strategy);
}

// Activations are quantized at run time where engines have such a kernel and no data is needed.
static void write_activations(Fp8JsonWriter *json, const Fp8Weights *weights, Fp8Block block) {
    const bool in_blocks = block.cols != FP8_ALL;
    const Fp8Format element = weights->items[0]->recipe->scheme->element;
    bool possible = !fp8_block_is_group(block) && element != FP8_INT4;
    for (size_t i = 0; in_blocks && i < weights->count; i++)
        possible &= weights->items[i]->codes.cols % block.cols == 0;
    if (!possible) {
        fp8_json_raw(json, "input_activations", "null");
        return;
    }
    open_arguments(json, "input_activations", element, "true",
                   in_blocks                                ? "group"
                   : block.rows == 1 || element == FP8_INT8 ? "token"
                                                            : "tensor");
    if (in_blocks)
        fp8_json_count(json, "group_size", block.cols);
    fp8_json_close(json, '}');
}

static size_t row_of(const Fp8ConfigGroup *group) {
    const char *scheme = group->weights.items[0]->recipe->scheme->name;
    size_t row = 0;
    while (fixed_schemes[row].scheme && !fp8_equal(fixed_schemes[row].scheme, scheme))
        row++;
    return row;
}

// NVFP4's groups get their scales at run time, below the stored global one.
static void write_static_activations(Fp8JsonWriter *json, const Fp8Scheme *scheme, size_t row) {
    open_arguments(json, "input_activations", scheme->element,
                   scheme->has_global ? "\"local\"" : "false",
                   scheme->has_global ? fixed_schemes[row].strategy : "tensor");
    if (scheme->has_global) {
        fp8_json_count(json, "group_size", scheme->group);
        fp8_json_string(json, "scale_dtype", fixed_schemes[row].scale_dtype);
    }
    fp8_json_close(json, '}');
}

static void write_group(Fp8JsonWriter *json, const Fp8ConfigGroup *group) {
    const Fp8Weights *weights = &group->weights;
    const Fp8Recipe *recipe = weights->items[0]->recipe;
    const Fp8Block block = recipe->block;
    const size_t row = row_of(group);

    const char *strategy = fixed_schemes[row].strategy ? fixed_schemes[row].strategy
                           : block.cols == FP8_ALL     ? (block.rows == 1 ? "channel" : "tensor")
                           : block.rows == 1           ? "group"
                                                       : "block";

    // vLLM's head is no Linear.
    bool has_head = false;
    for (size_t i = 0; i < weights->count; i++)
        has_head |= fp8_matches_any(weights->items[i]->name, "lm_head.weight *.lm_head.weight");
    if (group->targets.count)
        fp8_json_strings(json, "targets", &group->targets);
    else
        fp8_json_raw(json, "targets",
                     has_head ? "[\"Linear\", \"re:.*lm_head$\"]" : "[\"Linear\"]");
    fp8_json_string(json, "format", fixed_schemes[row].format);
    open_arguments(json, "weights", recipe->scheme->element, "false", strategy);
    if (fp8_block_is_group(block))
        fp8_json_count(json, "group_size", block.cols);
    else if (block.cols != FP8_ALL)
        fp8_json_counts(json, "block_structure", (const uint64_t[]){block.rows, block.cols}, 2);
    if (fixed_schemes[row].scale_dtype)
        fp8_json_string(json, "scale_dtype", fixed_schemes[row].scale_dtype);
    fp8_json_close(json, '}');
    if (recipe->has_input_scale)
        write_static_activations(json, recipe->scheme, row);
    else
        write_activations(json, weights, block);
}

static void write_config(Fp8JsonWriter *json, const Fp8ConfigGroups *groups,
                         const Fp8Strings *ignored) {
    const char *format = fixed_schemes[row_of(&groups->items[0])].format;
    for (size_t i = 1; i < groups->count; i++)
        if (!fp8_equal(format, fixed_schemes[row_of(&groups->items[i])].format))
            format = "mixed-precision";
    fp8_json_string(json, "quant_method", "compressed-tensors");
    fp8_json_string(json, "format", format);
    fp8_json_string(json, "quantization_status", "compressed");
    fp8_json_open(json, "config_groups", '{');
    for (size_t i = 0; i < groups->count; i++) {
        fp8_json_open(json, fp8_label("group_%zu", i).text, '{');
        write_group(json, &groups->items[i]);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, '}');
    if (groups->items[0].weights.items[0]->recipe->has_cache_scales) {
        open_arguments(json, "kv_cache_scheme", FP8_E4M3, "false", "tensor");
        fp8_json_close(json, '}');
    }
    fp8_json_strings(json, "ignore", ignored);
}

static bool check_format(const cJSON *section, Fp8Error *error) {
    const char *format = fp8_json_get_string(section, "format");
    return !*format || fp8_matches_any(format, KNOWN_FORMATS) ||
           FP8_FAIL(error,
                    "the weights are in compressed-tensors' format \"%.200s\"" FP8_CANNOT_UNDO,
                    format);
}

// Without a strategy, group_size tells it.
static bool read_integers(Fp8Declared *declared, const cJSON *weights, Fp8Error *error) {
    const char *strategy = fp8_json_get_string(weights, "strategy");
    const cJSON *order = fp8_json_get(weights, "actorder");
    const bool is_reordered =
        cJSON_IsTrue(order) ||
        fp8_matches_any(fp8_json_get_string(weights, "actorder"), "group dynamic");
    if (!*strategy && !declared->block.rows)
        declared->block =
            cJSON_IsNumber(fp8_json_get(weights, "group_size")) ? FP8_PER_ROW : FP8_PER_TENSOR;
    declared->is_integer = true;
    declared->order = is_reordered ? FP8_REORDERED : FP8_IN_ORDER;
    return (declared->block.rows && declared->bits >= 1 && declared->bits <= 8 &&
            (!*strategy || fp8_matches_any(strategy, "tensor channel group block"))) ||
           FP8_FAIL(error,
                    "the weights are quantized with \"compressed-tensors\" to integers of %u bits "
                    "by the strategy \"%.200s\"%s" FP8_CANNOT_UNDO,
                    declared->bits, strategy, declared->block.rows ? "" : " with no size");
}

static bool read_config(Fp8Config *config, Fp8Arena *arena) {
    FP8_JSON_EACH (group, fp8_json_get(config->quantization, "config_groups")) {
        const cJSON *weights = fp8_json_get(group, "weights");
        if (!cJSON_IsObject(weights))
            continue;
        if (!check_format(group, arena->error))
            return false;
        const char *strategy = fp8_json_get_string(weights, "strategy");
        Fp8Block block = fp8_config_block(fp8_json_get(weights, "block_structure"));
        uint64_t size = 0;
        if (fp8_matches_any(strategy, "tensor channel"))
            fp8_block_parse(&block, strategy);
        else if (!block.rows && fp8_json_size(&size, fp8_json_get(weights, "group_size")) && size)
            block = (Fp8Block){1, size};
        if (!fp8_json_size(&size, fp8_json_get(weights, "num_bits")))
            size = 8;
        Fp8Declared declared = {block, (uint32_t)size,
                                .has_zeros = cJSON_IsFalse(fp8_json_get(weights, "symmetric"))};
        const bool is_integer = fp8_equal(fp8_json_get_string(weights, "type"), "int");
        if (declared.has_zeros && !is_integer)
            return FP8_FAIL(arena->error, "the weights are quantized with \"compressed-tensors\" "
                                          "to floats with zero points" FP8_CANNOT_UNDO);
        if ((is_integer && !read_integers(&declared, weights, arena->error)) ||
            !fp8_config_declare(config, arena, declared))
            return false;
    }
    return check_format(config->quantization, arena->error);
}

const Fp8Layout fp8_compressed_tensors = {
    .name = "compressed-tensors",
    .alias = "compressed_tensors",
    .formats = "e4m3 mxfp8 mxfp6 mxfp4 nvfp4 int8 int4",
    .scales = "*",
    .scale_types = "*",
    .integers = "int8/row int8/tensor int4/row int4/group:*",
    .holds = "e4m3, mxfp8, mxfp6, mxfp4, nvfp4, int8 per row or tensor, and int4 per group or row",
    .usual_block = {1, FP8_ALL},
    .whole_groups = true,
    .mixes_recipes = true,
    .holds_activation_scales = true,
    .packed_suffix = FP8_PACKED_SUFFIX,
    .scale_suffix = "_scale",
    .global_suffix = "_global_scale",
    .shape_suffix = FP8_SHAPE_SUFFIX,
    .global_divides = true,
    .engines = FP8_LANGUAGE_ENGINES,
    .for_engines = true,
    .lists_wide = true,
    .has_groups = true,
    .fuses_layers = true,
    .scales_like_weight = true,
    .checks_suffixes = true,
    .methods = "compressed-tensors",
    .read_config = read_config,
    .spellings = {{FP8_PACKED_SUFFIX, "_scale", "", "compressed-tensors",
                   .surely_codes = "*.weight_packed"},
                  {"", "_scale", "", "scaled", .surely_scale = "*weight_scale"}},
    .write_config = write_config,
};
