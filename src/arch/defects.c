// docs/engines.md lists these for users.
#include "arch/fusion.h"
#include "arch/loaders.h"
#include "base/checked.h"

enum {
    IN_FOLDER = 1 << 0,
    EXPERTS_QUANTIZED = 1 << 1,
    EXPERTS_WIDE = 1 << 2,
    RAGGED_BLOCKS = 1 << 3,
    RAGGED_FUSED = 1 << 4,
    NOT_BF16 = 1 << 5,
    DIFFUSERS_MODEL = 1 << 6,
    FORCED = 1 << 7,
    OTHER_SCALE_TYPE = 1 << 8,
    ODD_EXPERTS = 1 << 9,
    WIDE_IN_ENCODER = 1 << 10,
    VIT_NAMES = 1 << 11,
};

#define CT "compressed-tensors"

static const struct {
    const char *layouts;
    const char *recipes; // globs on a fixed format's name, or else on the value of --scale
    const char *model_types;
    unsigned facts; // all must hold
    const char *message;
} defects[] = {
    {"*", "*", "*", DIFFUSERS_MODEL,
     "diffusers loads none of these layouts into its own models; for ComfyUI, quantize this "
     "component into one file with --layout comfyui"},
    {"native comfyui", "*", "*", IN_FOLDER,
     "transformers, vLLM and SGLang cannot load a folder in this layout; for them use --format "
     "e4m3 with --layout compressed-tensors"},
    {CT " fp8", "*", "*", IN_FOLDER | FORCED,
     "--include quantized what its loaders keep wide, so transformers will load it as garbage, "
     "with no error; leave it wide, or use --layout native"},
    {CT, "block:* group:* mxfp8", "*", IN_FOLDER | EXPERTS_QUANTIZED,
     "transformers refuses experts in this recipe; use --scale row, --layout fp8 or --format "
     "mxfp4"},
    {CT, "nvfp4", "*", IN_FOLDER | EXPERTS_QUANTIZED,
     "transformers drops the global scale of NVFP4 experts and loads garbage, with no error; for "
     "it use --format mxfp4 or --scale row"},
    {CT, "mxfp4 nvfp4", "*", IN_FOLDER | EXPERTS_WIDE,
     "transformers drops wide experts from a 4-bit model and loads garbage, with no error; for it "
     "use --format e4m3 --scale row"},
    {CT, "mxfp4 nvfp4", "*t5 falcon gpt_bigcode mamba phimoe", IN_FOLDER,
     "transformers refuses this architecture in 4 bits; use --format mxfp8, or e4m3 with --scale "
     "row"},
    {CT, "*", "llama4*", IN_FOLDER,
     "transformers drops Llama 4's stacked experts in this layout and loads garbage, with no "
     "error; use --layout fp8"},
    {CT, "*", "*", IN_FOLDER | WIDE_IN_ENCODER | VIT_NAMES,
     "transformers renames this model's layers, so it misses the wide ones in the ignore list and "
     "loads garbage, with no error; quantize every layer, or use --layout fp8"},
    {"fp8", "*", "falcon", IN_FOLDER,
     "on a GPU, transformers drops Falcon's scales in this layout and loads garbage, with no "
     "error; use --layout compressed-tensors with --scale row"},
    {CT, "mxfp8 mxfp4 nvfp4", "*", IN_FOLDER | NOT_BF16,
     "transformers restores these weights as bfloat16 whatever the model's type; load it with "
     "dtype=bfloat16, or use --format e4m3"},
    {CT, "group:*", "*", IN_FOLDER,
     "vLLM and SGLang refuse FP8 with a scale per group; use --scale row or --scale block"},
    {CT, "*", "*", IN_FOLDER | OTHER_SCALE_TYPE,
     "transformers rounds these scales to the model's type, which adds a little error; give that "
     "type as --scale-type, or for FP8 blocks use --layout fp8"},
    {"fp8", "*", "*", IN_FOLDER | RAGGED_BLOCKS,
     "some sizes are no multiple of the block, so transformers will refuse the model or misread it "
     "with no error; use --layout compressed-tensors with --scale row or block"},
    {CT " fp8", "block:*", "*", IN_FOLDER | RAGGED_FUSED,
     "vLLM refuses fused layers whose sizes are no multiple of the block; use --layout "
     "compressed-tensors with --scale row"},
    {"*", "*", "*", ODD_EXPERTS,
     "the experts stay wide, since no loader takes them quantized in the way this model stacks "
     "them; --layout native quantizes them for storage"},
};

