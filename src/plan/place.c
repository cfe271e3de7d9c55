#include "plan/place.h"

#include "container/shard_index.h"
#include "plan/cuts.h"
#include "plan/documents.h"
#include "plan/placer.h"

// For the products that come of this input file, which are next.
static bool reserve(Fp8Output *output, Fp8Weights *quantized, Fp8Placer *self,
                    const Fp8File *file) {
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    size_t tensors = 0;
    size_t tasks = 0;
    size_t weights = 0;
    for (size_t i = self->next;
         i < decisions->count && decisions->items[i].weight->codes.tensor->file == file; i++) {
        tensors += self->plan->products.items[i].tensors.count;
        tasks += self->plan->products.items[i].tasks.count;
        weights += self->plan->products.items[i].quantized.count;
    }
    return FP8_RESERVE(self->arena, output->file.tensors, tensors) &&
           FP8_RESERVE(self->arena, output->tasks, tasks) &&
           FP8_RESERVE(&self->scratch, *quantized, weights);
}

// One output for what comes of these input files.
static bool add_shard(Fp8Placer *self, Fp8File *const *files, size_t count, bool unless_empty) {
    const Fp8Container *merged = self->planning->request->container;
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    Fp8Output *output = fp8_placer_add_output(self, merged ? "" : files[0]->name,
                                              merged ? merged : &fp8_safetensors);
    Fp8Weights quantized = {0};
    for (size_t i = 0; output && i < count; i++) {
        if (!reserve(output, &quantized, self, files[i]))
            return false;
        output->file.endless = files[i]->endless;
        output->file.unlisted = files[i]->unlisted;
        for (; self->next < decisions->count &&
               decisions->items[self->next].weight->codes.tensor->file == files[i];
             self->next++) {
            const Fp8Product *product = &self->plan->products.items[self->next];
            output->input_bytes += fp8_weight_bytes(decisions->items[self->next].weight);
            if (!fp8_place_product(output, self->arena, product) ||
                !fp8_weights_extend(&quantized, &self->scratch, &product->quantized))
                return false;
        }
        if (!fp8_placer_copy_metadata(self, &output->file.metadata, files[i], self->keeps))
            return false;
    }
    const bool dropped = output && unless_empty && !output->file.tensors.count;
    self->plan->outputs.count -= dropped;
    return dropped || (output && fp8_placer_frame_shard(self, output, &quantized));
}

// For the outputs from number `first` on.
static bool add_index(const Fp8Placer *self, const Fp8Document *index, size_t first) {
    const Fp8Outputs *outputs = &self->plan->outputs;
    size_t count = 0;
    for (size_t i = first; i < outputs->count; i++)
        count += outputs->items[i]->file.tensors.count;
    Fp8Tensors listed = {0};
    if (!FP8_RESERVE(self->arena, listed, count))
        return false;
    for (size_t i = first; i < outputs->count; i++) {
        const Fp8File *file = &outputs->items[i]->file;
        for (size_t k = 0; !file->unlisted && k < file->tensors.count; k++)
            if (!FP8_APPEND(self->arena, listed, file->tensors.items[k]))
                return false;
    }
    Fp8Output *output = fp8_placer_add_output(self, index->name, &fp8_raw);
    return output && fp8_shard_index_lay_out(&output->framing, self->arena, index, listed);
}

// The text lives in the arena already.
static bool add_document(const Fp8Placer *self, const char *name, const char *text) {
    Fp8Output *output = text ? fp8_placer_add_output(self, name, &fp8_raw) : NULL;
    if (output)
        output->framing.bytes = strlen(text);
    return output && FP8_APPEND(self->arena, output->framing.literals,
                                (Fp8Extent){0, (const uint8_t *)text, output->framing.bytes});
}

static bool check_merge(const Fp8Placer *self, const Fp8Contents *contents) {
    const Fp8Model *model = &self->planning->input->model;
    bool scaled = false;
    for (size_t i = 0; self->keeps && i < contents->weights.count; i++)
        scaled |= contents->weights.items[i]->scales.tensor != NULL;
    if (model->checkpoints.count == 1 && !(model->is_folder && scaled))
        return true;
    return FP8_FAIL_USAGE(self->arena->error, "%s; write a folder%s",
                          scaled ? "one file would lose the config that explains these scales"
                                 : "its components cannot be merged into one file",
                          scaled ? "" : ", or name one component's folder") ||
           FP8_LOCATE(self->arena->error, model->path, NULL);
}

