#include "output/destination.h"

#include "base/checked.h"
#include "container/model.h"
#include "io/files.h"
#include "output/hub_cache.h"

static const char *tag_for(const Fp8Request *request) {
    const Fp8Scheme *scheme = request->recipe.scheme;
    if (request->command == FP8_SWIGLU)
        return "swiglu";
    if (fp8_request_mixes(request))
        return "mixed";
    if (scheme)
        return fp8_equal(scheme->name, "e4m3") ? "fp8" : scheme->name;
    if (request->to)
        return request->to->name;
    return request->command == FP8_DEQUANTIZE ? "dequantized" : "converted";
}

static const Fp8Container *default_container(const Fp8Request *request, const Fp8Container *input,
                                             bool to_stream) {
    if (request->container)
        return request->container;
    const bool holds_scales = input == &fp8_npz && !to_stream;
    return !input || !input->lay_out || (request->recipe.scheme && !holds_scales) ? &fp8_safetensors
                                                                                  : input;
}

// The input's path with the output's extension, and before that the tag unless it is NULL.
static bool derive(Fp8Destination *destination, Fp8Arena *arena, const Fp8Request *request,
                   const char *input, const Fp8Container *container, bool is_folder,
                   const char *tag) {
    const bool one_file =
        !is_folder || request->container || request->gzip || request->engines == 1U << FP8_COMFYUI;
    const Fp8Container *by_name = is_folder ? NULL : fp8_container_for_path(input);
    const size_t pickle_stem = !is_folder && (!container || container == &fp8_pytorch)
                                   ? fp8_pytorch_stem_length(input)
                                   : 0;
    const size_t stem = is_folder     ? strlen(input)
                        : pickle_stem ? pickle_stem
                                      : fp8_container_stem_length(input);
    container = pickle_stem ? &fp8_pytorch : container;
    const bool gzip_name = !is_folder && fp8_has_extension(input, ".gz");
    destination->container =
        one_file ? default_container(request, container ? container : by_name, false) : NULL;
    destination->gzip = request->gzip || gzip_name;
    const char *extension = !one_file ? ""
                            : destination->container == by_name
                                ? input + stem
                                : destination->container->extensions[0];
    const size_t extension_length =
        strlen(extension) - (extension == input + stem && gzip_name ? strlen(".gz") : 0);
    destination->path = fp8_arena_print(arena, "%.*s%s%s%.*s%s", (int)stem, input,
                                        !tag        ? ""
                                        : is_folder ? "-"
                                                    : ".",
                                        tag ? tag : "", (int)extension_length, extension,
                                        destination->gzip ? ".gz" : "");
    return destination->path;
}

// An input's name without its revision. With `is_whole`, its file follows the repository's name as
// in the cache; else the last part stands alone.
static bool name_in_hub(const char **name, Fp8Arena *arena, const char *input, bool is_whole) {
    Fp8Address address;
    if (!fp8_address_parse(&address, arena, input))
        return false;
    char *path = fp8_path_join(arena, address.name, address.file);
    for (char *slash = path; is_whole && slash && (slash = strchr(slash, '/'));)
        *slash = '-';
    return path && (*name = fp8_base_name(path));
}

// Beside the input; for one in the Hub or its cache, in the working directory.
static bool name_by_default(Fp8Destination *destination, Fp8Arena *arena,
                            const Fp8OutputOptions *options, const Fp8Request *request,
                            const char *input, const Fp8Container *container) {
    const char *cached;
    bool held = false;
    if (!(fp8_is_hub_address(input) ? name_in_hub(&cached, arena, input, true)
                                    : fp8_hub_cache_name(&cached, arena, input)) ||
        (cached && !fp8_hub_cache_holds(&held, arena, ".")))
        return false;
    if (held && !options->dry_run)
        return FP8_FAIL_USAGE(arena->error,
                              "the output would land in the Hugging Face cache, whose tools "
                              "would call it corrupted; give -o a place outside");
    return derive(destination, arena, request, cached && !held ? cached : input, container,
                  fp8_entry_is_folder(options->hub, input), tag_for(request));
}

static bool names_foreign_format(const char *path) {
    static const char *const extensions[] = {".gguf", ".pt", ".pth", ".ckpt", ".onnx", ".h5"};
    bool found = false;
    for (size_t i = 0; i < FP8_COUNT(extensions); i++)
        found |= fp8_has_extension(path, extensions[i]) ||
                 fp8_has_extension(path, fp8_label("%s.gz", extensions[i]).text);
    return found;
}

bool fp8_destination_name(Fp8Destination *destination, Fp8Arena *arena,
                          const Fp8OutputOptions *options, const Fp8Request *request,
                          const char *input, const Fp8Container *container) {
    const char *output = options->path;
    const bool piped = fp8_equal(input, "-") || (!output && fp8_is_special_file(input));
    *destination = (Fp8Destination){0};
    input = fp8_model_root(arena, input);
    if (input && !fp8_is_hub_address(input) && fp8_matches_any(fp8_base_name(input), ". .."))
        input = fp8_path_resolve(arena, input);
    if (!input)
        return false;
    const bool is_folder = !piped && fp8_entry_is_folder(options->hub, input);
    if (!output && !piped)
        return name_by_default(destination, arena, options, request, input, container);
    output = output ? output : "-";
    const bool standard = fp8_equal(output, "-");
    const bool names_folder = !standard && (fp8_ends_with(output, "/") || fp8_is_folder(output));
    if (options->is_batch || (names_folder && !is_folder)) {
        if (piped)
            return FP8_FAIL_USAGE(
                arena->error,
                "standard input has no name to use in the folder %s; give -o a file name", output);
        const char *name = fp8_base_name(input);
        if (fp8_is_hub_address(input) && !name_in_hub(&name, arena, input, false))
            return false;
        const char *inside = fp8_path_join(arena, output, name);
        return inside && derive(destination, arena, request, inside, container, is_folder, NULL);
    }
    const Fp8Container *by_name = names_folder ? NULL : fp8_container_for_path(output);
    if (!request->container && !names_folder && names_foreign_format(output))
        return FP8_FAIL_USAGE(arena->error,
                              "fp8conv does not write the format that %s stands for; use "
                              ".safetensors, .npy, .npz or .raw",
                              output);
    destination->is_direct = fp8_is_written_in_place(output);
    destination->gzip = request->gzip || (!names_folder && fp8_has_extension(output, ".gz"));
    if (by_name && !request->container)
        destination->container = by_name;
    else if (!is_folder || destination->is_direct || destination->gzip || request->container)
        destination->container = default_container(request, container, true);
    return (destination->path = fp8_path_trim(arena, output));
}
