#include "plan/place.h"

#include <stdlib.h>

#include "container/shards.h"
#include "layout/metadata.h"
#include "plan/cuts.h"
#include "plan/documents.h"
#include "plan/recipes.h"

typedef struct {
    Fp8Plan *plan;
    Fp8Arena *arena;
    const Fp8Planning *planning;
    size_t next; // product

    // Of the checkpoint at hand.
    Fp8Names names;
    Fp8Tensors indexed;
    bool keeps; // the input's quantization, with its metadata and config, goes into the output
    Fp8Names widened; // the weights that it then no longer describes
} Placer;

static Fp8Output *add_output(const Placer *self, const char *name, const Fp8Container *container) {
    Fp8Output *output = FP8_NEW(self->arena, Fp8Output, 1);
    if (!output || !FP8_APPEND(self->arena, self->plan->outputs, output))
        return NULL;
    output->file = (Fp8File){.name = name, .container = container};
    return output;
}

static bool place_product(Fp8Output *output, Fp8Arena *arena, const Fp8Product *product) {
    bool ok = true;
    for (size_t i = 0; ok && i < product->tensors.count; i++) {
        product->tensors.items[i]->file = &output->file;
        ok = FP8_APPEND(arena, output->file.tensors, product->tensors.items[i]);
    }
    for (size_t i = 0; ok && i < product->tasks.count; i++)
        ok = FP8_APPEND(arena, output->tasks, product->tasks.items[i]);
    return ok;
}

static bool claim_names(Placer *self, const Fp8Product *product, const Fp8Weight *source) {
    for (size_t i = 0; i < product->tensors.count; i++) {
        Fp8Tensor *tensor = product->tensors.items[i];
        if (fp8_names_get(&self->names, tensor->name) || fp8_equal(tensor->name, "__metadata__"))
            return FP8_FAIL(self->arena->error,
                            "the output would have two tensors named %s; rename one, or leave its "
                            "weight wide with --exclude",
                            tensor->name) ||
                   FP8_LOCATE_WEIGHT(self->arena->error, source);
        if (!fp8_names_put(&self->names, self->arena, tensor->name, tensor) ||
            (!tensor->file->unlisted && !FP8_APPEND(self->arena, self->indexed, tensor)))
            return false;
    }
    return true;
}

static bool copy_metadata(const Placer *self, Fp8Pairs *metadata, const Fp8File *from, bool keeps) {
    Fp8Names present = {0};
    for (size_t i = 0; i < metadata->count; i++)
        if (!fp8_names_put(&present, self->arena, metadata->items[i].key, metadata))
            return false;
    for (size_t i = 0; i < from->metadata.count; i++) {
        Fp8Pair pair = from->metadata.items[i];
        if ((!keeps && fp8_metadata_is_on_quantization(&from->metadata, pair)) ||
            fp8_names_get(&present, pair.key))
            continue;
        if (!(pair.value = fp8_metadata_without(self->arena, pair, &self->widened)) ||
            !FP8_APPEND(self->arena, *metadata, pair))
            return false;
    }
    return true;
}

static int by_offset(const void *a, const void *b) {
    const uint64_t x = ((const Fp8Extent *)a)->offset;
    const uint64_t y = ((const Fp8Extent *)b)->offset;
    return (x > y) - (x < y);
}

static bool frame_shard(const Placer *self, Fp8Output *output, const Fp8Weights *quantized) {
    Fp8Framing *framing = &output->framing;
    Fp8File *file = &output->file;
    output->is_shard = true;
    framing->gzip = self->planning->request->gzip;
    if ((quantized->count && !fp8_metadata_write(&file->metadata, self->arena,
                                                 self->plan->choices.target.layout, quantized)) ||
        !file->container->lay_out(framing, self->arena, file))
        return false;
    const size_t around_data = framing->literals.count;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        if (tensor->contents &&
            !FP8_APPEND(
                self->arena, framing->literals,
                (Fp8Extent){tensor->offset, (const uint8_t *)tensor->contents, tensor->bytes}))
            return false;
    }
    if (framing->literals.count > around_data)
        qsort(framing->literals.items, framing->literals.count, sizeof(Fp8Extent), by_offset);
    return true;
}

