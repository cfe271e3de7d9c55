#include "plan/cuts.h"

#include "base/checked.h"
#include "container/shards.h"
#include "layout/metadata.h"
#include "plan/recipes.h"

// What cannot be parted: a product, or one weight of a product that splits a stack of experts.
typedef struct {
    const Fp8Decision *decision;
    Fp8Product product;
    uint64_t input_bytes;
    const char *shard; // the name of the shard that it starts; else NULL
} Piece;

typedef struct {
    FP8_LIST(Piece) pieces;
    size_t shards;
    const char *index_name;
} Cuts;

// What a header takes at most, besides names.
enum {
    FILE_BYTES = 512,
    TENSOR_BYTES = 88,
    WEIGHT_BYTES = 128,
    MARKER_BYTES = 2 * sizeof(Fp8Label),
    DIMENSION_BYTES = 17,
    ESCAPE_BYTES = 8, // JSON within JSON
};

static uint64_t text_bytes(const char *text) {
    uint64_t bytes = 0;
    for (const uint8_t *at = (const uint8_t *)text; *at; at++)
        bytes += *at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? ESCAPE_BYTES : 1;
    return bytes;
}

static uint64_t entry_bytes(const char *name, const Fp8Shape *shape) {
    return text_bytes(name) + (uint64_t)shape->rank * DIMENSION_BYTES;
}

static uint64_t piece_bytes(const Piece *piece, const Fp8Layout *layout) {
    const Fp8Product *product = &piece->product;
    const Fp8Weight *source = piece->decision->weight;
    uint64_t bytes = source->is_own && piece->decision->action == FP8_COPIED
                         ? WEIGHT_BYTES + entry_bytes(source->name, source->shape)
                         : 0;
    for (size_t i = 0; i < product->tensors.count; i++) {
        const Fp8Tensor *tensor = product->tensors.items[i];
        bytes += tensor->bytes + TENSOR_BYTES + entry_bytes(tensor->name, tensor->shape);
    }
    for (size_t i = 0; i < product->quantized.count; i++) {
        const Fp8Weight *weight = product->quantized.items[i];
        bytes += WEIGHT_BYTES + entry_bytes(weight->name, weight->shape) +
                 (layout->write_metadata ? text_bytes(weight->name) + MARKER_BYTES : 0);
    }
    return bytes;
}

// Each weight's tensors start with its codes, and each has as many tasks.
static bool add_pieces(Cuts *cuts, Fp8Arena *arena, const Fp8Decision *decision,
                       const Fp8Product *whole) {
    const size_t count = fp8_max(whole->quantized.count, 1);
    const size_t tasks = whole->tasks.count / count;
    bool ok = true;
    for (size_t i = 0, first = 0, end = 0; ok && first < whole->tensors.count; i++, first = end) {
        const Fp8Tensor *next = i + 1 < count ? whole->quantized.items[i + 1]->codes.tensor : NULL;
        while (end < whole->tensors.count && whole->tensors.items[end] != next)
            end++;
        Piece piece = {decision, *whole, fp8_weight_bytes(decision->weight) / count, NULL};
        if (count > 1)
            piece.product = (Fp8Product){
                .tensors = {.items = whole->tensors.items + first, .count = end - first},
                .quantized = {.items = whole->quantized.items + i, .count = 1},
                .tasks = {.items = whole->tasks.items + i * tasks, .count = tasks}};
        ok = FP8_APPEND(arena, cuts->pieces, piece);
    }
    return ok;
}

static bool name_shards(Cuts *cuts, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    // A lone file may be known by its name, as adapter_model.safetensors is.
    if (cuts->shards == 1 && !checkpoint->index.json && checkpoint->files.count == 1) {
        cuts->pieces.items[0].shard = checkpoint->files.items[0]->name;
        return true;
    }
    Piece *const end = cuts->pieces.items + cuts->pieces.count;
    Fp8ShardNames names;
    bool ok = fp8_shards_name(&names, arena, checkpoint);
    size_t number = 0;
    for (Piece *piece = cuts->pieces.items; ok && piece < end; piece++)
        if (piece->shard)
            ok = (piece->shard = cuts->shards == 1
                                     ? fp8_arena_print(arena, "%s.safetensors", names.stem)
                                     : fp8_arena_print(arena, "%s-%05zu-of-%05zu.safetensors",
                                                       names.stem, ++number, cuts->shards));
    cuts->index_name = ok ? names.index : NULL;
    return ok;
}

