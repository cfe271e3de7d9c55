#include "dialect/announce.h"

// By format: compressed-tensors' name for the packing, the strategy, and the scales' type.
static const struct {
    const char *scheme, *format, *strategy, *scale_dtype;
} fixed_schemes[] = {
    {"mxfp8", "mxfp8-quantized", "group", "torch.uint8"},
    {"mxfp4", "mxfp4-pack-quantized", "group", "torch.uint8"},
    {"nvfp4", "nvfp4-pack-quantized", "tensor_group", "torch.float8_e4m3fn"},
    {NULL, "float-quantized", NULL, NULL},
};

static void open_arguments(Fp8JsonWriter *json, const char *key, uint32_t bits, bool dynamic,
                           const char *strategy) {
    fp8_json_open(json, key, '{');
    fp8_json_count(json, "num_bits", bits);
    fp8_json_string(json, "type", "float");
    fp8_json_bool(json, "symmetric", true);
    fp8_json_bool(json, "dynamic", dynamic);
    fp8_json_string(json, "strategy", strategy);
}

// Activations are quantized at run time where engines have such a kernel and no data is needed.
static void write_activations(Fp8JsonWriter *json, const Fp8Outcome *outcome) {
    const Fp8Block block = outcome->recipe->block;
    const bool in_blocks = block.cols != FP8_ALL;
    bool possible = !fp8_block_is_group(block);
    for (size_t i = 0; in_blocks && i < outcome->quantized.count; i++)
        possible &= outcome->quantized.items[i]->codes.cols % block.cols == 0;
    if (!possible) {
        fp8_json_raw(json, "input_activations", "null");
        return;
    }
    open_arguments(json, "input_activations", 8, true,
                   in_blocks         ? "group"
                   : block.rows == 1 ? "token"
                                     : "tensor");
    if (in_blocks)
        fp8_json_count(json, "group_size", block.cols);
    fp8_json_close(json, '}');
}

static void write_compressed_tensors(Fp8JsonWriter *json, const Fp8Outcome *outcome,
                                     const Fp8Strings *ignored) {
    const Fp8Recipe *recipe = outcome->recipe;
    const Fp8Block block = recipe->block;
    size_t row = 0;
    while (fixed_schemes[row].scheme && !fp8_equal(fixed_schemes[row].scheme, recipe->scheme->name))
        row++;
    const char *strategy = fixed_schemes[row].strategy ? fixed_schemes[row].strategy
                           : block.cols == FP8_ALL     ? (block.rows == 1 ? "channel" : "tensor")
                           : block.rows == 1           ? "group"
                                                       : "block";
    fp8_json_string(json, "quant_method", "compressed-tensors");
    fp8_json_string(json, "format", fixed_schemes[row].format);
    fp8_json_string(json, "quantization_status", "compressed");
    fp8_json_open(json, "config_groups", '{');
    fp8_json_open(json, "group_0", '{');
    fp8_json_raw(json, "targets", "[\"Linear\"]");
    fp8_json_string(json, "format", fixed_schemes[row].format);
    open_arguments(json, "weights", fp8_dtype_of(recipe->scheme->element)->bits, false, strategy);
    if (fp8_block_is_group(block))
        fp8_json_count(json, "group_size", block.cols);
    else if (block.cols != FP8_ALL)
        fp8_json_counts(json, "block_structure", (const uint64_t[]){block.rows, block.cols}, 2);
    if (fixed_schemes[row].scale_dtype)
        fp8_json_string(json, "scale_dtype", fixed_schemes[row].scale_dtype);
    fp8_json_close(json, '}');
    write_activations(json, outcome);
    fp8_json_close(json, '}');
    fp8_json_close(json, '}');
    fp8_json_strings(json, "ignore", ignored);
}

static void write_block_fp8(Fp8JsonWriter *json, const Fp8Recipe *recipe,
                            const Fp8Strings *ignored) {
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

const char *fp8_announce_config(Fp8Arena *arena, const Fp8Outcome *outcome) {
    const Fp8Layout *layout = outcome->layout;
    Fp8Strings ignored = {0};
    if (layout->for_engines &&
        !fp8_announce_ignored(&ignored, arena, outcome, layout == &fp8_compressed_tensors))
        return NULL;
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text, .indented_levels = 4};
    fp8_json_open(&json, NULL, '{');
    if (layout == &fp8_compressed_tensors) {
        write_compressed_tensors(&json, outcome, &ignored);
    } else if (layout == &fp8_block_fp8) {
        write_block_fp8(&json, outcome->recipe, &ignored);
    } else {
        // transformers fails without a quant_method. With one that it does not know, it would load
        // the codes without their scales.
        fp8_json_string(&json, "fp8conv_layout", layout->name);
        fp8_json_string(&json, "note", "fp8conv dequantize makes this model loadable");
    }
    fp8_json_close(&json, '}');
    return fp8_text_finish(&text, arena);
}
