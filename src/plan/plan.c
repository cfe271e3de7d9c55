// Arranges the selected items into output files, and adds a folder's other files.
#include "base/checked.h"
#include "dialect/metadata.h"
#include "plan/builder.h"
#include "plan/select.h"

static bool is_quantized(const Fp8Builder *builder, const Fp8Item *item) {
    return fp8_is_to_quantize(item) ||
           (item->action == FP8_SWIGLUED && builder->layout && fp8_shape_elements(&item->shape));
}

static bool emit_item(Fp8Builder *builder, Fp8Item *item) {
    const Fp8Weight *weight = item->weight;
    const Fp8Tensor *tensors[] = {weight->codes.tensor, weight->scales.tensor,
                                  weight->outer.tensor};
    if (is_quantized(builder, item))
        return fp8_emit_quantized(builder, item);
    if (item->left_wide && item->shape.rank >= 2 &&
        !FP8_APPEND(builder->arena, builder->outcome.wide, (Fp8WideWeight){weight, item->role}))
        return false;
    if (item->action != FP8_COPIED && item->action != FP8_DROPPED)
        return fp8_emit_wide(builder, item);
    // A tensor that --gate's partner reads is dropped only from the output.
    if (item->action == FP8_DROPPED && builder->request->swiglu.gate)
        return true;
    for (size_t i = 0; i < FP8_COUNT(tensors); i++) {
        if (!tensors[i])
            continue;
        const Fp8Range bytes = {tensors[i]->offset, tensors[i]->offset + tensors[i]->bytes};
        if (!(item->action == FP8_COPIED ? fp8_emit_copy(builder, item, tensors[i])
                                         : fp8_source_will_not_read(tensors[i]->file->source, bytes,
                                                                    builder->arena->error)))
            return false;
    }
    return true;
}

static bool copy_metadata(Fp8Builder *builder, const Fp8File *from, bool with_quantization) {
    Fp8Pairs *metadata = &builder->output->file.metadata;
    Fp8Names present = {0};
    for (size_t i = 0; i < metadata->count; i++)
        if (!fp8_names_put(&present, builder->arena, metadata->items[i].key, metadata))
            return false;
    for (size_t i = 0; i < from->metadata.count; i++) {
        const Fp8Pair pair = from->metadata.items[i];
        if ((with_quantization || !fp8_matches_any(pair.key, FP8_OWN_KEY " " FP8_COMFY_KEY)) &&
            !fp8_names_get(&present, pair.key) && !FP8_APPEND(builder->arena, *metadata, pair))
            return false;
    }
    return true;
}

// The text lives in the arena already, and an index can take megabytes.
static bool add_document(Fp8Builder *builder, const char *name, const char *text) {
    if (!text || !fp8_builder_start_output(builder, name, &fp8_raw))
        return false;
    Fp8Outline *outline = &builder->output->outline;
    outline->bytes = strlen(text);
    return FP8_APPEND(builder->arena, outline->literals,
                      (Fp8Extent){0, (const uint8_t *)text, outline->bytes});
}

static bool add_documents(Fp8Builder *builder, Fp8Texts texts, bool keeps_quantization) {
    const Fp8Checkpoint *checkpoint = builder->contents->checkpoint;
    if (texts.index && !add_document(builder, checkpoint->index.name, texts.index))
        return false;
    if (checkpoint->modelopt_config.json && keeps_quantization &&
        !add_document(builder, checkpoint->modelopt_config.name, checkpoint->modelopt_config.text))
        return false;
    if (!checkpoint->config.json)
        return true;
    const bool unchanged =
        keeps_quantization || (!texts.quantization && !builder->contents->config.quantization);
    return add_document(
        builder, checkpoint->config.name,
        unchanged ? checkpoint->config.text
                  : fp8_config_rewrite(builder->arena, &checkpoint->config, texts.quantization));
}

static bool check_merge(const Fp8Builder *builder, bool keeps) {
    const Fp8Model *model = &builder->input->model;
    bool scaled = false;
    for (size_t i = 0; keeps && i < builder->contents->weights.count; i++)
        scaled |= builder->contents->weights.items[i]->scales.tensor != NULL;
    if (model->checkpoints.count == 1 && !(model->is_folder && scaled))
        return true;
    return FP8_FAIL_USAGE(builder->arena->error, "%s; write a folder%s",
                          scaled ? "one file would lose the config that explains these scales"
                                 : "its components cannot be merged into one file",
                          scaled ? "" : ", or name one component's folder") ||
           FP8_LOCATE(builder->arena->error, model->path, NULL);
}

static bool add_checkpoint(Fp8Builder *builder, size_t index, size_t *next_item) {
    Fp8Plan *plan = builder->plan;
    const Fp8Contents *contents = builder->contents = &builder->input->contents[index];
    const Fp8Checkpoint *checkpoint = contents->checkpoint;
    const Fp8Container *merged = builder->request->container;
    const size_t first_output = plan->outputs.count;
    // Whether the input's quantization, with its metadata and config, goes into the output.
    const bool keeps =
        builder->request->command == FP8_CONVERT || fp8_any_stays_quantized(plan, index);
    builder->written.count = 0;
    builder->leaders = (Fp8Names){0};
    builder->outcome =
        (Fp8Outcome){.contents = contents, .layout = builder->layout, .recipe = &plan->recipe};
    if (merged && !(check_merge(builder, keeps) && fp8_builder_start_output(builder, "", merged)))
        return false;
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        const Fp8File *file = checkpoint->files.items[i];
        if (!merged && !fp8_builder_start_output(builder, file->name, &fp8_safetensors))
            return false;
        builder->output->file.endless = file->endless;
        builder->output->file.unlisted = file->unlisted;
        for (; *next_item < plan->items.count &&
               plan->items.items[*next_item]->weight->codes.tensor->file == file;
             ++*next_item)
            if (!emit_item(builder, plan->items.items[*next_item]))
                return false;
        if (!merged && checkpoint->index.json && !builder->output->file.tensors.count)
            plan->outputs.count--;
        else if (!copy_metadata(builder, file, keeps))
            return false;
    }
    Fp8Texts texts;
    return fp8_write_headers(&texts, builder, first_output) &&
           (merged || add_documents(builder, texts, keeps));
}

static bool add_extras(Fp8Builder *builder) {
    const Fp8Model *model = &builder->input->model;
    for (size_t i = 0; !builder->request->container && i < model->extras.count; i++) {
        const Fp8File *file = model->extras.items[i];
        if (!fp8_builder_start_output(builder, file->name, &fp8_raw) ||
            !fp8_emit_copy(builder, NULL, file->tensors.items[0]) ||
            !fp8_raw.lay_out(&builder->output->outline, builder->arena, &builder->output->file))
            return false;
    }
    return true;
}

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         Fp8Request *request) {
    Fp8Builder builder = {.plan = plan, .arena = arena, .input = input, .request = request};
    if (!fp8_select_items(&builder))
        return false;
    size_t next_item = 0;
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        if (!add_checkpoint(&builder, i, &next_item))
            return false;
    // The default scale type can vary by weight; the report names the last one's.
    const Fp8Weights *written = &builder.outcome.quantized;
    if (written->count)
        plan->recipe.scale_format = written->items[written->count - 1]->scales.format;
    return add_extras(&builder) && fp8_review_plan(&builder);
}
