#include "container/model.h"

#include <inttypes.h>

#include "container/downloads.h"
#include "container/foreign.h"
#include "io/files.h"

enum { FILES_KEPT_OPEN = 64, LARGEST_SIDE_CONFIG = 16 << 20 };

bool fp8_is_index_name(const char *name) {
    return strcasestr(fp8_base_name(name), ".safetensors.") &&
           strcasestr(fp8_base_name(name), ".index.") && fp8_has_extension(name, ".json");
}

bool fp8_is_pickle_index_name(const char *name) {
    return fp8_matches_any(fp8_base_name(name), "pytorch_model*.bin.index*.json "
                                                "diffusion_pytorch_model*.bin.index*.json");
}

bool fp8_is_any_index_name(const char *name) {
    return fp8_is_index_name(name) || fp8_is_pickle_index_name(name);
}

const char *fp8_model_root(Fp8Arena *arena, const char *path) {
    return fp8_is_any_index_name(path) ? fp8_path_parent(arena, path) : fp8_path_trim(arena, path);
}

bool fp8_model_expect_file(Fp8Model *model, const char *name) {
    const char *path = fp8_path_join(model->arena, model->path, name);
    if (path)
        fp8_entry_expect(model->options->hub, path, fp8_safetensors_header_end);
    return path;
}

Fp8File *fp8_model_open_file(Fp8Model *model, const char *name) {
    Fp8Arena *arena = model->arena;
    Fp8File *file = FP8_NEW(arena, Fp8File, 1);
    const char *path = fp8_path_join(arena, model->path, name);
    if (!file || !path || !fp8_keep_going(model->options->cancel, arena->error) ||
        !FP8_APPEND(arena, model->opened, file) ||
        !fp8_entry_open(&file->source, model->options->hub, path,
                        model->opened.count <= FILES_KEPT_OPEN, model->options->cancel,
                        arena->error))
        return NULL;
    file->name = name;
    file->path = fp8_source_name(file->source);
    if (model->is_folder && fp8_source_is_stream(file->source)) {
        (void)(FP8_FAIL(arena->error, "it is not a regular file; remove it from the folder") ||
               FP8_LOCATE(arena->error, path, NULL));
        return NULL;
    }
    const bool is_weights = !model->is_folder || fp8_has_extension(name, ".safetensors");
    return fp8_equal(path, "-") || fp8_download_check(&model->findings, arena, path,
                                                      is_weights ? FP8_BROKEN : FP8_FAULT)
               ? file
               : NULL;
}

Fp8Checkpoint *fp8_model_add_checkpoint(Fp8Model *model) {
    Fp8Checkpoint *checkpoint = FP8_NEW(model->arena, Fp8Checkpoint, 1);
    return checkpoint && FP8_APPEND(model->arena, model->checkpoints, checkpoint) ? checkpoint
                                                                                  : NULL;
}

static bool note_surplus(Fp8Model *model, const Fp8File *file) {
    const uint64_t surplus = fp8_source_surplus(file->source);
    return !surplus ||
           fp8_findings_add(
               &model->findings, model->arena,
               file->container == &fp8_safetensors ? FP8_FAULT : FP8_NOTE, file->path, NULL,
               "%" PRIu64 " trailing bytes follow the last tensor and are ignored", surplus);
}

bool fp8_model_leave_out_entry(Fp8Model *model, const Fp8File *file, Fp8Pair entry) {
    entry.key = fp8_arena_print(model->arena, "%s[%s]", file->path, entry.key);
    return entry.key && FP8_APPEND(model->arena, model->left_out, entry);
}

bool fp8_model_add_file(Fp8Model *model, Fp8Checkpoint *checkpoint, Fp8File *file) {
    Fp8Arena *arena = model->arena;
    if (checkpoint->tensors.count + file->tensors.count > FP8_MAX_TENSORS)
        return FP8_FAIL(arena->error,
                        "there are more tensors than the limit of %d; split the model",
                        FP8_MAX_TENSORS) ||
               FP8_LOCATE(arena->error, model->path, NULL);
    if (!fp8_names_reserve(&checkpoint->tensors, arena, file->tensors.count))
        return false;
    for (size_t i = 0; i < file->tensors.count; i++) {
        Fp8Tensor *tensor = file->tensors.items[i];
        const Fp8Tensor *twin = fp8_names_get(&checkpoint->tensors, tensor->name);
        tensor->is_duplicate = twin;
        if (twin ? !fp8_findings_add(&model->findings, arena, FP8_BROKEN, file->path, tensor->name,
                                     "it is a duplicate: %s holds a tensor of that name too; "
                                     "remove one, or download the model again",
                                     twin->file->path)
                 : !fp8_names_put(&checkpoint->tensors, arena, tensor->name, tensor))
            return false;
    }
    for (size_t i = 0; i < file->left_out.count; i++)
        if (!fp8_model_leave_out_entry(model, file, file->left_out.items[i]))
            return false;
    return FP8_APPEND(arena, checkpoint->files, file) &&
           (!file->remark || fp8_findings_add(&model->findings, arena, FP8_NOTE, file->path, NULL,
                                              "%s", file->remark)) &&
           (fp8_source_is_stream(file->source) || note_surplus(model, file));
}