// Takes the checkpoint's decisions from `*next` on, up to those of its unlisted files. Each shard
// will have this metadata, besides that on its own quantized weights.
static bool find_cuts(Cuts *cuts, size_t *next, const Fp8Plan *plan, const Fp8Planning *planning,
                      size_t checkpoint, const Fp8Pairs *metadata) {
    Fp8Arena *arena = planning->arena;
    const Fp8Decisions *decisions = &plan->choices.decisions;
    *cuts = (Cuts){0};
    for (; *next < decisions->count && decisions->items[*next].checkpoint == checkpoint &&
           !decisions->items[*next].weight->codes.tensor->file->unlisted;
         ++*next)
        if (!add_pieces(cuts, arena, &decisions->items[*next], &plan->products.items[*next]))
            return false;
    uint64_t empty = FILE_BYTES;
    for (size_t i = 0; i < metadata->count; i++)
        empty += text_bytes(metadata->items[i].key) + text_bytes(metadata->items[i].value) +
                 ESCAPE_BYTES;
    Piece *const end = cuts->pieces.items + cuts->pieces.count;
    uint64_t filled = 0;
    for (Piece *piece = cuts->pieces.items; piece < end; piece++) {
        const uint64_t bytes = piece_bytes(piece, plan->choices.target.layout);
        if (!filled || filled + bytes > planning->request->shard_bytes) {
            piece->shard = "";
            cuts->shards++;
            filled = empty;
        }
        filled += bytes;
    }
    return name_shards(cuts, arena, planning->input->contents[checkpoint].checkpoint);
}

// Of the metadata on kept codes, only our own can be shared out anew.
static bool gather_metadata(Fp8Pairs *metadata, const Fp8Placer *self, const Fp8File *file) {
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
    return fp8_placer_copy_metadata(self, metadata, file, false);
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
static bool add_cut_shard(Fp8Placer *self, const Piece **piece, const Piece *end,
                          const Fp8Pairs *metadata) {
    Fp8Arena *arena = self->arena;
    const Piece *first = *piece;
    Fp8Output *output = fp8_placer_add_output(self, first->shard, &fp8_safetensors);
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
        ok = fp8_place_product(output, arena, product) &&
             fp8_weights_extend(&quantized, &self->scratch, &product->quantized) &&
             (!is_kept || add_kept(&kept, arena, weight));
    }
    return ok &&
           (!own || ((own = fp8_own_entry_for(arena, own, &kept)) &&
                     FP8_APPEND(arena, output->file.metadata, (Fp8Pair){FP8_OWN_KEY, own}))) &&
           fp8_placer_frame_shard(self, output, &quantized);
}

bool fp8_add_cut_shards(Fp8Placer *self, Fp8Document *index, size_t checkpoint_index) {
    const Fp8Checkpoint *checkpoint = self->planning->input->contents[checkpoint_index].checkpoint;
    Fp8Pairs metadata = {0};
    Cuts cuts;
    size_t listed = 0;
    for (; listed < checkpoint->files.count && !checkpoint->files.items[listed]->unlisted; listed++)
        if (!gather_metadata(&metadata, self, checkpoint->files.items[listed]))
            return false;
    bool ok =
        find_cuts(&cuts, &self->next, self->plan, self->planning, checkpoint_index, &metadata);
    const Piece *end = cuts.pieces.items + cuts.pieces.count;
    for (const Piece *piece = cuts.pieces.items; ok && piece < end;)
        ok = add_cut_shard(self, &piece, end, &metadata);
    // An index is also what keeps loaders from the unlisted files.
    if (cuts.shards < 2 && listed == checkpoint->files.count)
        *index = (Fp8Document){0};
    else if (cuts.shards > 1 && !index->json)
        *index = (Fp8Document){.name = cuts.index_name, .text = "{\n  \"metadata\": {}\n}\n"};
    return ok;
}

bool fp8_check_cut_shards(const Fp8Placer *self) {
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
