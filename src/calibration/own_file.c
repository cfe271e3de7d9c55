#include "calibration/own_file.h"

#include <float.h>
#include <inttypes.h>

#include "base/checked.h"
#include "calibration/decoder.h"
#include "calibration/moments.h"
#include "kernels/statistics.h"

enum { STORED_VERSION = 1 };

typedef struct {
    Fp8Calibration *calibration;
    Fp8Arena *arena;
    Fp8Names tensors, moments;
    uint64_t depth; // in decoder layers
} Reader;

static bool fail_damaged(const Reader *self, const char *name, const char *what) {
    return FP8_FAIL(self->arena->error, "it is damaged: %s; run fp8conv-calibrate again", what) ||
           FP8_LOCATE(self->arena->error, NULL, name);
}

// NULL unless it has this type.
static const Fp8Tensor *tensor_of(const Reader *self, const char *name, const char *suffix,
                                  const char *dtype) {
    const Fp8Tensor *tensor = fp8_names_get_joined(&self->tensors, name, strlen(name), suffix);
    return tensor && tensor->dtype == fp8_dtype_in_safetensors(dtype) ? tensor : NULL;
}

static bool has_elements(const Fp8Tensor *tensor, uint64_t count) {
    return tensor && fp8_shape_elements(tensor->shape) == count;
}

static bool read_feedback(const Reader *self, Fp8Moments *moments, const cJSON *block) {
    const Fp8Tensor *order = tensor_of(self, moments->name, ".order", "I32");
    const Fp8Tensor *pivots = tensor_of(self, moments->name, ".pivots", "F32");
    const Fp8Tensor *factors = tensor_of(self, moments->name, ".factors", "BF16");
    uint64_t span;
    if (!fp8_json_size(&span, block) || !span || span % FP8_PANEL || span > FP8_WIDEST_FEEDBACK)
        return fail_damaged(self, moments->name,
                            fp8_label("its block is no multiple of %d up to the limit of %d",
                                      FP8_PANEL, FP8_WIDEST_FEEDBACK)
                                .text);
    moments->span = (uint32_t)span;
    if (!has_elements(order, moments->cols) || !has_elements(pivots, moments->cols) ||
        !has_elements(factors, fp8_tiles_before(fp8_panels(moments->cols), moments->span) *
                                   FP8_PANEL * FP8_PANEL))
        return fail_damaged(self, moments->name, "its order, pivots or factors do not fit");
    moments->order_offset = order->offset;
    moments->pivots_offset = pivots->offset;
    moments->factors_offset = factors->offset;
    return true;
}

static bool read_input(Reader *self, const cJSON *json) {
    const Fp8Tensor *squares = tensor_of(self, json->string, ".mean_squares", "F32");
    const cJSON *block = fp8_json_get(json, "block");
    Fp8Moments *moments = FP8_NEW(self->arena, Fp8Moments, 1);
    const char *name = fp8_arena_string(self->arena, json->string);
    if (!moments || !name)
        return false;
    if (!squares || !squares->bytes)
        return fail_damaged(self, name, "its mean squares are missing");
    if (fp8_shape_elements(squares->shape) > FP8_MOST_CALIBRATED_COLS)
        return FP8_FAIL(self->arena->error, "it has more inputs than the limit of %d",
                        FP8_MOST_CALIBRATED_COLS) ||
               FP8_LOCATE(self->arena->error, NULL, name);
    *moments = (Fp8Moments){.name = name,
                            .source = self->calibration->file.source,
                            .cols = (uint32_t)fp8_shape_elements(squares->shape),
                            .squares_offset = squares->offset,
                            .squares_count = 1,
                            .divisor = 1};
    return (!block || read_feedback(self, moments, block)) &&
           fp8_names_put(&self->moments, self->arena, name, moments);
}

// Absent stands for 0.
static bool read_figure(const Reader *self, double *figure, const cJSON *json, const char *key) {
    const cJSON *number = fp8_json_get(json, key);
    *figure = cJSON_IsNumber(number) ? number->valuedouble : number ? -1 : 0;
    return (*figure >= 0 && *figure <= FLT_MAX) ||
           fail_damaged(self, json->string, fp8_label("its %s is not a finite size", key).text);
}

static bool read_layer(const Reader *self, Fp8LayerStatistics *layer, const cJSON *json) {
    double amax;
    layer->moments = fp8_names_get(&self->moments, fp8_json_get_string(json, "input"));
    if (!layer->moments)
        return fail_damaged(self, json->string, "a layer's input is not listed");
    if (!read_figure(self, &layer->output_mean_square, json, "output_mean_square") ||
        !read_figure(self, &layer->noise_mean_square, json, "noise_mean_square") ||
        !read_figure(self, &layer->sensitivity, json, "sensitivity") ||
        !read_figure(self, &amax, json, "input_amax"))
        return false;
    layer->input_amax = (float)amax;
    return true;
}

