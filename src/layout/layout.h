// A layout is one way to store quantized weights: how its tensors are named and shaped, and what
// its config and metadata say. Each has a file that defines its descriptor.
#pragma once

#include "core/engine.h"
#include "core/weight.h"

#define FP8_PACKED_SUFFIX "_packed" // of codes below 8 bits in compressed-tensors
#define FP8_SHAPE_SUFFIX "_shape"
#define FP8_QWEIGHT ".qweight" // the codes of GPTQ and AWQ

// Layers whose weights have a row for each input.
#define FP8_CONV1D_LAYERS "*.c_attn.* *.c_proj.* *.c_fc.* *.q_attn.*"
#define FP8_CONV1D_MODELS "gpt2 openai-gpt imagegpt decision_transformer"

// The entries of a file's metadata that explain its weights without a config.
#define FP8_OWN_KEY "fp8conv"
#define FP8_COMFY_KEY "_quantization_metadata"

typedef struct Fp8Layout Fp8Layout;

// Whether columns are assigned to groups by a tensor.
typedef enum { FP8_ORDER_UNSTATED, FP8_IN_ORDER, FP8_REORDERED } Fp8Ordering;

// One kind of quantized weight that a config declares.
typedef struct {
    Fp8Block block; // {0, 0} if it does not say
    uint32_t bits;
    bool is_integer, has_zeros;
    Fp8ZeroRule zero_rule;
    Fp8Ordering order;
    bool is_symmetric; // though it has zeros
} Fp8Declared;

// What a checkpoint's config files say.
typedef struct {
    const cJSON *quantization; // NULL if there is none
    const char *method;        // "" if there is none
    const Fp8Layout *layout;   // NULL unless the method is known
    const char *path;          // of the file that says so
    bool has_other_names;      // it lists modules as a submodel or an engine calls them
    bool is_refused;           // a finding says that fp8conv cannot undo it
    bool is_borrowed;          // it lies beside a file that was named alone
    FP8_LIST(Fp8Declared) declared;
    const char *model_type;
    const Fp8Dtype *dtype; // of the dense model; NULL if unknown
} Fp8Config;

// With STEM + codes, the scale is STEM + scale, and the weight's name STEM + name.
typedef struct {
    const char *codes, *scale, *name;
    const char *label; // the layout's name in reports, where no config tells it
    // Globs on the names that can be nothing else, also where the other tensor is missing.
    const char *surely_codes, *surely_scale;
    bool in_blocks; // [..., groups, 16 bytes]
    bool transposed;
    bool broadcasts; // FP8 codes only, and each dimension of the scale divides the weight's
} Fp8Spelling;

// Weights of one recipe, and the config's entries that name their modules.
typedef struct {
    Fp8Weights weights;
    Fp8Strings targets; // none stands for all linear layers
} Fp8ConfigGroup;

typedef FP8_LIST(Fp8ConfigGroup) Fp8ConfigGroups;

enum { FP8_MAX_SPELLINGS = 2 };

// Any function may be NULL.
struct Fp8Layout {
    const char *name, *alias;

    // What it holds. `formats` is NULL for a layout that is only read.
    const char *formats, *scales, *scale_types; // globs on those options' values
    const char *integers;                       // globs on FORMAT/SCALE, in place of `scales`
    const char *holds;                          // the same in words
    Fp8Block usual_block;
    bool whole_groups; // along each row
    bool mixes_recipes;
    bool holds_activation_scales; // of inputs and of the key-value cache
    bool holds_stacks;            // of experts, as one tensor
    bool only_stacks;             // transposed ones, with their codes as [..., groups, 16 bytes]

    // Its tensors.
    const char *packed_suffix, *scale_suffix, *global_suffix, *marker_suffix;
    const char *shape_suffix;  // if INT4 is packed in 32-bit words, with its true shape beside it
    bool scale_follows_module; // its suffix takes the place of ".weight"
    bool scales_are_vector;    // [rows], not [rows, 1]
    bool global_divides;
    bool for_tensor_cores; // swapped nibbles, tiled scales, and whole groups down columns too

    // How its loaders behave.
    Fp8Engines engines;
    const char *caveat;      // what they need to load it, as a sentence that lacks its subject
    bool for_engines;        // they find linear layers by the config, and want a tensor per expert
    bool lists_wide;         // the config must name the linear layers that are not quantized
    bool has_groups;         // the config has targets with a format each, and takes patterns
    bool fuses_layers;       // so those must share a tensor-wide scale
    bool skips_f32_modules;  // those that a model keeps in f32 are never built quantized
    bool scales_like_weight; // by default; they would round any other type to that
    bool checks_suffixes;    // they pass over any other spelling

    // Reading. An error from `read_config` says why the weights cannot be known.
    bool has_qweights;
    const char *methods; // globs on the config's quant_method
    bool (*read_config)(Fp8Config *config, Fp8Arena *arena);
    Fp8Spelling spellings[FP8_MAX_SPELLINGS];

    // Writing. The weights have their recipes.
    void (*write_config)(Fp8JsonWriter *json, const Fp8ConfigGroups *groups,
                         const Fp8Strings *ignored);
    bool (*write_metadata)(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Weights *weights);
    Fp8Label (*marker)(const Fp8Weight *weight); // the contents of a tensor beside each weight
};

extern const Fp8Layout fp8_compressed_tensors, fp8_block_fp8, fp8_comfyui, fp8_native, fp8_mxfp8,
    fp8_fbgemm, fp8_modelopt, fp8_gpt_oss, fp8_sdnq, fp8_bfl, fp8_quanto, fp8_torchao, fp8_gptq,
    fp8_awq;
extern const Fp8Layout *const fp8_layouts[]; // ends with NULL

const Fp8Layout *fp8_layout_named(const char *name); // NULL unless fp8conv writes such a layout

// Its name in the data on architectures: "row", "nvfp4", "fp8", "comfyui-e4m3" and so on.
Fp8Label fp8_recipe_key(const Fp8Layout *layout, const Fp8Recipe *recipe);

// Parts of the recipe that are not chosen yet always fit.
bool fp8_layout_holds(const Fp8Layout *layout, const Fp8Recipe *recipe);
bool fp8_layout_fits_shape(const Fp8Layout *layout, const Fp8Recipe *recipe, const Fp8Shape *shape);

// The length of the part of a weight's name that its scale's name starts with.
size_t fp8_layout_scale_stem(const Fp8Layout *layout, const char *name);

// Names, types and shapes only, but `shape` has its contents. One that is not needed has no name.
typedef struct {
    Fp8Tensor codes, scales, global, shape;
} Fp8Storage;

// Given a weight's name and shape and a complete recipe, fills in the rest of the weight but for
// its planes' tensors, and says what those must look like.
bool fp8_layout_arrange(Fp8Weight *weight, Fp8Storage *storage, Fp8Arena *arena,
                        const Fp8Layout *layout, const Fp8Recipe *recipe);
