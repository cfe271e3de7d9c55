// FP8 in blocks, as DeepSeek and Qwen publish it. AutoFP8 and MXFP8 configs have the same keys.
#include "layout/config.h"

static void write_config(Fp8JsonWriter *json, const Fp8ConfigGroups *groups,
                         const Fp8Strings *ignored) {
    const Fp8Recipe *recipe = groups->items[0].weights.items[0]->recipe;
    fp8_json_string(json, "quant_method", "fp8");
    fp8_json_string(json, "activation_scheme", "dynamic");
    fp8_json_string(json, "fmt", "e4m3");
    fp8_json_counts(json, "weight_block_size",
                    (const uint64_t[]){recipe->block.rows, recipe->block.cols}, 2);
    if (recipe->power_of_two)
        fp8_json_string(json, "scale_fmt", "ue8m0");
    // Each loader reads one of the two.
    fp8_json_strings(json, "modules_to_not_convert", ignored);
    fp8_json_strings(json, "ignored_layers", ignored);
}

static bool read_blocks(Fp8Config *config, Fp8Arena *arena) {
    const Fp8Block block =
        fp8_config_block(fp8_json_get(config->quantization, "weight_block_size"));
    return !block.rows || FP8_APPEND(arena, config->declared, (Fp8Declared){block, .bits = 8});
}

static bool read_config(Fp8Config *config, Fp8Arena *arena) {
    return read_blocks(config, arena) &&
           (config->declared.count ||
            FP8_APPEND(arena, config->declared, (Fp8Declared){FP8_PER_TENSOR, .bits = 8}));
}

const Fp8Layout fp8_block_fp8 = {
    .name = "fp8",
    .formats = "e4m3",
    .scales = "block:* group:*",
    .scale_types = "*",
    .holds = "e4m3 with --scale block",
    .usual_block = {128, 128},
    .scale_suffix = "_scale_inv",
    .engines = FP8_LANGUAGE_ENGINES,
    .for_engines = true,
    .lists_wide = true,
    .fuses_layers = true,
    .skips_f32_modules = true,
    .methods = "fp8",
    .read_config = read_config,
    .spellings = {{"", "_scale_inv", "", "fp8", .surely_scale = "*_scale_inv"},
                  {".weight", ".scale", ".weight", .label = "fp8"}},
    .write_config = write_config,
};

const Fp8Layout fp8_mxfp8 = {.name = "mxfp8",
                             .engines = FP8_LANGUAGE_ENGINES,
                             .methods = "mxfp8",
                             .read_config = read_blocks};
