#include "layout/leftovers.h"

#include <stdlib.h>

#include "base/checked.h"

// Globs on the last part of a name.
#define CODES                                                                                      \
    "*weight *weights weight_* *_weight_* kernel *qdata _data *quant* *packed* codes *_codes W_q " \
    "w_q Qidxs trellis *_proj *_blocks"
#define SURE_SCALES "*weight*scale* scales wscales *absmax* codebooks qzeros"
#define SCALES \
    SURE_SCALES " *scale* *Scale* *scaling* *amax zero* *_zero* *codebook* lut *_lut lookup_table"
#define BUFFERS                                                                                \
    "*mask* *ids *idx *idxs *index *indices *indexes *position* tid2eid *_map *table *counts " \
    "num_batches_tracked _extra_state comfy_quant bias"
#define OF_ACTIVATIONS                                                                           \
    "*input_*scale* scale_input *output_scale *activation_scale* *act_scale qscale_act k_scale " \
    "v_scale q_scale kv_scale prob_scale input_m* output_m* *input_amax _amax"

#define LINEAR_MODULES "*proj.* *.fc*.* fc*.* *linear*.* *dense*.* *.w1.* *.w2.* *.w3.* *.to_*.*"

enum { LARGEST_ZERO_POINT_BYTES = 64 << 20 };

// Names that give a method away. Any tensor with a `sure` name is refused; the others only say what
// to call one that is refused for another reason. The first row that matches counts.
static const struct {
    const char *sure, *also, *what;
} methods[] = {
    {"*.pre_quant_scale *._pre_quant_scale *.smooth_scale *_act_pre_scale", "", "were smoothed"},
    {"*.svdquant_lora_* *.wscales", "*.svd_up *.svd_down",
     "are quantized with SVDQuant (nunchaku, SDNQ)"},
    {"*.bitmask", "", "are stored sparse"},
    {"*.quant_state.bitsandbytes__* *.SCB", "*.absmax *.quant_map",
     "are quantized with bitsandbytes"},
    {"*.qweight *.qzeros", "", "are GPTQ's or AWQ's without their config or other tensors"},
    {"*.weight_g_idx", "", "are quantized in another order, as by GPTQ"},
    {"*.q_invperm *.q_scale_max", "", "are quantized with EXL2"},
    {"*.sign_mantissa", "", "are compressed with DFloat11"},
    {"*.col_vals", "", "are quantized with SpQR"},
    {"*.dqweight", "", "are quantized with FP-Quant"},
    {"", "*.trellis", "are quantized with EXL3 or QTIP"},
    {"", "*.codebooks", "are quantized with AQLM"},
    {"", "*.Qidxs", "are quantized with QuIP#"},
    {"*.nbits", "*.W_q", "are quantized with HQQ"},
    {"*.weight._data.*", "*.weight._*", "are quantized with optimum-quanto"},
    {"", "*_qdata *._weight_*", "are quantized with torchao"},
    {"", "*.scales *.biases", "are quantized to integers, as by MLX"},
};

typedef struct {
    Fp8Contents *contents;
    Fp8Findings *findings;
    Fp8Arena *arena;
    Fp8TensorReader *read;
    Fp8Names by_name, by_module; // the weights that have codes, or may have
} Checker;

static const char *leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_integer(const Fp8Dtype *dtype) {
    return !dtype->format && !fp8_equal(dtype->name, "c64");
}

static const char *method_of(const char *name, const char *other) {
    for (size_t i = 0; i < FP8_COUNT(methods); i++)
        if (fp8_matches_any(name, methods[i].sure) || fp8_matches_any(name, methods[i].also) ||
            fp8_matches_any(other, methods[i].sure) || fp8_matches_any(other, methods[i].also))
            return methods[i].what;
    return NULL;
}

static bool note_method(Checker *self, const Fp8Tensor *tensor, const char *what) {
    self->contents->is_foreign = true;
    return fp8_findings_add(self->findings, self->arena, FP8_OBSCURED, tensor->file->path,
                            tensor->name, "it shows that the weights %s" FP8_CANNOT_UNDO, what);
}

