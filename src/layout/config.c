#include "layout/config.h"

#include "base/checked.h"
#include "base/json_edit.h"
#include "layout/statements.h"

#define KEY "quantization_config"

// Where config.json may keep it, in the order that loaders look.
static const struct {
    const char *parent, *key;
} places[] = {{NULL, KEY}, {"text_config", KEY}, {NULL, "compression_config"}};

Fp8Block fp8_config_block(const cJSON *pair) {
    Fp8Block block = {0, 0};
    const char *text = cJSON_GetStringValue(pair); // compressed-tensors once wrote "128x128"
    const bool valid = text ? fp8_block_parse(&block, fp8_label("block:%s", text).text)
                            : pair && pair->child && fp8_json_size(&block.rows, pair->child) &&
                                  fp8_json_size(&block.cols, pair->child->next);
    return valid && block.rows && block.cols ? block : (Fp8Block){0, 0};
}

static const Fp8Layout *layout_of_method(const char *method) {
    const Fp8Layout *found = NULL;
    for (const Fp8Layout *const *layout = fp8_layouts; *layout; layout++)
        if ((*layout)->methods && fp8_matches_any(method, (*layout)->methods))
            found = *layout;
    return found;
}

typedef struct {
    const cJSON *found;
    size_t looks_left; // each costs a pass over its neighbours
} Search;

// The language model's section is preferred, and else the first.
static bool note_known_section(void *context, const Fp8JsonPlace *place) {
    Search *search = context;
    if (!fp8_is_quantization_section(place))
        return true;
    if (search->looks_left && layout_of_method(fp8_json_get_string(place->value, "quant_method"))) {
        search->looks_left--;
        if ((!search->found || fp8_is_in_main_config(place)) && !fp8_json_is_hidden(place))
            search->found = place->value;
    }
    return false;
}

static bool may_hold_codes(const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->files.count; i++)
        for (size_t k = 0; k < checkpoint->files.items[i]->tensors.count; k++) {
            const Fp8Tensor *tensor = checkpoint->files.items[i]->tensors.items[k];
            if (tensor->dtype->bits <= 8 && tensor->shape.rank >= 2)
                return true;
        }
    return false;
}

// Elsewhere a section may be left over, or be about another model. So it counts only if it can
// explain something.
static void look_elsewhere(Fp8Config *config, const Fp8Checkpoint *checkpoint) {
    const Fp8Document *documents[] = {fp8_mistral_params(checkpoint), &checkpoint->config};
    for (size_t i = 0; i < FP8_COUNT(documents) && !config->quantization; i++) {
        Search search = {.looks_left = 64};
        if (documents[i])
            fp8_json_walk(documents[i]->json, note_known_section, &search);
        if (search.found && may_hold_codes(checkpoint)) {
            config->quantization = search.found;
            config->method = fp8_json_get_string(search.found, "quant_method");
            config->path = documents[i]->path;
            config->has_other_names = true;
        }
    }
}

static bool read_method(Fp8Config *config, Fp8Arena *arena) {
    const cJSON *transforms = fp8_json_get(config->quantization, "transform_config");
    config->layout = layout_of_method(config->method);
    if (transforms && transforms->child)
        return FP8_FAIL(arena->error,
                        "the weights were rotated (transform_config)" FP8_CANNOT_UNDO);
    if (!config->layout)
        return FP8_FAIL(arena->error, "the weights are quantized with \"%.200s\"" FP8_CANNOT_UNDO,
                        config->method);
    return !config->layout->read_config || config->layout->read_config(config, arena);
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
    look_elsewhere(config, checkpoint);
    if (fp8_json_get(config->quantization, "quant_algo") ||
        fp8_starts_with(config->method, "modelopt"))
        config->method = "modelopt";
    if (fp8_json_get(config->quantization, "fp8conv_layout"))
        config->method = "fp8conv";
    return !config->quantization || read_method(config, arena) ||
           FP8_LOCATE(arena->error, config->path, NULL) ||
           fp8_findings_add_error(findings, arena, FP8_OBSCURED);
}

const char *fp8_config_write(Fp8Arena *arena, const Fp8Layout *layout,
                             const Fp8ConfigGroups *groups, const Fp8Strings *ignored) {
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text, .indented_levels = 4};
    fp8_json_open(&json, NULL, '{');
    if (layout->write_config) {
        layout->write_config(&json, groups, ignored);
    } else {
        // transformers fails without a quant_method. With one that it does not know, it would load
        // the codes without their scales.
        fp8_json_string(&json, "fp8conv_layout", layout->name);
        fp8_json_string(&json, "note", "fp8conv dequantize makes this model loadable");
    }
    fp8_json_close(&json, '}');
    return fp8_text_finish(&text, arena);
}

const char *fp8_config_rewrite(Fp8Arena *arena, const Fp8Document *config,
                               const char *quantization) {
    const char *text = config->text;
    for (size_t i = 0; text && i < FP8_COUNT(places); i++)
        text = fp8_json_edit(arena, text, places[i].parent, places[i].key, i ? NULL : quantization);
    return text;
}
