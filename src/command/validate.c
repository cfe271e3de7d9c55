// Checks options against one another.
#include <stdlib.h>
#include <unistd.h>

#include "arch/catalog.h"
#include "command/options.h"
#include "io/files.h"
#include "layout/layout.h"

static bool validate_calibrated_scales(const Fp8Settings *settings, const Fp8Recipe *recipe,
                                       Fp8Error *error) {
    const char *option = fp8_recipe_calibrated_option(recipe);
    const Fp8Layout *usual = &fp8_compressed_tensors;
    if (!option)
        return true;
    if (!settings->calibration)
        return FP8_FAIL_USAGE(
            error, "%s needs statistics; add --calibration with a file from fp8conv-calibrate",
            option);
    if (recipe->layout && !fp8_layout_named(recipe->layout)->holds_activation_scales)
        return FP8_FAIL_USAGE(error, "--layout %s has no scales for %s; use --layout %s",
                              recipe->layout, option, usual->name);
    if (recipe->has_input_scale && !fp8_recipe_takes_input_scale(recipe))
        return FP8_FAIL_USAGE(error,
                              "engines have no static activations for %s; use --format e4m3 with "
                              "--scale row or tensor, or --format nvfp4",
                              recipe->block.rows ? fp8_recipe_label(recipe).text
                                                 : recipe->scheme->name);
    return fp8_layout_holds(usual, recipe) ||
           FP8_FAIL_USAGE(error,
                          "%s needs the layout %s, which holds %s; use one of those as --format",
                          option, usual->name, usual->holds);
}

static bool validate_holding(const Fp8Settings *settings, const Fp8Recipe *recipe,
                             Fp8Error *error) {
    const Fp8Layout *layout = recipe->layout ? fp8_layout_named(recipe->layout) : NULL;
    if (!validate_calibrated_scales(settings, recipe, error))
        return false;
    return !layout || fp8_layout_holds(layout, recipe) ||
           FP8_FAIL_USAGE(
               error, "--layout %s cannot hold this %s recipe: it holds %s. Use --layout %s",
               layout->name, recipe->scheme->name, layout->holds,
               fp8_layout_holds(&fp8_compressed_tensors, recipe) ? "compressed-tensors" : "native");
}

static bool validate_recipe(Fp8Settings *settings, Fp8Error *error) {
    Fp8Request *request = &settings->request;
    Fp8Recipe *recipe = &request->recipe;
    const Fp8Layout *layout = recipe->layout ? fp8_layout_named(recipe->layout) : NULL;
    if (!recipe->scheme && request->command == FP8_QUANTIZE)
        recipe->scheme = fp8_scheme_named(layout && layout->only_stacks ? layout->formats : "e4m3");
    if (layout && layout->only_stacks && request->command != FP8_QUANTIZE)
        return FP8_FAIL_USAGE(error, "--layout %s is for quantize alone", layout->name);
    const Fp8Scheme *scheme = recipe->scheme;
    if (!scheme) {
        const bool quantizing = recipe->block.rows || recipe->scale_format || recipe->layout ||
                                recipe->search ||
                                (recipe->stochastic && request->command == FP8_SWIGLU);
        return !quantizing ||
               FP8_FAIL_USAGE(error, "these options are for quantizing; add --format");
    }
    if (scheme->group) {
        const Fp8Block own = {1, scheme->group};
        if ((recipe->block.rows && !fp8_block_equal(recipe->block, own)) || recipe->scale_format)
            return FP8_FAIL_USAGE(
                error,
                "%s fixes its own scales; leave out --scale and --scale-type, or use --format %s",
                scheme->name, fp8_dtype_of(scheme->element)->name);
        recipe->block = own;
        recipe->scale_format = scheme->scale_format;
    }
    if (recipe->search && recipe->stochastic)
        return FP8_FAIL_USAGE(error, "--search picks scales for rounding to nearest, and would "
                                     "bias --round stochastic; use one of them");
    return validate_holding(settings, recipe, error);
}

static bool add_override(Fp8Request *request, Fp8Arena *arena, Fp8Pattern *pattern) {
    Fp8Override *override = &pattern->override;
    const Fp8Block own = {1, override->scheme->group};
    if (own.cols && override->block.rows && !fp8_block_equal(override->block, own))
        return FP8_FAIL_USAGE(arena->error, "%s fixes its own scales; write --recipe '%s=%s'",
                              override->scheme->name, pattern->glob, override->scheme->name);
    override->block = own.cols ? own : override->block;
    for (size_t i = 0; i < request->overrides.count; i++)
        if (fp8_overrides_equal(&request->overrides.items[i], override))
            return true;
    if (request->overrides.count == FP8_MOST_OVERRIDES)
        return FP8_FAIL_USAGE(
            arena->error, "--recipe names more different recipes than the limit of %d; use fewer",
            FP8_MOST_OVERRIDES);
    return FP8_APPEND(arena, request->overrides, *override);
}

static bool validate_mix(Fp8Settings *settings, Fp8Arena *arena) {
    Fp8Request *request = &settings->request;
    for (size_t i = 0; i < request->patterns.count; i++)
        if (request->patterns.items[i].override.scheme &&
            !add_override(request, arena, &request->patterns.items[i]))
            return false;
    const char *layout = request->recipe.layout;
    if (layout && fp8_request_mixes(request) && !fp8_layout_named(layout)->mixes_recipes)
        return FP8_FAIL_USAGE(arena->error,
                              "--layout %s holds one recipe for the whole model, and %s mixes "
                              "them; use --layout compressed-tensors, comfyui or native",
                              layout, request->target_bytes ? "--target-size" : "--recipe");
    for (size_t i = 0; i < request->overrides.count; i++) {
        const Fp8Recipe recipe =
            fp8_recipe_overridden(request->recipe, &request->overrides.items[i]);
        if (!validate_holding(settings, &recipe, arena->error))
            return false;
    }
    return true;
}