// `witness` is the tensor beside the codes that gives them away; NULL if they do so themselves.
static bool refuse(Checker *self, Fp8Weight *weight, const Fp8Tensor *witness) {
    const Fp8Tensor *codes = weight->codes.tensor;
    const char *method = method_of(codes->name, witness ? witness->name : "");
    weight->obscured = self->contents->is_foreign = true;
    if (!weight->layout)
        weight->layout = "unknown";
    if (method)
        return note_method(self, witness ? witness : codes, method);
    if (witness && !is_integer(fp8_weight_dtype(weight)))
        return fp8_findings_add(self->findings, self->arena, FP8_OBSCURED, codes->file->path,
                                codes->name,
                                "its layout is unknown: %s may change what its codes mean, and "
                                "fp8conv cannot tell how; " FP8_START_OVER,
                                witness->name);
    return fp8_findings_add(self->findings, self->arena, FP8_OBSCURED, codes->file->path,
                            codes->name, "it is quantized to integers (%s)" FP8_CANNOT_UNDO,
                            codes->dtype->name);
}

// Indexes and masks mostly have other types.
static bool is_usual_for_codes(const Fp8Tensor *tensor) {
    return tensor->dtype->bits <= 32 && !fp8_equal(tensor->dtype->name, "bool");
}

static bool may_have_codes(const Fp8Weight *weight) {
    const Fp8Tensor *tensor = weight->codes.tensor;
    if (weight->companion || weight->obscured || weight->is_own || !tensor->bytes)
        return false;
    if (weight->scales.tensor)
        return true;
    if (fp8_matches_any(leaf_of(tensor->name), SURE_SCALES))
        return false;
    if (!is_integer(tensor->dtype))
        return tensor->dtype->format && tensor->dtype->bits <= 8 && tensor->shape->rank >= 2;
    return fp8_matches_any(leaf_of(tensor->name), CODES)
               ? tensor->shape->rank >= 1
               : tensor->shape->rank >= 2 && is_usual_for_codes(tensor);
}

// A module stands for its weight, or else for the first of its stacks or tables.
static bool enter(Checker *self, const Fp8Weight *weight) {
    const char *leaf = leaf_of(weight->name);
    const size_t length = (size_t)(leaf - weight->name);
    if (!fp8_names_put(&self->by_name, self->arena, weight->name, weight))
        return false;
    if (!fp8_equal(leaf, "weight") &&
        (weight->scales.tensor || fp8_names_get_joined(&self->by_module, weight->name, length, "")))
        return true;
    const char *module = fp8_arena_copy(self->arena, weight->name, length);
    return module && fp8_names_put(&self->by_module, self->arena, module, weight);
}

// The weight that a tensor is named after, or else the one of its module or its quantizer's module.
static Fp8Weight *weight_beside(const Checker *self, const char *name) {
    Fp8Weight *found =
        fp8_matches_any(name, "scale.* scales.* _*scale*.* *_scales.* weight_scale*.*")
            ? fp8_names_get(&self->by_name, strchr(name, '.') + 1)
            : NULL;
    for (size_t length = strlen(name); !found && length-- > 1;)
        if (name[length] == '.' || name[length] == '_')
            found = fp8_names_get_joined(&self->by_name, name, length, "");
    const char *part = leaf_of(name);
    if (!found)
        found = fp8_names_get_joined(&self->by_module, name, (size_t)(part - name), "");
    if (found || part == name)
        return found;
    for (part--; part > name && part[-1] != '.';)
        part--;
    return fp8_matches_any(part, "quant*.* scale*.*")
               ? fp8_names_get_joined(&self->by_module, name, (size_t)(part - name), "")
               : NULL;
}

// Symmetric checkpoints may still store their zero points.
static bool is_all_zero(bool *zero, const Checker *self, const Fp8Tensor *tensor) {
    *zero = !tensor->bytes;
    if (*zero || tensor->bytes > LARGEST_ZERO_POINT_BYTES)
        return true;
    uint8_t *bytes = malloc(tensor->bytes);
    const bool ok =
        bytes ? self->read(bytes, tensor, self->arena->error) : FP8_FAIL_MEMORY(self->arena->error);
    *zero = ok && !bytes[0] && memcmp(bytes, bytes + 1, tensor->bytes - 1) == 0;
    free(bytes);
    return ok || fp8_findings_add_error(self->findings, self->arena, FP8_BROKEN);
}