// One output for what comes of these input files.
static bool add_shard(Placer *self, Fp8File *const *files, size_t count, bool unless_empty) {
    const Fp8Container *merged = self->planning->request->container;
    const Fp8Decisions *decisions = &self->plan->choices.decisions;
    Fp8Output *output =
        add_output(self, merged ? "" : files[0]->name, merged ? merged : &fp8_safetensors);
    Fp8Weights quantized = {0};
    for (size_t i = 0; output && i < count; i++) {
        output->file.endless = files[i]->endless;
        output->file.unlisted = files[i]->unlisted;
        for (; self->next < decisions->count &&
               decisions->items[self->next].weight->codes.tensor->file == files[i];
             self->next++) {
            const Fp8Product *product = &self->plan->products.items[self->next];
            output->input_bytes += fp8_weight_bytes(decisions->items[self->next].weight);
            if (!place_product(output, self->arena, product) ||
                !claim_names(self, product, decisions->items[self->next].weight) ||
                !fp8_weights_extend(&quantized, self->arena, &product->quantized))
                return false;
        }
        if (!copy_metadata(self, &output->file.metadata, files[i], self->keeps))
            return false;
    }
    const bool dropped = output && unless_empty && !output->file.tensors.count;
    self->plan->outputs.count -= dropped;
    return dropped || (output && frame_shard(self, output, &quantized));
}

// Of the metadata on kept codes, only our own can be shared out anew.
static bool gather_metadata(Fp8Pairs *metadata, const Placer *self, const Fp8File *file) {
    for (size_t i = 0; self->keeps && i < file->metadata.count; i++) {
        const Fp8Pair pair = file->metadata.items[i];
        if (fp8_metadata_is_on_quantization(&file->metadata, pair) &&
            !fp8_equal(pair.key, FP8_OWN_KEY))
            return FP8_FAIL_USAGE(self->arena->error,
                                  "its metadata %s describes this very file, so --shard-size "
                                  "cannot cut it; give that option when quantizing",
                                  pair.key) ||
                   FP8_LOCATE(self->arena->error, file->path, NULL);
    }
    return copy_metadata(self, metadata, file, false);
}

static bool add_kept(Fp8Weights *kept, Fp8Arena *arena, const Fp8Weight *weight) {
    Fp8Weight *copy = FP8_NEW(arena, Fp8Weight, 1);
    Fp8Recipe *recipe = FP8_NEW(arena, Fp8Recipe, 1);
    if (!copy || !recipe)
        return false;
    *recipe = fp8_recipe_of(weight);
    *copy = *weight;
    copy->recipe = recipe;
    return recipe->scheme ? FP8_APPEND(arena, *kept, copy)
                          : FP8_FAIL(arena->error, "its scales do not fit it, so --shard-size "
                                                   "cannot describe it; run fp8conv verify") ||
                                FP8_LOCATE_WEIGHT(arena->error, weight);
}

// Of the pieces from `*piece` up to the next shard's.
static bool add_cut_shard(Placer *self, const Fp8Piece **piece, const Fp8Piece *end,
                          const Fp8Pairs *metadata) {
    Fp8Arena *arena = self->arena;
    const Fp8Piece *first = *piece;
    Fp8Output *output = add_output(self, first->shard, &fp8_safetensors);
    Fp8Weights quantized = {0};
    Fp8Weights kept = {0};
    const char *own = NULL;
    bool ok = output;
    for (size_t i = 0; ok && i < metadata->count; i++)
        ok = FP8_APPEND(arena, output->file.metadata, metadata->items[i]);
    for (; ok && *piece < end && (*piece == first || !(*piece)->shard); ++*piece) {
        const Fp8Product *product = &(*piece)->product;
        const Fp8Weight *weight = (*piece)->decision->weight;
        const bool is_kept = weight->is_own && (*piece)->decision->action == FP8_COPIED;
        output->input_bytes += (*piece)->input_bytes;
        if (is_kept && !own)
            own = fp8_pairs_get(&weight->codes.tensor->file->metadata, FP8_OWN_KEY);
        ok = place_product(output, arena, product) && claim_names(self, product, weight) &&
             fp8_weights_extend(&quantized, arena, &product->quantized) &&
             (!is_kept || add_kept(&kept, arena, weight));
    }
    return ok &&
           (!own || ((own = fp8_own_entry_for(arena, own, &kept)) &&
                     FP8_APPEND(arena, output->file.metadata, (Fp8Pair){FP8_OWN_KEY, own}))) &&
           frame_shard(self, output, &quantized);
}

