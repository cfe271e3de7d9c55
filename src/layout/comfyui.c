#include "layout/comfyui.h"

#include "layout/config.h"

#define FULL_PRECISION "full_precision_matrix_mult"
#define INT8_FORMAT "int8_tensorwise" // also with a scale per row

enum { LARGEST_MARKER_BYTES = 4096 };

static Fp8Label marker(const Fp8Weight *weight) {
    const Fp8Scheme *scheme = weight->recipe->scheme;
    return fp8_label("{\"format\": \"%s\"%s%s}",
                     scheme->group                 ? scheme->name
                     : scheme->element == FP8_INT8 ? INT8_FORMAT
                     : scheme->element == FP8_E5M2 ? "float8_e5m2"
                                                   : "float8_e4m3fn",
                     weight->marks ? ", " : "", weight->marks ? weight->marks : "");
}

static bool write_metadata(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Weights *weights) {
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text};
    fp8_json_open(&json, NULL, '{');
    fp8_json_string(&json, "format_version", "1.0");
    fp8_json_open(&json, "layers", '{');
    for (size_t i = 0; i < weights->count; i++) {
        const char *name = weights->items[i]->name;
        const char *module = fp8_arena_copy(arena, name, fp8_module_length(name));
        text.failed |= !module;
        fp8_json_raw(&json, module, marker(weights->items[i]).text);
    }
    fp8_json_close(&json, '}');
    fp8_json_close(&json, '}');
    const char *value = fp8_text_finish(&text, arena);
    return value && FP8_APPEND(arena, *metadata, (Fp8Pair){FP8_COMFY_KEY, value});
}

// ComfyUI takes any value that is true in Python, and looks among the "params" too.
static bool is_rotated(const cJSON *layer) {
    const cJSON *flag = fp8_json_get(layer, "convrot");
    if (!flag)
        flag = fp8_json_get(fp8_json_get(layer, "params"), "convrot");
    return flag && !cJSON_IsFalse(flag) && !cJSON_IsNull(flag) &&
           !(cJSON_IsNumber(flag) && flag->valuedouble == 0);
}

static bool add_layer(Fp8ComfyLayers *layers, Fp8Arena *arena, const char *module,
                      const cJSON *layer) {
    const char *format = is_rotated(layer)       ? "convrot"
                         : cJSON_IsString(layer) ? layer->valuestring
                                                 : fp8_json_get_string(layer, "format");
    module = fp8_arena_string(arena, module);
    format = fp8_arena_string(arena, format);
    return module && format && fp8_names_put(&layers->formats, arena, module, format) &&
           (!cJSON_IsTrue(fp8_json_get(layer, FULL_PRECISION)) ||
            fp8_names_put(&layers->full_precision, arena, module, module));
}

bool fp8_comfy_read_metadata(Fp8ComfyLayers *layers, Fp8Arena *arena, const Fp8File *file) {
    const char *text = fp8_pairs_get(&file->metadata, FP8_COMFY_KEY);
    cJSON *json = NULL;
    bool ok =
        !text || fp8_json_parse(&json, text, strlen(text), "its " FP8_COMFY_KEY, arena->error);
    FP8_JSON_EACH (layer, fp8_json_get(json, "layers"))
        ok = ok && (!layer->string || add_layer(layers, arena, layer->string, layer));
    cJSON_Delete(json);
    return ok;
}

bool fp8_comfy_read_marker(Fp8ComfyLayers *layers, Fp8Arena *arena, const Fp8Tensor *tensor,
                           Fp8TensorReader *read) {
    if (fp8_ends_with(tensor->name, FP8_COMFY_LEGACY_MARKER))
        return FP8_APPEND(arena, layers->legacy_markers, tensor);
    const size_t length = strlen(tensor->name) - strlen(FP8_COMFY_SUFFIX);
    // Reading a marker makes a pipe wait for it, so that is done only where the header is silent.
    if (!fp8_ends_with(tensor->name, FP8_COMFY_SUFFIX) ||
        fp8_names_get_joined(&layers->formats, tensor->name, length, ""))
        return true;
    const char *module = fp8_arena_copy(arena, tensor->name, length);
    char text[LARGEST_MARKER_BYTES + 1] = {0};
    const size_t size = tensor->bytes;
    if (size > LARGEST_MARKER_BYTES)
        return FP8_FAIL(
            arena->error,
            "the layer's marker is over the limit of %d bytes; start from the original model",
            LARGEST_MARKER_BYTES);
    cJSON *json = NULL;
    const bool ok = module && (!size || read(text, tensor, arena->error)) &&
                    fp8_json_parse(&json, text, size, "the layer's marker", arena->error) &&
                    add_layer(layers, arena, module, json);
    cJSON_Delete(json);
    return ok;
}

const char *fp8_comfy_format_of(const Fp8ComfyLayers *layers, const char *name) {
    return fp8_names_get_joined(&layers->formats, name, fp8_module_length(name), "");
}