static bool validate_inputs(Fp8Settings *settings, Fp8Arena *arena) {
    const Fp8Command command = settings->request.command;
    const char *name = fp8_commands[command].name;
    Fp8Strings *inputs = &settings->inputs;
    if (command == FP8_COMPARE && inputs->count != 2)
        return FP8_FAIL_USAGE(arena->error,
                              "compare needs two inputs, as in fp8conv compare ORIGINAL QUANTIZED");
    if (!inputs->count && !FP8_APPEND(arena, *inputs, "-"))
        return false;
    size_t standard = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        standard += fp8_equal(inputs->items[i], "-");
        if (!*inputs->items[i])
            return FP8_FAIL_USAGE(arena->error,
                                  "an input's name is empty; check the script's variables");
    }
    if (standard && isatty(STDIN_FILENO))
        return FP8_FAIL_USAGE(
            arena->error, "%s needs an input: a file, a model folder or a pipe; see fp8conv --help",
            name);
    if (standard > 1)
        return FP8_FAIL_USAGE(arena->error, "standard input can be read only once; name a file");
    if (inputs->count > 1 && (command == FP8_SWIGLU || command == FP8_INSPECT))
        return FP8_FAIL_USAGE(arena->error, "%s takes one input, not %zu", name, inputs->count);
    return inputs->count == 1 || !settings->output.path || !fp8_equal(settings->output.path, "-") ||
           FP8_FAIL_USAGE(arena->error,
                          "several inputs cannot share standard output; give -o a folder");
}

static const char *conflict_in(const Fp8Settings *settings) {
    const Fp8Request *request = &settings->request;
    const Fp8SwigluRequest *swiglu = &request->swiglu;
    const bool writes = fp8_command_writes(request->command) && !settings->output.dry_run;
    const bool data_out =
        writes && fp8_is_standard_output(settings->output.path ? settings->output.path
                                                               : settings->inputs.items[0]);
    if (request->to && request->command != FP8_CONVERT && !fp8_dtype_is_usual_float(request->to))
        return "here --to takes f32, f16 or bf16; fp8conv convert casts to the others";
    if (settings->has_shape && !settings->dtype)
        return "--shape describes raw input, which needs --dtype too";
    if (!swiglu->gate != !swiglu->up || (swiglu->gate && settings->has_split))
        return "give both --gate and --up, or else --split";
    if (settings->measure && !settings->output.dry_run)
        return "--measure writes no model; add --dry-run";
    if (settings->measure && settings->inputs.count > 1)
        return "--measure takes one input";
    if (request->target_bytes && settings->has_keep_above)
        return "--target-size chooses what stays wide, and so does --keep-above; use one of them";
    if (request->shard_bytes && settings->has_keep_above && settings->output.parts)
        return "with --keep-above a part knows only its own sizes, which --shard-size needs of "
               "all; cut the finished model with fp8conv convert";
    if (settings->report && settings->no_report)
        return "--report and --no-report contradict each other; use one";
    if (data_out + (fp8_is_standard_output(settings->report) || settings->json) +
            fp8_is_standard_output(settings->html) >
        1)
        return "standard output (stdout) can take only one of the data, the report and the page; "
               "name a file for the others";
    return NULL;
}

static bool read_catalog(const char **catalog, Fp8Arena *arena) {
    const char *path = getenv("FP8CONV_ARCHITECTURES");
    *catalog = fp8_built_in_catalog;
    if (!path || !*path)
        return true;
    Fp8Source *source;
    uint64_t size;
    char *text = NULL;
    const bool ok =
        fp8_source_open(&source, path, true, NULL, arena->error) &&
        fp8_source_size(source, &size, arena->error) &&
        (size <= FP8_MAX_JSON_BYTES ||
         FP8_FAIL(arena->error, "FP8CONV_ARCHITECTURES names a file over the limit of %d bytes",
                  FP8_MAX_JSON_BYTES)) &&
        (text = FP8_NEW(arena, char, size + 1)) &&
        fp8_source_read(source, text, size, 0, false, arena->error);
    fp8_source_close(source);
    *catalog = text;
    return ok;
}

bool fp8_validate_options(Fp8Settings *settings, Fp8Arena *arena) {
    if (settings->calibration && settings->request.recipe.stochastic)
        return FP8_FAIL_USAGE(arena->error, "--calibration chooses how each weight is rounded, and "
                                            "so does --round stochastic; use one of them");
    settings->request.recipe.search |=
        settings->calibration && settings->request.command == FP8_QUANTIZE;
    settings->pool.holds_rows = settings->calibration;
    settings->output.calibration = settings->calibration;
    if (!read_catalog(&settings->request.catalog, arena) ||
        !validate_recipe(settings, arena->error) || !validate_mix(settings, arena) ||
        !validate_inputs(settings, arena))
        return false;
    settings->output.is_batch = settings->inputs.count > 1;
    settings->output.has_report =
        !settings->report && !settings->no_report && !settings->output.is_batch;
    const char *conflict = conflict_in(settings);
    return !conflict || FP8_FAIL_USAGE(arena->error, "%s", conflict);
}