static bool read_document(Fp8Document *document, Fp8Arena *text_arena, Fp8Model *model,
                          const char *name) {
    Fp8Error *error = model->arena->error;
    const Fp8File *file = fp8_model_open_file(model, name);
    uint64_t size;
    if (!file || !fp8_source_size(file->source, &size, error))
        return false;
    document->path = file->path;
    if (size > FP8_MAX_JSON_BYTES)
        return FP8_FAIL(error, "its %" PRIu64 " bytes are over the limit of %d; check the file",
                        size, FP8_MAX_JSON_BYTES);
    char *text = FP8_NEW(text_arena, char, size + 1);
    if (!text || !fp8_source_read(file->source, text, size, 0, true, error))
        return false;
    if (fp8_starts_with(text, "version https://") || *text == '<')
        return fp8_fail_foreign((const uint8_t *)text, size, error);
    document->text = text;
    return fp8_json_parse(&document->json, text, size, "the file", error);
}

bool fp8_model_read_document(Fp8Document *document, Fp8Model *model, const char *name) {
    return fp8_model_read_document_into(document, model->arena, model, name);
}

bool fp8_model_read_document_into(Fp8Document *document, Fp8Arena *text_arena, Fp8Model *model,
                                  const char *name) {
    document->name = name;
    if (read_document(document, text_arena, model, name))
        return true;
    fp8_error_locate(model->arena->error, document->path, NULL);
    document->text = NULL;
    return fp8_findings_add_error(&model->findings, model->arena, FP8_BROKEN);
}

// The model works without it, so what it holds is never an error.
bool fp8_model_add_side_config(Fp8Model *model, Fp8Checkpoint *checkpoint, const Fp8File *file) {
    Fp8Arena *arena = model->arena;
    uint64_t size;
    if (!fp8_source_size(file->source, &size, arena->error))
        return false;
    if (size > LARGEST_SIDE_CONFIG)
        return true;
    char *text = FP8_NEW(arena, char, size + 1);
    if (!text || !fp8_source_read(file->source, text, size, 0, true, arena->error) ||
        !FP8_APPEND(arena, checkpoint->side_configs,
                    (Fp8Document){file->path, file->name, text, NULL}))
        return false;
    Fp8Document *added = &checkpoint->side_configs.items[checkpoint->side_configs.count - 1];
    Fp8Error error;
    return fp8_json_parse(&added->json, text, size, "the file", &error) ||
           !fp8_error_is_transient(&error) || FP8_FAIL_MEMORY(arena->error);
}

const Fp8File *fp8_model_file_at(const Fp8Model *model, const struct stat *status) {
    for (size_t i = 0; i < model->opened.count; i++) {
        const Fp8File *file = model->opened.items[i];
        if (file->source && fp8_same_file(status, fp8_source_status(file->source)))
            return file;
    }
    return NULL;
}

bool fp8_model_finish(Fp8Model *model) {
    for (size_t i = 0; i < model->opened.count; i++) {
        const Fp8File *file = model->opened.items[i];
        if (file->source && (!fp8_source_finish(file->source, model->arena->error) ||
                             (fp8_source_is_stream(file->source) && !note_surplus(model, file))))
            return false;
    }
    return true;
}

static void delete_documents(const Fp8Checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    cJSON_Delete(checkpoint->config.json);
    cJSON_Delete(checkpoint->index.json);
    cJSON_Delete(checkpoint->modelopt_config.json);
    for (size_t i = 0; i < checkpoint->side_configs.count; i++)
        cJSON_Delete(checkpoint->side_configs.items[i].json);
}

void fp8_model_close(Fp8Model *model) {
    for (size_t i = 0; i < model->opened.count; i++)
        fp8_source_close(model->opened.items[i]->source);
    for (size_t i = 0; i < model->checkpoints.count; i++) {
        delete_documents(model->checkpoints.items[i]);
        delete_documents(model->checkpoints.items[i]->surroundings);
    }
    *model = (Fp8Model){0};
}
