#include "plan/cuts.h"

#include "base/checked.h"
#include "container/shards.h"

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

static uint64_t piece_bytes(const Fp8Piece *piece, const Fp8Layout *layout) {
    const Fp8Product *product = &piece->product;
    const Fp8Weight *source = piece->decision->weight;
    uint64_t bytes = source->is_own && piece->decision->action == FP8_COPIED
                         ? WEIGHT_BYTES + entry_bytes(source->name, &source->shape)
                         : 0;
    for (size_t i = 0; i < product->tensors.count; i++) {
        const Fp8Tensor *tensor = product->tensors.items[i];
        bytes += tensor->bytes + TENSOR_BYTES + entry_bytes(tensor->name, &tensor->shape);
    }
    for (size_t i = 0; i < product->quantized.count; i++) {
        const Fp8Weight *weight = product->quantized.items[i];
        bytes += WEIGHT_BYTES + entry_bytes(weight->name, &weight->shape) +
                 (layout->write_metadata ? text_bytes(weight->name) + MARKER_BYTES : 0);
    }
    return bytes;
}

// Each weight's tensors start with its codes, and each has as many tasks.
static bool add_pieces(Fp8Cuts *cuts, Fp8Arena *arena, const Fp8Decision *decision,
                       const Fp8Product *whole) {
    const size_t count = fp8_max(whole->quantized.count, 1);
    const size_t tasks = whole->tasks.count / count;
    bool ok = true;
    for (size_t i = 0, first = 0, end = 0; ok && first < whole->tensors.count; i++, first = end) {
        const Fp8Tensor *next = i + 1 < count ? whole->quantized.items[i + 1]->codes.tensor : NULL;
        while (end < whole->tensors.count && whole->tensors.items[end] != next)
            end++;
        Fp8Piece piece = {decision, *whole, fp8_weight_bytes(decision->weight) / count, NULL};
        if (count > 1)
            piece.product = (Fp8Product){
                .tensors = {.items = whole->tensors.items + first, .count = end - first},
                .quantized = {.items = whole->quantized.items + i, .count = 1},
                .tasks = {.items = whole->tasks.items + i * tasks, .count = tasks}};
        ok = FP8_APPEND(arena, cuts->pieces, piece);
    }
    return ok;
}

bool fp8_find_cuts(Fp8Cuts *cuts, size_t *next, const Fp8Plan *plan, const Fp8Planning *planning,
                   size_t checkpoint, const Fp8Pairs *metadata) {
    Fp8Arena *arena = planning->arena;
    const Fp8Decisions *decisions = &plan->choices.decisions;
    *cuts = (Fp8Cuts){0};
    for (; *next < decisions->count && decisions->items[*next].checkpoint == checkpoint &&
           !decisions->items[*next].weight->codes.tensor->file->unlisted;
         ++*next)
        if (!add_pieces(cuts, arena, &decisions->items[*next], &plan->products.items[*next]))
            return false;
    uint64_t empty = FILE_BYTES;
    for (size_t i = 0; i < metadata->count; i++)
        empty += text_bytes(metadata->items[i].key) + text_bytes(metadata->items[i].value) +
                 ESCAPE_BYTES;
    Fp8Piece *const end = cuts->pieces.items + cuts->pieces.count;
    uint64_t filled = 0;
    for (Fp8Piece *piece = cuts->pieces.items; piece < end; piece++) {
        const uint64_t bytes = piece_bytes(piece, plan->choices.target.layout);
        if (!filled || filled + bytes > planning->request->shard_bytes) {
            piece->shard = "";
            cuts->shards++;
            filled = empty;
        }
        filled += bytes;
    }
    Fp8ShardNames names;
    bool ok = fp8_shards_name(&names, arena, planning->input->contents[checkpoint].checkpoint);
    size_t number = 0;
    for (Fp8Piece *piece = cuts->pieces.items; ok && piece < end; piece++)
        if (piece->shard)
            ok = (piece->shard = cuts->shards == 1
                                     ? fp8_arena_print(arena, "%s.safetensors", names.stem)
                                     : fp8_arena_print(arena, "%s-%05zu-of-%05zu.safetensors",
                                                       names.stem, ++number, cuts->shards));
    cuts->index_name = ok ? names.index : NULL;
    return ok;
}
