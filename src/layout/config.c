#include "layout/config.h"

#include "base/checked.h"
#include "base/json_edit.h"
#include "layout/statements.h"

#define KEY "quantization_config"

// The names of files that a folder's config is surely about.
#define USUAL_WEIGHTS                                                                 \
    "model.safetensors diffusion_pytorch_model.safetensors consolidated.safetensors " \
    "*-of-*.safetensors pytorch_model.bin diffusion_pytorch_model.bin *-of-*.bin"

// Sections without a quant_method, by a member that gives them away. The first that matches counts.
static const struct {
    const char *member, *method;
} unnamed[] = {{"load_in_4bit", "bitsandbytes"},
               {"load_in_8bit", "bitsandbytes"},
               {"w_bit", "awq"},
               {"desc_act", "gptq"},
               {"weight_quant_params", "hqq"},
               {"qformat_weight", "Mistral's qformat_weight"},
               {"group_size", "mlx"}};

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

static bool declare_alike(const Fp8Declared *a, const Fp8Declared *b) {
    return a->bits == b->bits && fp8_block_equal(a->block, b->block) &&
           a->is_integer == b->is_integer && a->has_zeros == b->has_zeros && a->order == b->order &&
           a->is_symmetric == b->is_symmetric;
}

// Each weight is held against all of these, and a config may have a group for each layer.
bool fp8_config_declare(Fp8Config *config, Fp8Arena *arena, Fp8Declared declared) {
    enum { MOST_DECLARED = 256 };
    for (size_t i = 0; i < config->declared.count; i++)
        if (declare_alike(&config->declared.items[i], &declared))
            return true;
    if (config->declared.count == MOST_DECLARED)
        return FP8_FAIL(arena->error,
                        "its %s are over the limit of %d different widths and block "
                        "shapes; remove those that no weight has",
                        config->layout->has_groups ? "config_groups" : "dynamic entries",
                        MOST_DECLARED);
    return FP8_APPEND(arena, config->declared, declared);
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
            if (tensor->dtype->bits <= 32 && !fp8_dtype_is_wide(tensor->dtype) &&
                !fp8_equal(tensor->dtype->name, "bool") && tensor->shape->rank >= 2)
                return true;
        }
    return false;
}

static bool has_qweight(const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->files.count; i++)
        for (size_t k = 0; k < checkpoint->files.items[i]->tensors.count; k++)
            if (fp8_ends_with(checkpoint->files.items[i]->tensors.items[k]->name, FP8_QWEIGHT))
                return true;
    return false;
}

// AutoGPTQ and AutoAWQ wrote files of their own, at first with no quant_method. NULL for others.
static const char *method_of_file(const Fp8Document *document, const Fp8Checkpoint *checkpoint) {
    if (!document->json || !document->json->child ||
        (!checkpoint->component && strchr(document->name, '/')))
        return NULL;
    const char *name = fp8_base_name(document->name);
    const char *method = fp8_json_get_string(document->json, "quant_method");
    if (!fp8_matches_any(name, "quantize_config.json quant_config.json"))
        return NULL;
    return *method                                   ? method
           : fp8_json_get(document->json, "w_bit")   ? fp8_awq.name
           : fp8_equal(name, "quantize_config.json") ? fp8_gptq.name
                                                     : NULL;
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
    for (size_t i = 0; i < checkpoint->side_configs.count && !config->quantization; i++) {
        const Fp8Document *map = &checkpoint->side_configs.items[i];
        if (map->json && fp8_matches_any(map->name, FP8_QUANTO_MAPS " */quanto_qmap.json") &&
            may_hold_codes(checkpoint)) {
            config->quantization = map->json;
            config->method = fp8_quanto.name;
            config->path = map->path;
        } else if (method_of_file(map, checkpoint) && has_qweight(checkpoint)) {
            config->quantization = map->json;
            config->method = method_of_file(map, checkpoint);
            config->path = map->path;
        }
    }
}

static bool fail_unknown(const Fp8Config *config, Fp8Error *error) {
    const char *method = config->method;
    for (size_t i = 0; !*method && i < FP8_COUNT(unnamed); i++)
        if (fp8_json_get(config->quantization, unnamed[i].member))
            method = unnamed[i].method;
    return *method ? FP8_FAIL(error, "the weights are quantized with \"%.200s\"" FP8_CANNOT_UNDO,
                              method)
                   : FP8_FAIL(error, "the weights are quantized by a method that has no "
                                     "quant_method" FP8_CANNOT_UNDO);
}

static bool read_method(Fp8Config *config, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    if (fp8_json_get(config->quantization, "quant_algo") ||
        fp8_starts_with(config->method, "modelopt"))
        config->method = "modelopt";
    if (fp8_json_get(config->quantization, "fp8conv_layout"))
        config->method = "fp8conv";
    const cJSON *transforms = fp8_json_get(config->quantization, "transform_config");
    config->layout = layout_of_method(config->method);
    if (transforms && transforms->child)
        return FP8_FAIL(arena->error,
                        "the weights were rotated (transform_config)" FP8_CANNOT_UNDO);
    if (!config->layout)
        return fail_unknown(config, arena->error);
    if (config->layout->read_config && !config->layout->read_config(config, arena))
        return false;
    return !config->layout->has_qweights || has_qweight(checkpoint) ||
           FP8_FAIL(arena->error,
                    "it says that the weights are quantized with \"%s\", but none is named "
                    "qweight; " FP8_IF_ONE_SHARD,
                    config->method);
}