// Replaces the index by the one that the new shards need, if any.
static bool add_cut_shards(Placer *self, Fp8Document *index, size_t checkpoint_index) {
    const Fp8Checkpoint *checkpoint = self->planning->input->contents[checkpoint_index].checkpoint;
    Fp8Pairs metadata = {0};
    Fp8Cuts cuts;
    size_t listed = 0;
    for (; listed < checkpoint->files.count && !checkpoint->files.items[listed]->unlisted; listed++)
        if (!gather_metadata(&metadata, self, checkpoint->files.items[listed]))
            return false;
    bool ok =
        fp8_find_cuts(&cuts, &self->next, self->plan, self->planning, checkpoint_index, &metadata);
    const Fp8Piece *end = cuts.pieces.items + cuts.pieces.count;
    for (const Fp8Piece *piece = cuts.pieces.items; ok && piece < end;)
        ok = add_cut_shard(self, &piece, end, &metadata);
    // An index is also what keeps loaders from the unlisted files.
    if (cuts.shards < 2 && listed == checkpoint->files.count)
        *index = (Fp8Document){0};
    else if (cuts.shards > 1 && !index->json)
        *index = (Fp8Document){.name = cuts.index_name, .text = "{\n  \"metadata\": {}\n}\n"};
    return ok;
}

static bool check_cut_shards(const Placer *self) {
    Fp8Names names = {0};
    for (size_t i = 0; i < self->plan->outputs.count; i++) {
        const Fp8Output *output = self->plan->outputs.items[i];
        const Fp8File *file = &output->file;
        if (fp8_names_get(&names, file->name))
            return FP8_FAIL(self->arena->error,
                            "a new shard would be named like the input's other file %s; move that "
                            "out of the folder",
                            file->name);
        if (!fp8_names_put(&names, self->arena, file->name, output) ||
            (output->is_shard && output->framing.bytes > self->planning->request->shard_bytes &&
             !fp8_findings_add(&self->plan->choices.notes, self->arena, FP8_NOTE, NULL,
                               file->tensors.count ? file->tensors.items[0]->name : NULL,
                               "its file is larger than --shard-size, since %s",
                               file->unlisted ? "it is not one of the model's shards"
                                              : "a weight is never cut")))
            return false;
    }
    return true;
}

// The text lives in the arena already, and an index can take megabytes.
static bool add_document(const Placer *self, const char *name, const char *text) {
    Fp8Output *output = text ? add_output(self, name, &fp8_raw) : NULL;
    if (output)
        output->framing.bytes = strlen(text);
    return output && FP8_APPEND(self->arena, output->framing.literals,
                                (Fp8Extent){0, (const uint8_t *)text, output->framing.bytes});
}

static bool check_merge(const Placer *self, const Fp8Contents *contents) {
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

static bool place_checkpoint(Placer *self, size_t index) {
    const Fp8Checkpoint *checkpoint = self->planning->input->contents[index].checkpoint;
    self->names = (Fp8Names){0};
    self->indexed.count = 0;
    self->keeps = self->planning->request->command == FP8_CONVERT ||
                  fp8_any_stays_quantized(&self->plan->choices.decisions, index);
    self->widened = (Fp8Names){0};
    if (self->keeps &&
        !fp8_find_widened(&self->widened, self->arena, &self->plan->choices.decisions, index))
        return false;
    if (self->planning->request->container)
        return check_merge(self, &self->planning->input->contents[index]) &&
               add_shard(self, checkpoint->files.items, checkpoint->files.count, false);
    const bool cuts = self->planning->request->shard_bytes;
    Fp8Document shard_index = checkpoint->index;
    if (cuts && !add_cut_shards(self, &shard_index, index))
        return false;
    for (size_t i = 0; i < checkpoint->files.count; i++)
        if ((!cuts || checkpoint->files.items[i]->unlisted) &&
            !add_shard(self, &checkpoint->files.items[i], 1, checkpoint->index.json))
            return false;
    Fp8Pairs documents = {0};
    bool ok = (!shard_index.name ||
               add_document(self, shard_index.name,
                            fp8_shards_rewrite_index(self->arena, &shard_index, &self->indexed))) &&
              fp8_plan_documents(&documents, self->plan, self->planning, index, self->keeps);
    for (size_t i = 0; ok && i < documents.count; i++)
        ok = add_document(self, documents.items[i].key, documents.items[i].value);
    return ok;
}

bool fp8_place(Fp8Plan *plan, const Fp8Planning *planning) {
    const Fp8Input *input = planning->input;
    Fp8Arena *arena = planning->arena;
    Placer self = {.plan = plan, .arena = arena, .planning = planning};
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        if (!place_checkpoint(&self, i))
            return false;
    for (size_t i = 0; !planning->request->container && i < input->model.extras.count; i++) {
        const Fp8Product *product = &plan->products.items[self.next++];
        if (fp8_names_get(&plan->superseded, input->model.extras.items[i]->name))
            continue;
        Fp8Output *output = add_output(&self, input->model.extras.items[i]->name, &fp8_raw);
        if (!output || !place_product(output, arena, product) ||
            !fp8_raw.lay_out(&output->framing, arena, &output->file))
            return false;
    }
    return !planning->request->shard_bytes || check_cut_shards(&self);
}