// Whether a tensor beside codes, or what may be codes, leaves their values in doubt.
static bool casts_doubt(const Fp8Weight *other, const Fp8Weight *weight) {
    const char *leaf = leaf_of(other->name);
    if (is_integer(fp8_weight_dtype(weight)))
        return fp8_matches_any(leaf, fp8_matches_any(leaf_of(weight->name), BUFFERS) ? SURE_SCALES
                                                                                     : SCALES " s");
    if (other->companion || fp8_matches_any(leaf, OF_ACTIVATIONS))
        return false;
    // An embedding or a stack of experts may share its module with a learned scale.
    if (!strstr(other->name, weight->name) &&
        (!fp8_matches_any(leaf_of(weight->name), CODES) || fp8_ends_with(weight->name, "_proj")))
        return fp8_dtype_is_wide(other->codes.tensor->dtype) &&
               fp8_matches_any(leaf, SURE_SCALES " s scale _scale scale_inv");
    if (fp8_matches_any(leaf, SCALES " weight_bias *g_idx"))
        return true;
    // A linear layer has its weight and a bias. A plain cast may have narrowed other parameters.
    return fp8_matches_any(weight->name, "*.weight *.kernel *.w") &&
           !fp8_matches_any(leaf, BUFFERS " b"
                                          " *bias") &&
           (weight->scales.tensor || !fp8_dtype_is_fp8(other->codes.tensor->dtype));
}

static bool check_beside(Checker *self, const Fp8Weight *other) {
    const Fp8Tensor *tensor = other->codes.tensor;
    Fp8Weight *weight = other->scales.tensor ? NULL : weight_beside(self, tensor->name);
    if (!weight || weight == other || weight->obscured)
        return true;
    bool harmless;
    if (!fp8_matches_any(tensor->name, "*weight_zero_point *.zero_point") || !weight->scales.tensor)
        harmless = !casts_doubt(other, weight);
    else if (!is_all_zero(&harmless, self, tensor))
        return false;
    return harmless || refuse(self, weight, tensor);
}

static bool is_integer_weight(const Fp8Weight *weight) {
    const char *leaf = leaf_of(weight->name);
    return is_integer(fp8_weight_dtype(weight)) && is_usual_for_codes(weight->codes.tensor) &&
           may_have_codes(weight) && !fp8_matches_any(leaf, BUFFERS " *shape") &&
           (weight->shape->rank >= 2 || fp8_equal(leaf, "weight")) &&
           !fp8_matches_any(leaf, SCALES) &&
           (fp8_matches_any(leaf, CODES) || fp8_matches_any(weight->name, LINEAR_MODULES));
}

// The name of a method says more than its tensors can, so the search ends with the first.
static bool check_names(Checker *self) {
    const Fp8Weights *weights = &self->contents->weights;
    for (size_t k = 0; k < FP8_COUNT(methods); k++)
        for (size_t i = 0; *methods[k].sure && i < weights->count; i++) {
            const Fp8Weight *weight = weights->items[i];
            if (!fp8_ends_with(weight->name, ".weight") &&
                fp8_matches_any(weight->name, methods[k].sure))
                return note_method(self, weight->codes.tensor, methods[k].what);
        }
    return true;
}

// For some architectures AWQ scales a layer's columns, and adds a module that undoes it.
static bool check_scaled_activations(Checker *self) {
    const Fp8Weights *weights = &self->contents->weights;
    for (size_t i = 0; self->contents->config.layout == &fp8_awq && i < weights->count; i++)
        if (fp8_ends_with(weights->items[i]->name, ".scales"))
            return note_method(self, weights->items[i]->codes.tensor,
                               "go with activations that AWQ scales");
    return true;
}

bool fp8_check_leftovers(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                         Fp8TensorReader *read) {
    Checker self = {contents, findings, arena, .read = read};
    const Fp8Weights *weights = &contents->weights;
    bool ok = contents->is_foreign ||
              (check_names(&self) && (contents->is_foreign || check_scaled_activations(&self)));
    if (contents->is_foreign)
        return ok;
    for (size_t i = 0; ok && i < weights->count; i++)
        ok = !may_have_codes(weights->items[i]) || enter(&self, weights->items[i]);
    for (size_t i = 0; ok && self.by_name.count && i < weights->count; i++)
        ok = check_beside(&self, weights->items[i]);
    for (size_t i = 0; ok && !contents->is_foreign && i < weights->count; i++)
        ok = !is_integer_weight(weights->items[i]) || refuse(&self, weights->items[i], NULL);
    return ok;
}