static const Fp8Dtype *stated_dtype(const cJSON *json) {
    const Fp8Dtype *dtype = fp8_dtype_named(fp8_json_get_string(json, "dtype"));
    if (!dtype)
        dtype = fp8_dtype_named(fp8_json_get_string(json, "torch_dtype"));
    return dtype && fp8_dtype_is_wide(dtype) ? dtype : NULL;
}

static bool note_any_section(void *context, const Fp8JsonPlace *place) {
    const cJSON **found = context;
    if (!fp8_is_quantization_section(place))
        return true;
    if (!*found && cJSON_IsObject(place->value))
        *found = place->value;
    return false;
}

// With codes and no config that loaders follow, what any other file says of them must be known too.
static bool check_remarks(Fp8Config *config, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; i <= checkpoint->side_configs.count; i++) {
        const Fp8Document *document =
            i ? &checkpoint->side_configs.items[i - 1] : &checkpoint->config;
        Fp8Config other = {0};
        if (i && document->json && fp8_is_quantization_file(document))
            other.quantization = document->json->child ? document->json : NULL;
        else if (!i || document == fp8_mistral_params(checkpoint))
            fp8_json_walk(document->json, note_any_section, (void *)&other.quantization);
        other.method = fp8_json_get_string(other.quantization, "quant_method");
        if (other.quantization && may_hold_codes(checkpoint) &&
            !read_method(&other, arena, checkpoint)) {
            config->path = document->path;
            return false;
        }
    }
    return true;
}

// Some loaders go by config.json, and some by the file beside it.
static bool check_agreement(Fp8Config *config, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    for (size_t i = 0; config->layout->has_qweights && i < checkpoint->side_configs.count; i++) {
        const Fp8Document *document = &checkpoint->side_configs.items[i];
        Fp8Config other = {document->json, .method = method_of_file(document, checkpoint)};
        if (!other.method || other.quantization == config->quantization)
            continue;
        if (!fp8_json_get(document->json, "quant_method"))
            other.method = config->method;
        if (!read_method(&other, arena, checkpoint)) {
            config->path = document->path;
            return false;
        }
        if (other.layout != config->layout ||
            !other.declared.items[0].zero_rule != !config->declared.items[0].zero_rule)
            return FP8_FAIL(
                arena->error,
                "it and %s name different methods or formats; correct the one that is wrong",
                document->name);
        // Only the file beside it may tell which tool wrote the zeros, or have the dynamic entries.
        if (other.declared.items[0].zero_rule > config->declared.items[0].zero_rule ||
            other.declared.count > config->declared.count)
            config->declared = other.declared;
    }
    return true;
}

static bool read_config(Fp8Config *config, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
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
    return config->quantization ? read_method(config, arena, checkpoint) &&
                                      check_agreement(config, arena, checkpoint)
                                : check_remarks(config, arena, checkpoint);
}

// A folder also collects files that were made from its model, or that have nothing to do with it.
static bool belongs_to_folder(const Fp8Checkpoint *checkpoint) {
    const Fp8File *file = checkpoint->files.items[0];
    return fp8_matches_any(fp8_base_name(file->path), USUAL_WEIGHTS) ||
           (may_hold_codes(checkpoint) && !fp8_pairs_get(&file->metadata, FP8_OWN_KEY) &&
            !fp8_pairs_get(&file->metadata, FP8_COMFY_KEY));
}

static bool borrow_config(Fp8Config *config, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    Fp8Checkpoint whole = *checkpoint->surroundings;
    whole.files = checkpoint->files;
    const bool ok = read_config(config, arena, &whole);
    config->is_borrowed = true;
    if (!config->quantization)
        config->dtype = NULL;
    const bool explains_itself = fp8_pairs_get(&whole.files.items[0]->metadata, FP8_OWN_KEY);
    return ok &&
           (!whole.config.path || whole.config.json || explains_itself || !may_hold_codes(&whole) ||
            FP8_FAIL(arena->error,
                     "it cannot be read as JSON, and may say how the weights beside it "
                     "are quantized; repair it, or move their file out of this folder"));
}

bool fp8_config_read(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena,
                     const Fp8Checkpoint *checkpoint) {
    const bool borrows = checkpoint->surroundings && belongs_to_folder(checkpoint);
    if ((borrows ? borrow_config : read_config)(config, arena, checkpoint))
        return true;
    config->is_refused = true;
    fp8_error_locate(arena->error, config->path, NULL);
    return fp8_findings_add_error(findings, arena, FP8_OBSCURED);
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