static bool claim_names(Fp8Names *names, Fp8Arena *arena, const Fp8Product *product,
                        const Fp8Weight *source) {
    for (size_t i = 0; i < product->tensors.count; i++) {
        const char *name = product->tensors.items[i]->name;
        const size_t known = names->count;
        if (!fp8_names_put(names, arena, name, product))
            return false;
        if (names->count == known || fp8_equal(name, "__metadata__"))
            return FP8_FAIL(arena->error,
                            "the output would have two tensors named %s; rename one, or leave its "
                            "weight wide with --exclude",
                            name) ||
                   FP8_LOCATE_WEIGHT(arena->error, source);
    }
    return true;
}

// Of this checkpoint's products, which are next.
static bool check_names(const Fp8Placer *self, size_t index) {
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    const Fp8Product *products = self->plan->products.items;
    size_t end = self->next;
    size_t tensors = 0;
    for (; end < decisions->count && decisions->items[end].checkpoint == index; end++)
        tensors += products[end].tensors.count;
    Fp8Arena scratch = fp8_arena_scratch(self->arena);
    Fp8Names names = {0};
    bool ok = fp8_names_reserve(&names, &scratch, tensors);
    for (size_t i = self->next; ok && i < end; i++)
        ok = claim_names(&names, &scratch, &products[i], decisions->items[i].weight);
    fp8_arena_free(&scratch);
    return ok;
}

static bool start_checkpoint(Fp8Placer *self, size_t index) {
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    self->widened = (Fp8Names){0};
    self->keeps = self->planning->request->command == FP8_CONVERT ||
                  fp8_any_stays_quantized(decisions, index);
    return !self->keeps || fp8_find_widened(&self->widened, &self->scratch, decisions, index);
}

static bool place_checkpoint(Fp8Placer *self, size_t index) {
    const Fp8Checkpoint *checkpoint = self->planning->input->contents[index].checkpoint;
    if (self->planning->request->container)
        return check_merge(self, &self->planning->input->contents[index]) &&
               check_names(self, index) &&
               add_shard(self, checkpoint->files.items, checkpoint->files.count, false);
    const bool cuts = self->planning->request->shard_bytes;
    Fp8Document shard_index = checkpoint->index;
    const size_t first_output = self->plan->outputs.count;
    if (!check_names(self, index) || (cuts && !fp8_add_cut_shards(self, &shard_index, index)))
        return false;
    for (size_t i = 0; i < checkpoint->files.count; i++)
        if ((!cuts || checkpoint->files.items[i]->unlisted) &&
            !add_shard(self, &checkpoint->files.items[i], 1, checkpoint->index.json))
            return false;
    Fp8Pairs documents = {0};
    bool ok = (!shard_index.name || add_index(self, &shard_index, first_output)) &&
              fp8_plan_documents(&documents, self->plan, self->planning, index, self->keeps);
    for (size_t i = 0; ok && i < documents.count; i++)
        ok = add_document(self, documents.items[i].key, documents.items[i].value);
    return ok;
}

bool fp8_place(Fp8Plan *plan, const Fp8Planning *planning) {
    const Fp8Input *input = planning->input;
    Fp8Arena *arena = planning->arena;
    Fp8Placer self = {
        .plan = plan, .arena = arena, .planning = planning, .scratch = fp8_arena_scratch(arena)};
    for (size_t i = 0; i < input->model.checkpoints.count; i++) {
        const bool ok = start_checkpoint(&self, i) && place_checkpoint(&self, i);
        fp8_arena_free(&self.scratch);
        if (!ok)
            return false;
    }
    for (size_t i = 0; !planning->request->container && i < input->model.extras.count; i++) {
        const Fp8Product *product = &plan->products.items[self.next++];
        if (fp8_names_get(&plan->superseded, input->model.extras.items[i]->name))
            continue;
        Fp8Output *output =
            fp8_placer_add_output(&self, input->model.extras.items[i]->name, &fp8_raw);
        if (!output || !fp8_place_product(output, arena, product) ||
            !fp8_raw.lay_out(&output->framing, arena, &output->file))
            return false;
    }
    return !planning->request->shard_bytes || fp8_check_cut_shards(&self);
}
