#include "command/options.h"

#include <ctype.h>
#include <float.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "base/checked.h"
#include "layout/layout.h"

const Fp8CommandRow fp8_commands[FP8_COMMAND_COUNT] = {
    {"quantize", "INPUT... [-o OUTPUT]", "to scaled small floats"},
    {"dequantize", "INPUT... [-o OUTPUT]", "back to wide floats; the layout is detected"},
    {"convert", "INPUT... [--to TYPE]", "an unscaled cast, or only a change of container"},
    {"swiglu", "INPUT [-o OUTPUT]", "silu(gate) * up, optionally quantized in the same pass"},
    {"inspect", "INPUT [--json]", "tensors, types, layout and sizes, from headers only"},
    {"verify", "INPUT... [--json]", "is this checkpoint sound, whoever wrote it?"},
    {"compare", "A B [--json]", "the error of B against A, dequantizing either"},
};

#define FORMATS "e4m3 e5m2 e4m3fnuz e5m2fnuz e4m7 e3m2 e2m3 e2m1 mxfp8 mxfp6 mxfp4 nvfp4 int8 int4"
#define SCALES "row tensor group:N block block:RxC"

#define SETTER(name)                                                                 \
    static bool name(Fp8Settings *settings, Fp8Arena *arena __attribute__((unused)), \
                     const char *value __attribute__((unused)))
#define FLAG(name, field)       \
    SETTER(name) {              \
        settings->field = true; \
        return true;            \
    }
#define TEXT(name, field)        \
    SETTER(name) {               \
        settings->field = value; \
        return *value;           \
    }

FLAG(set_search, request.recipe.search)
FLAG(set_single_rounding, request.swiglu.single_rounding)
FLAG(set_gzip, request.gzip)
FLAG(set_force, output.force)
FLAG(set_sync, output.sync)
FLAG(set_resume, output.resume)
FLAG(set_no_report, no_report)
FLAG(set_json, json)
FLAG(set_dry_run, output.dry_run)
FLAG(set_measure, measure)
FLAG(set_quiet, quiet)
TEXT(set_output, output.path)
TEXT(set_report, report)
TEXT(set_html, html)
TEXT(set_calibration, calibration)
TEXT(set_gate, request.swiglu.gate)
TEXT(set_up, request.swiglu.up)

static bool is(const char *value, const char *keyword) {
    return strcasecmp(value, keyword) == 0;
}

static bool choose(bool *second, const char *value, const char *first_keyword,
                   const char *second_keyword) {
    *second = is(value, second_keyword);
    return *second || is(value, first_keyword);
}

static bool whole_count(uint64_t *count, const char *value) {
    return fp8_parse_count(count, &value) && !*value;
}

static bool number(double *result, const char *value, double least) {
    char *end;
    *result = strtod(value, &end);
    return end != value && !*end && *result >= least && *result <= FLT_MAX;
}

static bool single(float *result, const char *value, double least) {
    double wide;
    const bool ok = number(&wide, value, least);
    *result = ok ? (float)wide : 0;
    return ok;
}

SETTER(set_format) {
    settings->request.has_format = true;
    return (settings->request.recipe.scheme = fp8_scheme_named(value));
}

SETTER(add_engines) {
    return fp8_engines_parse(&settings->request.engines, value);
}

SETTER(set_scale) {
    return fp8_block_parse(&settings->request.recipe.block, value);
}

SETTER(set_scale_type) {
    Fp8Recipe *recipe = &settings->request.recipe;
    recipe->power_of_two = is(value, "pow2") || is(value, "ue8m0");
    const Fp8Dtype *dtype = fp8_dtype_named(recipe->power_of_two ? "f32" : value);
    recipe->scale_format = dtype && fp8_dtype_is_usual_float(dtype) ? dtype->format : FP8_NO_FORMAT;
    return recipe->scale_format;
}

SETTER(set_layout) {
    const Fp8Layout *layout = fp8_layout_named(value);
    return (settings->request.recipe.layout = layout ? layout->name : NULL);
}

