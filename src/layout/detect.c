#include "layout/detect.h"

#include "base/checked.h"
#include "layout/activations.h"
#include "layout/geometry.h"
#include "layout/integers.h"
#include "layout/leftovers.h"
#include "layout/scale_names.h"
#include "layout/torchao.h"

#define COMPANIONS                                                                           \
    "*input_scale *.input_global_scale *.scale_input *activation_scale *.output_scale "      \
    "*.input_scale_ub *.k_scale *.v_scale *.q_scale *.kv_scale *.prob_scale *.weight_shape " \
    "*_zero_point"

typedef struct {
    Fp8Contents *contents;
    Fp8Findings *findings;
    Fp8Arena *arena;
    Fp8Arena *scratch; // for `owners`, `tensors` and names that are only looked up
    Fp8TensorReader *read;
    Fp8Names owners; // from a tensor's name to its weight
    Fp8ComfyLayers comfy;
    Fp8Tensors tensors;
    bool has_scaled, has_own;
    bool has_input_scales, has_cache_scales; // by the config or by our metadata
} Detector;

static bool obscure(Detector *self, Fp8Weight *weight) {
    weight->obscured = true;
    if (!weight->layout)
        weight->layout = "unknown";
    fp8_error_locate(self->arena->error, fp8_weight_path(weight), weight->codes.tensor->name);
    return fp8_findings_add_error(self->findings, self->arena, FP8_OBSCURED);
}

static bool claim(Detector *self, Fp8Weight *weight) {
    const Fp8Tensor **scales[] = {&weight->scales.tensor, &weight->global};
    if (!fp8_names_put(&self->owners, self->scratch, weight->codes.tensor->name, weight))
        return false;
    for (size_t i = 0; i < FP8_COUNT(scales); i++) {
        const Fp8Tensor *tensor = *scales[i];
        if (tensor && fp8_names_get(&self->owners, tensor->name)) {
            *scales[i] = NULL;
            (void)FP8_FAIL(self->arena->error,
                           "its layout is ambiguous: its scale %s belongs to another weight too; "
                           "remove the one that is wrong",
                           tensor->name);
            if (!obscure(self, weight))
                return false;
        } else if (tensor && !fp8_names_put(&self->owners, self->scratch, tensor->name, weight)) {
            return false;
        }
    }
    for (size_t i = 0; weight->extras && i < FP8_EXTRAS; i++)
        if (weight->extras[i] &&
            !fp8_names_put(&self->owners, self->scratch, weight->extras[i]->name, weight))
            return false;
    self->has_scaled |= weight->scales.tensor != NULL;
    return true;
}

static bool note_file_error(Detector *self, const Fp8File *file, const char *tensor) {
    fp8_error_locate(self->arena->error, file->path, tensor);
    return fp8_findings_add_error(self->findings, self->arena, FP8_OBSCURED);
}

static bool read_metadata(Detector *self, const Fp8File *file) {
    if (!fp8_comfy_read_metadata(&self->comfy, self->arena, file) &&
        !note_file_error(self, file, NULL))
        return false;
    for (size_t i = 0; i < file->metadata.count; i++) {
        const Fp8Pair pair = file->metadata.items[i];
        if (self->contents->is_foreign || fp8_torchao_check_entry(pair, self->arena->error))
            continue;
        self->contents->is_foreign = true;
        if (!note_file_error(self, file, pair.key))
            return false;
    }
    const char *own = fp8_pairs_get(&file->metadata, FP8_OWN_KEY);
    Fp8OwnEntry entry = {0};
    if (own && !fp8_own_entry_parse(&entry, self->arena, own, &self->contents->checkpoint->tensors))
        return note_file_error(self, file, NULL);
    self->has_input_scales |= entry.has_input_scales;
    self->has_cache_scales |= entry.has_cache_scales;
    for (size_t i = 0; i < entry.weights.count; i++) {
        Fp8Weight *weight = entry.weights.items[i];
        const bool paired = fp8_find_own_scales(weight, self->arena, self->scratch,
                                                &self->contents->checkpoint->tensors, &entry);
        if (!weight->codes.tensor && !paired)
            return false;
        if (!weight->codes.tensor || fp8_names_get(&self->owners, weight->codes.tensor->name))
            continue;
        self->has_own = true;
        if ((!paired && !obscure(self, weight)) || !claim(self, weight))
            return false;
    }
    return true;
}

static bool find_scales(Detector *self, const Fp8Tensor *tensor) {
    const bool may_be_codes =
        tensor->dtype->bits <= 8 || fp8_ends_with(tensor->name, FP8_PACKED_SUFFIX) ||
        (self->contents->config.layout && self->contents->config.layout->has_qweights &&
         fp8_ends_with(tensor->name, FP8_QWEIGHT));
    if (!may_be_codes || !tensor->bytes || fp8_names_get(&self->owners, tensor->name))
        return true;
    Fp8Weight *weight = fp8_weight_of_plane(self->arena, fp8_plane_of(tensor));
    if (!weight)
        return false;
    const Fp8Names *tensors = &self->contents->checkpoint->tensors;
    const Fp8Config *config = &self->contents->config;
    const bool is_known = fp8_find_integers(weight, self->arena, tensors, config, self->read) &&
                          (weight->layout || fp8_find_foreign_scales(weight, self->arena, tensors,
                                                                     config, &self->comfy));
    if (!is_known && !obscure(self, weight))
        return false;
    return !weight->layout || claim(self, weight);
}