static unsigned facts_of_weight(const Fp8Weight *weight) {
    const Fp8Recipe *recipe = weight->recipe;
    const Fp8Block block = recipe->block;
    const uint64_t rows = fp8_shape_rows(&weight->shape);
    const uint64_t cols = weight->codes.cols;
    const bool rows_ragged = rows % block.rows != 0;
    const bool inexact_scales = !recipe->scheme->group && !recipe->power_of_two &&
                                weight->scales.format != weight->original->format &&
                                weight->original->bits == 16;
    return (fp8_experts_length(weight->name) ? EXPERTS_QUANTIZED : 0) |
           (strstr(weight->name, ".attention.attention.") ? VIT_NAMES : 0) |
           ((rows_ragged && rows > block.rows) || (cols % block.cols && cols > block.cols)
                ? RAGGED_BLOCKS
                : 0) |
           (rows_ragged && block.rows != FP8_ALL && fp8_fusion_key(weight->name).label
                ? RAGGED_FUSED
                : 0) |
           (weight->original->format != FP8_BF16 ? NOT_BF16 : 0) |
           (inexact_scales ? OTHER_SCALE_TYPE : 0);
}

static unsigned facts_of(const Fp8QuantizedModel *model) {
    const cJSON *config = model->contents->checkpoint->config.json;
    unsigned facts = model->forced_name ? FORCED : 0;
    if (config)
        facts |= fp8_json_get(config, "_diffusers_version") || fp8_json_get(config, "_class_name")
                     ? DIFFUSERS_MODEL
                     : IN_FOLDER;
    for (size_t i = 0; i < model->quantized.count; i++)
        facts |= facts_of_weight(model->quantized.items[i]);
    for (size_t i = 0; i < model->wide.count; i++) {
        const Fp8WideWeight *wide = &model->wide.items[i];
        const char *name = wide->weight->name;
        if (wide->role == FP8_ROLE_LINEAR && strstr(name, "encoder.layer."))
            facts |= WIDE_IN_ENCODER;
        if (fp8_experts_length(name) && fp8_ends_with(name, ".weight"))
            facts |= EXPERTS_WIDE;
        else if (fp8_experts_length(name) && wide->weight->shape.rank == 3 &&
                 wide->role == FP8_ROLE_NOT_LINEAR)
            facts |= ODD_EXPERTS;
    }
    return facts;
}

bool fp8_note_loader_defects(Fp8Findings *findings, Fp8Arena *arena,
                             const Fp8QuantizedModel *model) {
    const Fp8Recipe *recipe = model->quantized.items[0]->recipe;
    const Fp8Label key = recipe->scheme->group ? fp8_label("%s", recipe->scheme->name)
                                               : fp8_block_label(recipe->block);
    const unsigned facts = facts_of(model);
    for (size_t i = 0; i < FP8_COUNT(defects); i++)
        if ((facts & defects[i].facts) == defects[i].facts &&
            fp8_matches_any(model->layout->name, defects[i].layouts) &&
            fp8_matches_any(key.text, defects[i].recipes) &&
            fp8_matches_any(model->contents->config.model_type, defects[i].model_types) &&
            !fp8_findings_add(findings, arena, FP8_NOTE, model->contents->checkpoint->component,
                              defects[i].facts & FORCED ? model->forced_name : NULL, "%s",
                              defects[i].message))
            return false;
    return true;
}