SETTER(set_activations) {
    return choose(&settings->request.recipe.has_input_scale, value, "dynamic", "static");
}

SETTER(set_kv_cache) {
    return choose(&settings->request.recipe.has_cache_scales, value, "none", "fp8");
}

SETTER(set_round) {
    return choose(&settings->request.recipe.stochastic, value, "nearest", "stochastic");
}

SETTER(set_seed) {
    uint64_t *seed = &settings->request.recipe.seed;
    const bool ok = whole_count(seed, value + (*value == '-'));
    *seed = *value == '-' ? 0 - *seed : *seed;
    return ok;
}

SETTER(set_nonfinite) {
    return choose(&settings->request.saturates_nonfinite, value, "error", "saturate");
}

SETTER(set_overflow) {
    return choose(&settings->request.overflows_to_nonfinite, value, "saturate", "nonfinite");
}

SETTER(set_to) {
    const Fp8Dtype *to = settings->request.to = fp8_dtype_named(value);
    return to && (fp8_dtype_is_wide(to) || fp8_dtype_is_fp8(to));
}

SETTER(add_include) {
    return FP8_APPEND(arena, settings->request.patterns,
                      (Fp8Pattern){.kind = FP8_INCLUDE, .glob = value});
}

SETTER(add_exclude) {
    return FP8_APPEND(arena, settings->request.patterns,
                      (Fp8Pattern){.kind = FP8_EXCLUDE, .glob = value});
}

SETTER(add_only) {
    return FP8_APPEND(arena, settings->request.patterns,
                      (Fp8Pattern){.kind = FP8_ONLY, .glob = value});
}

// A name may hold "=", and a format never does.
SETTER(add_recipe) {
    const char *equals = strrchr(value, '=');
    if (!equals || equals == value)
        return false;
    const char *comma = strchrnul(equals, ',');
    const char *format = fp8_arena_copy(arena, equals + 1, (size_t)(comma - equals - 1));
    Fp8Pattern pattern = {.kind = FP8_RECIPE,
                          .glob = fp8_arena_copy(arena, value, (size_t)(equals - value))};
    Fp8Override *override = &pattern.override;
    if (!format || !pattern.glob)
        return false;
    if (!is(equals + 1, "keep") && !(override->scheme = fp8_scheme_named(format)))
        return FP8_FAIL_USAGE(
            arena->error,
            "--recipe '%s' names no known format; it takes keep alone, or one of: " FORMATS, value);
    if (*comma && !fp8_block_parse(&override->block, comma + 1))
        return FP8_FAIL_USAGE(arena->error, "--recipe '%s' names no known scale; it takes: " SCALES,
                              value);
    return FP8_APPEND(arena, settings->request.patterns, pattern);
}

// A path may hold ":", so only a number after the last one is a strength.
SETTER(add_adapter) {
    const char *colon = strrchr(value, ':');
    Fp8AdapterChoice choice = {value, 1};
    double strength;
    if (colon && number(&strength, colon + 1, -FLT_MAX))
        choice =
            (Fp8AdapterChoice){fp8_arena_copy(arena, value, (size_t)(colon - value)), strength};
    return choice.path && *choice.path && FP8_APPEND(arena, settings->adapters, choice);
}

SETTER(add_selected) {
    do {
        Fp8Range range;
        if (!fp8_parse_count(&range.begin, &value))
            return false;
        range.end = range.begin;
        if (*value == '-' && (value++, !fp8_parse_count(&range.end, &value)))
            return false;
        if (range.end < range.begin || range.end++ >= FP8_MAX_SIZE ||
            !FP8_APPEND(arena, settings->request.selected, range))
            return false;
    } while (*value == ',' && *++value);
    return !*value;
}

SETTER(set_keep_above) {
    return (settings->has_keep_above = number(&settings->keep_above, value, 0));
}

SETTER(set_max_error) {
    return (settings->has_max_error = number(&settings->max_error, value, 0));
}