static bool check_orphan(Detector *self, Fp8Weight *orphan, Fp8CodesName codes_name) {
    const char *name = orphan->name;
    const Fp8Tensor *codes = fp8_names_get_joined(&self->contents->checkpoint->tensors, name,
                                                  codes_name.stem_length, codes_name.suffix);
    const Fp8Weight *owner = codes ? fp8_names_get(&self->owners, codes->name) : NULL;
    orphan->companion = codes && !codes->bytes;
    if (orphan->companion || (owner && owner->obscured))
        return true;
    if (!codes)
        return fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(orphan),
                                name,
                                "it is an orphan scale, since its weight is missing; name the "
                                "whole model folder if this is one shard");
    return fp8_findings_add(self->findings, self->arena, FP8_OBSCURED, fp8_weight_path(orphan),
                            name,
                            "it is an orphan scale: its weight is %s, so there is no telling "
                            "whether the scale was applied; start from the original model",
                            codes->dtype->name);
}

static bool is_quantized(const Detector *self) {
    return self->has_scaled || self->comfy.legacy_markers.count ||
           self->contents->config.quantization;
}

// Scales of the key-value cache are scalars unless the config says more.
static bool is_learned_vector(const Detector *self, const Fp8Tensor *tensor) {
    return fp8_shape_elements(tensor->shape) > 1 &&
           fp8_matches_any(tensor->name, "*.q_scale *.k_scale *.v_scale *.output_scale") &&
           !cJSON_IsObject(fp8_json_get(self->contents->config.quantization, "kv_cache_scheme"));
}

// In fp8conv's files, all but the scales that it announces are the model's own parameters.
static bool is_activation_scale(const Detector *self, const Fp8Tensor *tensor) {
    const Fp8Names *tensors = &self->contents->checkpoint->tensors;
    if (!self->has_own)
        return fp8_matches_any(tensor->name, COMPANIONS) && !is_learned_vector(self, tensor);
    return (self->has_input_scales && fp8_is_input_scale(tensors, tensor->name)) ||
           (self->has_cache_scales && fp8_is_cache_scale(tensors, tensor->name));
}

// A tensor that is no module's weight.
static bool classify_other(Detector *self, Fp8Weight *weight) {
    const Fp8Tensor *tensor = weight->codes.tensor;
    const Fp8CodesName codes_name = fp8_codes_name_of(tensor->name);
    if (codes_name.suffix)
        return check_orphan(self, weight, codes_name);
    weight->companion = is_quantized(self) && (fp8_matches_any(tensor->name, FP8_COMFY_MARKERS) ||
                                               is_activation_scale(self, tensor));
    return true;
}

static bool should_have_scale(const Detector *self, const Fp8Tensor *tensor) {
    return tensor->bytes && tensor->shape->rank >= 2 &&
           (fp8_comfy_has_layers(&self->comfy) ? fp8_comfy_expects_scale(&self->comfy, tensor)
                                               : is_quantized(self));
}

// A tensor that no weight has claimed.
static bool classify(Detector *self, Fp8Weight *weight) {
    const Fp8Tensor *tensor = weight->codes.tensor;
    const bool usual = fp8_ends_with(tensor->name, ".weight");
    if (!usual && !classify_other(self, weight))
        return false;
    if (weight->companion || tensor->dtype->bits != 8 ||
        (!usual && fp8_codes_name_of(tensor->name).suffix))
        return true;
    const bool is_fp8 = fp8_dtype_is_fp8(tensor->dtype);
    const bool may_be_codes = is_fp8 || (usual && self->contents->config.quantization);
    if (!fp8_is_surely_codes(tensor->name) && !(may_be_codes && should_have_scale(self, tensor))) {
        weight->layout = is_fp8 ? "plain" : NULL;
        return true;
    }
    (void)FP8_FAIL(self->arena->error, "it is quantized but its scale is missing, so its values "
                                       "cannot be known; " FP8_IF_ONE_SHARD);
    return obscure(self, weight);
}

// The commonest wide type among what was never quantized; activation scales do not count.
static const Fp8Dtype *prevailing_dtype(const Fp8Weights *weights) {
    uint64_t elements[FP8_FORMAT_COUNT] = {0};
    Fp8Format best = FP8_BF16;
    for (size_t i = 0; i < weights->count; i++) {
        const Fp8Weight *weight = weights->items[i];
        const Fp8Format format = weight->codes.format;
        if (weight->companion || !fp8_dtype_is_wide(weight->codes.tensor->dtype))
            continue;
        elements[format] += fp8_shape_elements(weight->shape);
        best = elements[format] > elements[best] ? format : best;
    }
    return fp8_dtype_of(best);
}

