// GPTQ and AWQ, which are only read. Their tensors have the same names, and their configs much
// alike.
#include <strings.h>

#include "base/checked.h"
#include "layout/config.h"

// Any of these may name the packing.
static const char *const format_keys[] = {"checkpoint_format", "format", "version"};

static bool fail_variant(const Fp8Config *config, const char *key, const char *value,
                         Fp8Error *error) {
    return FP8_FAIL(error,
                    "the weights are quantized with \"%s\" and %s \"%.200s\"" FP8_CANNOT_UNDO,
                    config->layout->name, key, value);
}

static const cJSON *either(const cJSON *section, const char *key, const char *older_key) {
    const cJSON *value = fp8_json_get(section, key);
    return value ? value : fp8_json_get(section, older_key);
}

static bool check_variant(const Fp8Config *config, const cJSON *section, Fp8Error *error) {
    static const struct {
        const char *key, *readable;
    } variants[] = {{"rotation", ""}, {"pack_dtype", "int32 torch.int32"}};
    for (size_t i = 0; i < FP8_COUNT(variants); i++) {
        const char *value = fp8_json_get_string(section, variants[i].key);
        if (*value && !fp8_matches_any(value, variants[i].readable))
            return fail_variant(config, variants[i].key, value, error);
    }
    if (cJSON_IsTrue(fp8_json_get(section, "is_marlin_format")))
        return fail_variant(config, "format", "marlin", error);
    if (strcasecmp(fp8_json_get_string(section, "backend"), "llm-awq") == 0)
        return fail_variant(config, "backend", "llm-awq", error);
    const cJSON *adapter = fp8_json_get(section, "adapter");
    return !adapter || !adapter->child ||
           fail_variant(config, "adapter", fp8_json_get_string(adapter, "name"), error);
}

// Changes what the section mentions.
static bool read_kind(Fp8Declared *kind, const Fp8Config *config, const cJSON *section,
                      Fp8Error *error) {
    const cJSON *bits = either(section, "bits", "w_bit");
    const cJSON *group = either(section, "group_size", "q_group_size");
    const cJSON *reordered = fp8_json_get(section, "desc_act");
    const cJSON *symmetric = fp8_json_get(section, "sym");
    uint64_t width = kind->bits;
    if (bits && !fp8_json_size(&width, bits))
        width = 0;
    const Fp8Label label = fp8_label("%llu", (unsigned long long)width);
    if (!fp8_matches_any(label.text, config->layout == &fp8_awq ? "4" : "2 3 4 8"))
        return fail_variant(config, "bits", width ? label.text : "unknown", error);
    kind->bits = (uint32_t)width;
    if (group && cJSON_IsNumber(group) && group->valuedouble == -1)
        kind->block = FP8_PER_ROW;
    else if (group && !(fp8_json_size(&kind->block.cols, group) && kind->block.cols))
        return fail_variant(config, "group_size", "unknown", error);
    if (cJSON_IsBool(reordered) && config->layout == &fp8_gptq)
        kind->order = cJSON_IsTrue(reordered) ? FP8_REORDERED : FP8_IN_ORDER;
    if (cJSON_IsBool(symmetric) && config->layout == &fp8_gptq)
        kind->is_symmetric = cJSON_IsTrue(symmetric);
    return check_variant(config, section, error);
}

// "dynamic" has changes for the modules that match a pattern. After "-:" they are left wide.
static bool declare_kinds(Fp8Config *config, Fp8Arena *arena, Fp8ZeroRule rule) {
    const cJSON *section = config->quantization;
    const bool by_gptqmodel = rule == FP8_ZEROS_LESS_ONE_IN_WORD;
    Fp8Declared usual = {FP8_PER_ROW, .is_integer = true, .has_zeros = true};
    if (config->layout == &fp8_awq)
        usual.block.cols = 128;
    if (!read_kind(&usual, config, section, arena->error) ||
        !check_variant(config, fp8_json_get(section, "meta"), arena->error))
        return false;
    usual.zero_rule = by_gptqmodel && usual.bits == 3 ? FP8_ZEROS_LESS_ONE : rule;
    if (!fp8_config_declare(config, arena, usual))
        return false;
    FP8_JSON_EACH (changes, fp8_json_get(section, "dynamic")) {
        Fp8Declared kind = usual;
        if (!changes->string || fp8_starts_with(changes->string, "-:"))
            continue;
        for (size_t i = 0; i < FP8_COUNT(format_keys); i++)
            if (*fp8_json_get_string(changes, format_keys[i]))
                return fail_variant(config, "a dynamic format",
                                    fp8_json_get_string(changes, format_keys[i]), arena->error);
        if (!read_kind(&kind, config, changes, arena->error))
            return false;
        kind.zero_rule = by_gptqmodel && kind.bits == 3 ? FP8_ZEROS_LESS_ONE : rule;
        if (!fp8_config_declare(config, arena, kind))
            return false;
    }
    return true;
}

static bool is_by_gptqmodel(const cJSON *section) {
    const cJSON *tools = fp8_json_get(fp8_json_get(section, "meta"), "quantizer");
    bool found = cJSON_IsString(tools) && fp8_starts_with(tools->valuestring, "gptqmodel");
    FP8_JSON_EACH (tool, tools)
        found |= cJSON_IsString(tool) && fp8_starts_with(tool->valuestring, "gptqmodel");
    return found;
}

static bool read_gptq(Fp8Config *config, Fp8Arena *arena) {
    const char *format = "";
    for (size_t i = 0; i < FP8_COUNT(format_keys); i++) {
        const char *value = fp8_json_get_string(config->quantization, format_keys[i]);
        if (*value && strcasecmp(value, "gptq") != 0 && strcasecmp(value, "gptq_v2") != 0)
            return fail_variant(config, format_keys[i], value, arena->error);
        if (*value && *format && strcasecmp(value, format) != 0)
            return FP8_FAIL(arena->error,
                            "it calls the weights both \"%s\" and \"%s\"; remove the "
                            "one that is wrong",
                            format, value);
        format = *value ? value : format;
    }
    return declare_kinds(config, arena,
                         strcasecmp(format, "gptq_v2") == 0      ? FP8_ZEROS_AS_STORED
                         : is_by_gptqmodel(config->quantization) ? FP8_ZEROS_LESS_ONE_IN_WORD
                                                                 : FP8_ZEROS_LESS_ONE);
}

static bool read_awq(Fp8Config *config, Fp8Arena *arena) {
    for (size_t i = 0; i < FP8_COUNT(format_keys); i++) {
        const char *value = fp8_json_get_string(config->quantization, format_keys[i]);
        if (*value && strcasecmp(value, "gemm") != 0)
            return fail_variant(config, format_keys[i], value, arena->error);
    }
    return declare_kinds(config, arena, FP8_ZEROS_AS_STORED);
}

const Fp8Layout fp8_gptq = {
    .name = "gptq", .has_qweights = true, .methods = "gptq", .read_config = read_gptq};

const Fp8Layout fp8_awq = {
    .name = "awq", .has_qweights = true, .methods = "awq", .read_config = read_awq};
