#include "plan/input.h"

static bool read_tensor(void *bytes, const Fp8Tensor *tensor, Fp8Error *error) {
    return fp8_source_read(tensor->file->source, bytes, tensor->bytes, tensor->offset, true, error);
}

bool fp8_input_open(Fp8Input *input, Fp8Arena *arena, const char *path,
                    const Fp8ReadOptions *options) {
    Fp8Model *model = &input->model;
    if (!fp8_model_open(model, arena, path, options) ||
        !(input->contents = FP8_NEW(arena, Fp8Contents, model->checkpoints.count)))
        return false;
    for (size_t i = 0; i < model->checkpoints.count; i++)
        if (!fp8_detect(&input->contents[i], &model->findings, arena, model->checkpoints.items[i],
                        read_tensor))
            return false;
    return true;
}

const Fp8File *fp8_input_file(const Fp8Input *input) {
    return input->model.is_folder ? NULL : input->model.opened.items[0];
}