static bool finish(Detector *self) {
    Fp8Contents *contents = self->contents;
    const Fp8Dtype *prevailing = prevailing_dtype(&contents->weights);
    for (size_t i = 0; i < contents->weights.count; i++) {
        Fp8Weight *weight = contents->weights.items[i];
        const Fp8Tensor *scales = weight->scales.tensor;
        if (weight->shape->rank == 3 &&
            !fp8_names_put(&contents->stacks, self->arena, weight->name, weight))
            return false;
        if (scales && self->comfy.formats.count &&
            !fp8_comfy_format_of(&self->comfy, weight->name) &&
            !fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight),
                              weight->name,
                              "ComfyUI's metadata does not list it, so ComfyUI will not apply its "
                              "scale; quantize it again"))
            return false;
        if (scales)
            weight->marks = fp8_comfy_marks_of(&self->comfy, weight->name);
        if (weight->layout && !weight->original)
            weight->original = contents->config.dtype ? contents->config.dtype
                               : scales && scales->dtype->bits == 16 && scales->dtype->format
                                   ? scales->dtype
                                   : prevailing;
        if (scales && !weight->obscured && !fp8_geometry_is_declared(weight, &contents->config) &&
            !fp8_findings_add(self->findings, self->arena, FP8_FAULT, fp8_weight_path(weight),
                              weight->name,
                              "it is %s per %s, which %s does not announce; correct that config",
                              fp8_weight_dtype(weight)->name,
                              fp8_block_label(weight->stated_block).text, contents->config.path))
            return false;
    }
    return true;
}

static bool gather(Detector *self) {
    const Fp8Checkpoint *checkpoint = self->contents->checkpoint;
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        const Fp8File *file = checkpoint->files.items[i];
        if (!read_metadata(self, file))
            return false;
        for (size_t k = 0; k < file->tensors.count; k++) {
            Fp8Tensor *tensor = file->tensors.items[k];
            if (tensor->is_duplicate)
                continue;
            if (!FP8_APPEND(self->scratch, self->tensors, tensor) ||
                (!fp8_comfy_read_marker(&self->comfy, self->arena, tensor, self->read) &&
                 !note_file_error(self, file, tensor->name)))
                return false;
        }
    }
    self->contents->fuses_layers =
        !fp8_comfy_has_layers(&self->comfy) && self->contents->config.layout != &fp8_sdnq;
    return true;
}

static bool detect(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena, Fp8Arena *scratch,
                   Fp8TensorReader *read) {
    Fp8Findings of_method = {0};
    Fp8Findings of_weights = {0};
    Detector self = {.contents = contents,
                     .findings = &of_method,
                     .arena = arena,
                     .scratch = scratch,
                     .read = read};
    if (!fp8_config_read(&contents->config, &of_method, arena, contents->checkpoint))
        return false;
    contents->is_foreign = contents->config.is_refused;
    self.has_input_scales = fp8_config_input_scale(&contents->config);
    self.has_cache_scales = fp8_config_has_cache_scales(&contents->config);
    if (!gather(&self))
        return false;
    self.findings = &of_weights;
    for (size_t i = 0; i < self.tensors.count; i++)
        if (!find_scales(&self, self.tensors.items[i]))
            return false;

    if (!FP8_RESERVE(arena, contents->weights, self.tensors.count))
        return false;
    for (size_t i = 0; i < self.tensors.count; i++) {
        const Fp8Tensor *tensor = self.tensors.items[i];
        Fp8Weight *weight = fp8_names_get(&self.owners, tensor->name);
        if (!weight && (!(weight = fp8_weight_of_plane(arena, fp8_plane_of(tensor))) ||
                        !classify(&self, weight)))
            return false;
        if (weight->codes.tensor == tensor && !FP8_APPEND(arena, contents->weights, weight))
            return false;
    }
    if (!fp8_check_leftovers(contents, &of_method, arena, read) || !finish(&self))
        return false;
    // Nothing else is read or written with the config of a folder that was not named.
    if (contents->config.is_borrowed)
        contents->config = (Fp8Config){.method = "", .model_type = ""};
    // What our layouts make of an unknown method's tensors would only mislead.
    return fp8_findings_merge(findings, arena, &of_method, FP8_OBSCURED) &&
           (contents->is_foreign || fp8_findings_merge(findings, arena, &of_weights, FP8_OBSCURED));
}

bool fp8_detect(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                const Fp8Checkpoint *checkpoint, Fp8TensorReader *read) {
    *contents = (Fp8Contents){.checkpoint = checkpoint};
    Fp8Arena scratch = fp8_arena_scratch(arena);
    const bool ok = detect(contents, findings, arena, &scratch, read);
    fp8_arena_free(&scratch);
    return ok;
}