SETTER(set_split) {
    Fp8Halves *split = &settings->request.swiglu.split;
    *split = is(value, "last")          ? FP8_HALVES_LAST
             : is(value, "interleaved") ? FP8_HALVES_INTERLEAVED
                                        : FP8_HALVES_FIRST;
    return (settings->has_split = *split != FP8_HALVES_FIRST || is(value, "first"));
}

SETTER(set_alpha) {
    return (settings->request.swiglu.has_alpha =
                single(&settings->request.swiglu.alpha, value, -FLT_MAX));
}

SETTER(set_limit) {
    return single(&settings->request.swiglu.limit, value, FLT_MIN);
}

SETTER(set_up_bias) {
    return single(&settings->request.swiglu.up_bias, value, -FLT_MAX);
}

SETTER(set_dtype) {
    return (settings->dtype = fp8_dtype_named(value));
}

SETTER(set_shape) {
    Fp8Shape *shape = &settings->shape;
    *shape = (Fp8Shape){0};
    do {
        if (shape->rank == FP8_MAX_RANK || !fp8_parse_count(&shape->dims[shape->rank++], &value))
            return false;
    } while (*value && strchr("xX,", *value) && value++);
    return (settings->has_shape = !*value);
}

SETTER(set_container) {
    return (settings->request.container = fp8_container_named(value));
}

SETTER(set_part) {
    return fp8_parse_count(&settings->output.part, &value) && *value == '/' &&
           whole_count(&settings->output.parts, value + 1) && settings->output.part >= 1 &&
           settings->output.part <= settings->output.parts;
}

SETTER(set_device) {
    Fp8PoolOptions *pool = &settings->pool;
    pool->gpu_count = 0;
    pool->ordinals[0] = 0;
    pool->device = is(value, "auto")  ? FP8_DEVICE_AUTO
                   : is(value, "cpu") ? FP8_DEVICE_CPU
                                      : FP8_DEVICE_CUDA;
    if (strncasecmp(value, "cuda:", strlen("cuda:")) != 0)
        return pool->device != FP8_DEVICE_CUDA || is(value, "cuda");
    value += strlen("cuda");
    do {
        uint64_t ordinal;
        value++;
        if (pool->gpu_count == FP8_MAX_GPUS)
            return FP8_FAIL_USAGE(arena->error, "--device names more GPUs than the limit of %d",
                                  FP8_MAX_GPUS);
        if (!fp8_parse_count(&ordinal, &value) || ordinal > INT_MAX)
            return false;
        pool->ordinals[pool->gpu_count++] = (int)ordinal;
    } while (*value == ',');
    return !*value;
}

SETTER(set_threads) {
    uint64_t count;
    const bool ok = whole_count(&count, value) && count >= 1 && count <= FP8_MAX_THREADS;
    settings->pool.threads = ok ? (unsigned)count : 0;
    return ok;
}

static bool size_in_bytes(uint64_t *size, const char *value, double (*round_off)(double)) {
    static const char units[] = "KMGT";
    char *rest;
    double bytes = strtod(value, &rest);
    if (!isdigit((unsigned char)*value) || !(bytes > 0))
        return false;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    bytes = ldexp(bytes, unit ? 10 * (int)(unit - units + 1) : 0);
    rest += unit != NULL;
    *size = (uint64_t)fmin(round_off(bytes), (double)FP8_MAX_SIZE);
    return !*rest || is(rest, "B") || (unit && is(rest, "iB"));
}

SETTER(set_memory) {
    return size_in_bytes(&settings->pool.memory, value, ceil);
}

SETTER(set_target_size) {
    return size_in_bytes(&settings->request.target_bytes, value, floor) &&
           settings->request.target_bytes;
}

SETTER(set_shard_size) {
    return size_in_bytes(&settings->request.shard_bytes, value, floor) &&
           settings->request.shard_bytes;
}

enum {
    QUANTIZE = 1 << FP8_QUANTIZE,
    DEQUANTIZE = 1 << FP8_DEQUANTIZE,
    CONVERT = 1 << FP8_CONVERT,
    SWIGLU = 1 << FP8_SWIGLU,
    INSPECT = 1 << FP8_INSPECT,
    VERIFY = 1 << FP8_VERIFY,
    COMPARE = 1 << FP8_COMPARE,
    SCALING = QUANTIZE | SWIGLU,
    WRITING = QUANTIZE | DEQUANTIZE | CONVERT | SWIGLU,
    ALL = (1 << FP8_COMMAND_COUNT) - 1,
};