static bool add_layer(Reader *self, const cJSON *json) {
    Fp8LayerStatistics *layer = FP8_NEW(self->arena, Fp8LayerStatistics, 1);
    const char *name = fp8_arena_string(self->arena, json->string);
    if (!layer || !name || !read_layer(self, layer, json))
        return false;
    uint64_t number;
    if (fp8_decoder_layer(&number, name))
        self->depth = fp8_max(self->depth, number + 1);
    layer->sample = tensor_of(self, name, ".sample", "F32");
    if (!fp8_shape_from_json(&layer->shape, fp8_json_get(json, "shape"), self->arena->error) ||
        (layer->sample && layer->sample->bytes > FP8_LONGEST_SAMPLE * sizeof(float)))
        return fail_damaged(self, name, "its shape or its sample is malformed");
    FP8_JSON_EACH (expert, fp8_json_get(json, "experts"))
        if (!FP8_APPEND(self->arena, layer->experts, (Fp8LayerStatistics){0}) ||
            !read_layer(self, &layer->experts.items[layer->experts.count - 1], expert))
            return false;
    return fp8_names_put(&self->calibration->layers, self->arena, name, layer);
}

static bool add_attention(const Reader *self, const cJSON *json) {
    Fp8AttentionStatistics *module = FP8_NEW(self->arena, Fp8AttentionStatistics, 1);
    const char *name = fp8_arena_string(self->arena, json->string);
    double key;
    double value;
    if (!module || !name || !read_figure(self, &key, json, "key_amax") ||
        !read_figure(self, &value, json, "value_amax"))
        return false;
    *module = (Fp8AttentionStatistics){(float)key, (float)value};
    return fp8_names_put(&self->calibration->attention, self->arena, name, module);
}

static bool read_entry(Reader *self, const cJSON *json) {
    const cJSON *inputs = fp8_json_get(json, "inputs");
    const cJSON *layers = fp8_json_get(json, "layers");
    uint64_t version = 0;
    if (fp8_json_size(&version, fp8_json_get(json, "version")) && version > STORED_VERSION)
        return FP8_FAIL(self->arena->error,
                        "it was written in format version %" PRIu64
                        " by a newer fp8conv-calibrate; upgrade fp8conv",
                        version);
    if (!version || !cJSON_IsObject(inputs) || !cJSON_IsObject(layers))
        return fail_damaged(self, NULL, "its metadata lacks the version, inputs or layers");
    bool ok = true;
    FP8_JSON_EACH (input, inputs)
        ok = ok && read_input(self, input);
    FP8_JSON_EACH (layer, layers)
        ok = ok && add_layer(self, layer);
    FP8_JSON_EACH (module, fp8_json_get(json, "attention"))
        ok = ok && (module->string ? add_attention(self, module)
                                   : fail_damaged(self, NULL, "its attention has no names"));
    return ok;
}

// Python writes NaN and Infinity bare, and the parser reads them as 0.
static bool check_figures(const Reader *self, const char *text) {
    for (bool is_quoted = false; *text; text++) {
        if (!is_quoted && (*text == 'N' || *text == 'I'))
            return fail_damaged(self, NULL, "a figure is not finite (NaN or Inf)");
        is_quoted ^= *text == '"';
        text += *text == '\\' && text[1];
    }
    return true;
}

// The factors are most of the file, so they are checked only as they are used.
static bool check_vectors(const Fp8File *file, Fp8Error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        ok = !fp8_matches_any(tensor->name, "*.mean_squares *.pivots") ||
             fp8_check_sizes(NULL, file->source, tensor->offset, tensor->bytes / sizeof(float),
                             tensor->name, error);
    }
    return ok;
}

bool fp8_own_calibration_read(Fp8Calibration *calibration, Fp8Arena *arena,
                              const Fp8Contents *contents, bool is_whole) {
    Reader self = {.calibration = calibration, .arena = arena};
    Fp8File *file = &calibration->file;

    if (!fp8_safetensors.list(file, arena, &(Fp8ReadOptions){0}))
        return false;
    const char *text = fp8_pairs_get(&file->metadata, FP8_CALIBRATION_KEY);
    if (!text)
        return FP8_FAIL(arena->error, FP8_NO_CALIBRATION);
    for (size_t i = 0; i < file->tensors.count; i++)
        if (!fp8_names_put(&self.tensors, arena, file->tensors.items[i]->name,
                           file->tensors.items[i]))
            return false;
    cJSON *json;
    const bool ok = fp8_json_parse(&json, text, strlen(text), "its metadata", arena->error) &&
                    read_entry(&self, json);
    cJSON_Delete(json);
    return ok && check_figures(&self, text) && check_vectors(file, arena->error) &&
           (!is_whole || fp8_check_depth(self.depth, 0, contents, arena->error));
}