// The one that speaks for this tensor in an older file; else NULL.
static const Fp8Tensor *legacy_marker_of(const Fp8ComfyLayers *layers, const char *name) {
    for (size_t i = 0; !layers->formats.count && i < layers->legacy_markers.count; i++) {
        const Fp8Tensor *found = layers->legacy_markers.items[i];
        if (strncmp(name, found->name, strlen(found->name) - strlen(FP8_COMFY_LEGACY_MARKER)) == 0)
            return found;
    }
    return NULL;
}

// Older files ask for full precision in all their layers, by a marker of two elements.
const char *fp8_comfy_marks_of(const Fp8ComfyLayers *layers, const char *name) {
    const Fp8Tensor *legacy = legacy_marker_of(layers, name);
    return (legacy && fp8_shape_elements(legacy->shape) == 2) ||
                   fp8_names_get_joined(&layers->full_precision, name, fp8_module_length(name), "")
               ? "\"" FULL_PRECISION "\": true"
               : NULL;
}

// Newer files list each layer that has one, and biases and convolutions are cast plainly.
bool fp8_comfy_expects_scale(const Fp8ComfyLayers *layers, const Fp8Tensor *codes) {
    return legacy_marker_of(layers, codes->name) && codes->shape->rank == 2;
}

bool fp8_comfy_read_format(Fp8Weight *weight, const char *format, Fp8Error *error) {
    if (fp8_starts_with(format, "convrot"))
        return FP8_FAIL(error, "it was rotated (convrot)" FP8_CANNOT_UNDO);
    if (fp8_equal(format, INT8_FORMAT)) {
        if (fp8_equal(weight->codes.tensor->dtype->name, "i8"))
            weight->codes.format = FP8_INT8;
        return true;
    }
    const Fp8Scheme *scheme = fp8_scheme_named(format);
    if (scheme ? fp8_format_is_integer(scheme->element) : !fp8_starts_with(format, "float8_"))
        return FP8_FAIL(error, "it is quantized to ComfyUI's \"%.200s\"" FP8_CANNOT_UNDO, format);
    // ComfyUI views bytes as the type that the format names.
    if (scheme && fp8_dtype_is_fp8(fp8_dtype_of(scheme->element)) &&
        fp8_equal(weight->codes.tensor->dtype->name, "u8"))
        weight->codes.format = scheme->element;
    return true;
}

// ComfyUI would stretch a vector of scales along the rows in one place, and down them in another.
static bool fits_int8(const Fp8Weight *weight) {
    const Fp8Tensor *scales = weight->scales.tensor;
    return weight->codes.format == FP8_INT8 && fp8_dtype_is_wide(scales->dtype) &&
           !weight->global &&
           (fp8_shape_elements(scales->shape) == 1 ||
            (scales->shape->rank == weight->shape->rank && fp8_shape_cols(scales->shape) == 1 &&
             fp8_shape_rows(scales->shape) == fp8_shape_rows(weight->shape)));
}

bool fp8_comfy_apply(Fp8Weight *weight, const char *format, Fp8Error *error) {
    const Fp8Scheme *scheme = fp8_scheme_named(format);
    weight->layout = fp8_comfyui.name;
    if (scheme && scheme->group) {
        weight->codes.high_first = scheme->element == FP8_E2M1;
        weight->scales.tiled = true;
        if (weight->codes.format == scheme->element &&
            weight->scales.format == scheme->scale_format && weight->shape->rank == 2)
            return true;
    } else if (fp8_equal(format, INT8_FORMAT) ? fits_int8(weight)
                                              : fp8_starts_with(format, "float8_") &&
                                                    fp8_dtype_is_fp8(fp8_weight_dtype(weight))) {
        return true;
    }
    return FP8_FAIL(
        error, "ComfyUI's metadata calls it \"%s\", which its tensors do not fit; " FP8_START_OVER,
        format);
}

const Fp8Layout fp8_comfyui = {
    .name = "comfyui",
    .formats = "e4m3 e5m2 mxfp8 nvfp4 int8",
    .scales = "tensor",
    .scale_types = "f32",
    .integers = "int8/row int8/tensor",
    .holds = "e4m3 and e5m2 with --scale tensor and f32 scales, int8 likewise or per row, mxfp8 "
             "and nvfp4",
    .usual_block = {FP8_ALL, FP8_ALL},
    .whole_groups = true,
    .mixes_recipes = true,
    .packed_suffix = "",
    .scale_suffix = "_scale",
    .global_suffix = "_scale_2",
    .marker_suffix = FP8_COMFY_SUFFIX,
    .for_tensor_cores = true,
    .engines = 1 << FP8_COMFYUI,
    .spellings = {{".weight", ".scale_weight", ".weight", "comfyui",
                   .surely_scale = "*.scale_weight"}},
    .write_metadata = write_metadata,
    .marker = marker,
};
