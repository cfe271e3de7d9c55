#include "container/neighbours.h"

#include "base/checked.h"
#include "io/files.h"

static bool read_text(Fp8Document *document, Fp8Model *model, Fp8Source *source) {
    Fp8Error *error = model->arena->error;
    uint64_t size;
    if (!fp8_source_size(source, &size, error))
        return false;
    if (size > FP8_MAX_JSON_BYTES)
        return true;
    char *text = FP8_NEW(model->arena, char, size + 1);
    if (!text || !fp8_source_read(source, text, size, 0, true, error))
        return false;
    document->text = text;
    Fp8Error cause;
    return fp8_json_parse(&document->json, text, size, "the file", &cause) ||
           !fp8_error_is_transient(&cause) || FP8_FAIL_MEMORY(error);
}

bool fp8_neighbour_read(Fp8Document *document, Fp8Model *model, const char *name) {
    Fp8Error *error = model->arena->error;
    // Links are not followed: the Hub's cache keeps a model's files together only as links.
    const char *folder = fp8_path_parent(model->arena, model->path);
    const char *path = folder ? fp8_path_join(model->arena, folder, name) : NULL;
    Fp8Hub *hub = model->options->hub;
    if (!path || fp8_entry_kind(hub, path) != FP8_FILE_ENTRY)
        return path;
    *document = (Fp8Document){path, name, "", NULL};
    Fp8Source *source = NULL;
    const bool ok = fp8_entry_open(&source, hub, path, true, model->options->cancel, error) &&
                    read_text(document, model, source);
    fp8_source_close(source);
    // A bad moment of the network must not change the result.
    return ok || (error->kind != FP8_ERROR_MEMORY && !fp8_is_hub_address(path) &&
                  fp8_keep_going(model->options->cancel, error));
}

// Parallel training saves a file for each device, and only their names tell.
static bool note_other_part(Fp8Model *model) {
    static const char *const before_numbers[] = {"consolidated.", "mp_rank_", "mp_rank_00_",
                                                 "tp_rank_"};
    for (size_t i = 0; i < FP8_COUNT(before_numbers); i++) {
        const char *number = NULL;
        for (const char *at = model->path; (at = strstr(at, before_numbers[i]));)
            number = at += strlen(before_numbers[i]);
        const int digits = number ? (int)strspn(number, "0123456789") : 0;
        if (!digits)
            continue;
        const bool is_first = (int)strspn(number, "0") == digits;
        const char *other = fp8_arena_print(model->arena, "%.*s%0*d%s", (int)(number - model->path),
                                            model->path, digits, is_first, number + digits);
        if (!other || fp8_entry_exists(model->options->hub, other))
            return other &&
                   fp8_findings_add(&model->findings, model->arena, FP8_NOTE, model->path, NULL,
                                    "it holds only one device's part of the model, and %s "
                                    "another; for whole weights, merge the parts first",
                                    other);
    }
    return true;
}

bool fp8_neighbours_read(Fp8Model *model, Fp8Checkpoint *checkpoint, const Fp8File *file) {
    static const char *const side_configs[] = {"params.json",           "quantize_config.json",
                                               "quant_config.json",     "quanto_qmap.json",
                                               "quantization_map.json", "quantization_config.json"};
    if (file->container == &fp8_pytorch
            ? !fp8_pytorch_stem_length(model->path)
            : file->container != &fp8_safetensors || !strcasestr(model->path, ".safetensors"))
        return true;
    if (file->container == &fp8_pytorch && !note_other_part(model))
        return false;
    Fp8Arena *arena = model->arena;

    Fp8Checkpoint *around = checkpoint->surroundings = FP8_NEW(arena, Fp8Checkpoint, 1);
    bool ok = around && fp8_neighbour_read(&around->config, model, "config.json") &&
              fp8_neighbour_read(&around->modelopt_config, model, "hf_quant_config.json");
    for (size_t i = 0; ok && i < FP8_COUNT(side_configs); i++)
        ok = FP8_APPEND(arena, around->side_configs, (Fp8Document){.name = "", .text = ""}) &&
             fp8_neighbour_read(&around->side_configs.items[i], model, side_configs[i]);
    return ok;
}
