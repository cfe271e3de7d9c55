// The MXFP4 experts of gpt-oss, as transformers and as its own repository name them.
#include "layout/layout.h"

// Loaders quantize only the experts whatever this says, but published models have the list.
static void write_config(Fp8JsonWriter *json, const Fp8ConfigGroups *groups,
                         const Fp8Strings *ignored) {
    (void)groups, (void)ignored;
    fp8_json_string(json, "quant_method", "mxfp4");
    fp8_json_raw(json, "modules_to_not_convert",
                 "[\"model.layers.*.self_attn\", \"model.layers.*.mlp.router\", "
                 "\"model.embed_tokens\", \"lm_head\"]");
}

const Fp8Layout fp8_gpt_oss = {
    .name = "gpt-oss",
    .alias = "gpt_oss",
    .formats = "mxfp4",
    .holds = "mxfp4",
    .whole_groups = true,
    .only_stacks = true,
    .packed_suffix = "_blocks",
    .scale_suffix = "_scales",
    .engines = FP8_LANGUAGE_ENGINES,
    .for_engines = true,
    .write_config = write_config,
    .methods = "mxfp4",
    .spellings = {{"_blocks", "_scales", "", "gpt-oss", .surely_codes = "*_proj_blocks",
                   .in_blocks = true, .transposed = true},
                  {".blocks", ".scales", "", "gpt-oss", .surely_codes = "*_weight.blocks",
                   .in_blocks = true}},
};