// clang-format off
const Fp8Option fp8_options[] = {
    {"for", 0, "ENGINE", QUANTIZE | VERIFY, add_engines, "vllm sglang transformers diffusers comfyui",
     "vllm, sglang, transformers, diffusers or comfyui, or several with\n"
     "commas: write, or check for, what these load rightly"},
    {"output", 'o', "PATH", WRITING, set_output, "a path",
     "the output; - is standard output (default: beside the input)"},
    {"force", 'f', NULL, WRITING, set_force, NULL, "replace an existing output"},
    {"format", 0, "FORMAT", SCALING, set_format, FORMATS,
     "e4m3 (default), e5m2, e4m3fnuz, e5m2fnuz, e4m7, e3m2, e2m3, e2m1,\n"
     "mxfp8, mxfp6, mxfp4, nvfp4, int8 or int4"},
    {"scale", 0, "SCALE", SCALING, set_scale, SCALES,
     "row (usual), tensor, group:N (usual for int4), block (128x128)\n"
     "or block:RxC"},
    {"scale-type", 0, "TYPE", SCALING, set_scale_type, "f32 bf16 f16 pow2",
     "f32, bf16, f16 or pow2 (default: what the layout's loaders keep)"},
    {"layout", 0, "LAYOUT", SCALING, set_layout, "compressed-tensors fp8 gpt-oss comfyui sdnq bfl native",
     "compressed-tensors (usual), fp8, gpt-oss, comfyui, sdnq, bfl or native"},
    {"recipe", 0, "GLOB=FORMAT", QUANTIZE, add_recipe, "a pattern and a format, as in '*.experts.*=nvfp4'",
     "another format for these tensors: FORMAT, FORMAT,SCALE or keep"},
    {"target-size", 0, "SIZE", QUANTIZE, set_target_size, "a size such as 20G",
     "the mix of formats with least damage that fits, such as 20G"},
    {"search", 0, NULL, SCALING, set_search, NULL, "choose each scale for least squared error"},
    {"calibration", 0, "FILE", QUANTIZE | COMPARE, set_calibration, "a path",
     "statistics of each layer's inputs, from fp8conv-calibrate or\n"
     "llama-imatrix: round for least error in the layer's output;\n"
     "implies --search"},
    {"activations", 0, "MODE", QUANTIZE, set_activations, "dynamic static",
     "dynamic (default), or static: store calibrated scales for inputs"},
    {"kv-cache", 0, "TYPE", QUANTIZE, set_kv_cache, "none fp8",
     "none (default), or fp8: store calibrated scales for keys and values"},
    {"lora", 0, "PATH[:X]", QUANTIZE | DEQUANTIZE | CONVERT, add_adapter, "a path, perhaps with a strength, as in style.safetensors:0.8",
     "merge this PEFT or kohya adapter, at strength X (default 1)"},
    {"round", 0, "MODE", SCALING | CONVERT, set_round, "nearest stochastic",
     "nearest (default) or stochastic"},
    {"seed", 0, "N", SCALING | CONVERT, set_seed, "a whole number of up to 64 bits",
     "for stochastic rounding (default 0)"},
    {"nonfinite", 0, "MODE", SCALING, set_nonfinite, "error saturate",
     "for NaN and Inf in a weight: error (default) or saturate"},
    {"to", 0, "TYPE", DEQUANTIZE | CONVERT | SWIGLU, set_to,
     "f64 f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz",
     "f32, f16 or bf16; for convert also f64 and the 8-bit formats"},
    {"overflow", 0, "MODE", CONVERT, set_overflow, "saturate nonfinite",
     "saturate (default), or nonfinite for Inf or NaN"},
    {"include", 0, "GLOB", WRITING, add_include, "a pattern",
     "convert these tensors, whatever the defaults say"},
    {"exclude", 0, "GLOB", WRITING | COMPARE, add_exclude, "a pattern", "leave these tensors alone"},
    {"only", 0, "GLOB", WRITING | INSPECT | COMPARE, add_only, "a pattern",
     "drop every other tensor"},
    {"select", 0, "LIST", DEQUANTIZE, add_selected, "a list of indexes below 2^53, as in 3,0,3,8-15",
     "only these indexes along dimension 0, as in 3,0,3,8-15"},
    {"keep-above", 0, "X", QUANTIZE, set_keep_above, "a number from 0 up",
     "leave wide what would have a relative L2 error above X"},
    {"max-error", 0, "X", WRITING | COMPARE, set_max_error, "a number from 0 up",
     "exit 3 if any tensor's relative L2 error is above X"},
    {"split", 0, "WHERE", SWIGLU, set_split, "first last interleaved",
     "gate and up: halves of the first (default) or last dimension,\nor interleaved"},
    {"gate", 0, "NAME", SWIGLU, set_gate, "a tensor's name", "gate is this tensor"},
    {"up", 0, "NAME", SWIGLU, set_up, "a tensor's name", "up is this tensor"},
    {"alpha", 0, "A", SWIGLU, set_alpha, "a number", "gate * sigmoid(A * gate); gpt-oss has 1.702"},
    {"limit", 0, "L", SWIGLU, set_limit, "a positive number", "clamp gate and up; gpt-oss has 7"},
    {"up-bias", 0, "B", SWIGLU, set_up_bias, "a number", "add to up; gpt-oss has 1"},
    {"single-rounding", 0, NULL, SWIGLU, set_single_rounding, NULL,
     "stay in f32 until the result, unlike PyTorch"},
    {"dtype", 0, "TYPE", ALL, set_dtype, "f64 f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz",
     "the type of raw input, or of an opaque NumPy array"},
    {"shape", 0, "SHAPE", ALL, set_shape, "a shape of up to 12 dimensions, as in 4096x14336",
     "the shape of raw input, as in 4096x14336"},
    {"container", 0, "KIND", WRITING, set_container, "safetensors npy npz raw",
     "safetensors, npy, npz or raw (default: by the extension)"},
    {"gzip", 0, NULL, WRITING, set_gzip, NULL, "compress the output, as a .gz extension does"},
    {"shard-size", 0, "SIZE", WRITING, set_shard_size, "a size such as 5G",
     "cut a folder's weights anew into files of at most this size"},
    {"dry-run", 0, NULL, WRITING, set_dry_run, NULL, "print the plan, and write no model"},
    {"measure", 0, NULL, QUANTIZE, set_measure, NULL,
     "with --dry-run: size and error of the main formats"},
    {"resume", 0, NULL, WRITING, set_resume, NULL, "keep the shards that an earlier run finished"},
    {"part", 0, "I/N", WRITING, set_part, "a share such as 1/4, counted from 1",
     "convert one share of the shards; --resume then publishes"},
    {"sync", 0, NULL, WRITING, set_sync, NULL, "sync the output to disk before naming it"},
    {"device", 0, "DEVICE", ALL, set_device, "auto cpu cuda cuda:N[,N...]",
     "auto (default), cpu, cuda or cuda:N[,N...]"},
    {"threads", 0, "N", ALL, set_threads, "a count from 1 to 1024", "worker threads"},
    {"memory", 0, "SIZE", ALL, set_memory, "a size such as 64M", "a budget for buffers, such as 64M"},
    {"report", 0, "PATH", ALL, set_report, "a path",
     "the JSON report; - is standard output (default: OUTPUT.report.json)"},
    {"no-report", 0, NULL, ALL, set_no_report, NULL, "write no JSON report"},
    {"html", 0, "PATH", WRITING | COMPARE, set_html, "a path", "the report as one web page"},
    {"json", 0, NULL, ALL, set_json, NULL, "print the result as JSON"},
    {"quiet", 'q', NULL, ALL, set_quiet, NULL, "no progress and no summary"},
    {0},
};
// clang-format on
