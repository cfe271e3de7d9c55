#include "plan/input.h"

#include "container/folder.h"
#include "container/neighbours.h"
#include "io/files.h"

static bool open_model(Fp8Model *model, Fp8Arena *arena, const char *path,
                       const Fp8ReadOptions *options) {
    *model = (Fp8Model){.arena = arena, .options = options};
    if (!fp8_entry_check(options->hub, path, arena->error))
        return false;
    const bool is_index = fp8_is_any_index_name(path) && fp8_entry_exists(options->hub, path);
    model->is_folder =
        is_index || (!fp8_equal(path, "-") && fp8_entry_is_folder(options->hub, path));
    model->path = model->is_folder ? fp8_model_root(arena, path) : path;
    if (!model->path)
        return false;
    if (model->is_folder)
        return fp8_folder_read(model, is_index ? fp8_base_name(path) : NULL);
    Fp8Checkpoint *checkpoint = fp8_model_add_checkpoint(model);
    Fp8File *file =
        checkpoint && fp8_model_expect_file(model, "") ? fp8_model_open_file(model, "") : NULL;
    if (!file)
        return false;
    if (!fp8_container_read(file, arena, options))
        return fp8_findings_add_error(&model->findings, arena, FP8_BROKEN);
    return fp8_model_add_file(model, checkpoint, file) &&
           fp8_neighbours_read(model, checkpoint, file);
}

bool fp8_input_open(Fp8Input *input, Fp8Arena *arena, const char *path,
                    const Fp8ReadOptions *options) {
    Fp8Model *model = &input->model;
    if (!open_model(model, arena, path, options) ||
        !(input->contents = FP8_NEW(arena, Fp8Contents, model->checkpoints.count)))
        return false;
    for (size_t i = 0; i < model->checkpoints.count; i++)
        if (!fp8_detect(&input->contents[i], &model->findings, arena, model->checkpoints.items[i],
                        fp8_tensor_read_small))
            return false;
    return true;
}

bool fp8_input_regroup(Fp8Input *input) {
    Fp8Findings known = {0};
    input->contents[0] = (Fp8Contents){0};
    return fp8_detect(&input->contents[0], &known, input->model.arena,
                      input->model.checkpoints.items[0], fp8_tensor_read_small);
}

const Fp8File *fp8_input_file(const Fp8Input *input) {
    return input->model.is_folder ? NULL : input->model.opened.items[0];
}
