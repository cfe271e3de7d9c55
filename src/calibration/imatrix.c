#include "calibration/imatrix.h"

#include <inttypes.h>

#include "arch/stacks.h"
#include "base/checked.h"
#include "calibration/decoder.h"
#include "calibration/imatrix_file.h"
#include "calibration/imatrix_names.h"
#include "calibration/moments.h"

enum {
    MOST_EXPERTS = 1 << 16,
    SPARED_LAYERS = 1 // llama.cpp computes the last one only for the tokens that it predicts
};

// An entry, cut into vectors once a weight has told their width.
typedef struct {
    const Fp8ImatrixEntry *stored;
    Fp8Moments pooled;      // with a divisor of 0 if no token was seen
    Fp8Moments *vectors;    // likewise
    uint64_t model_experts; // as far as the weights so far tell
} Entry;

typedef struct {
    Fp8Calibration *calibration;
    Fp8Arena *arena;
    const Fp8Contents *contents;
    Fp8Names entries;
} Reader;

// What a vector is divided by; 0 for an expert that saw no token.
static bool read_divisor(Fp8Moments *vector, const Fp8ImatrixEntry *stored, uint64_t index,
                         Fp8Error *error) {
    float range[2];
    if (stored->counts) {
        if (!fp8_check_sizes(range, vector->source, stored->counts->offset + index * sizeof(float),
                             1, stored->name, error))
            return false;
        vector->divisor = range[0];
        return true;
    }
    // A legacy file has no counts, and gives such an expert a mean of 1 throughout.
    if (!fp8_check_sizes(range, vector->source, vector->squares_offset, vector->cols, stored->name,
                         error))
        return false;
    const bool is_filler = stored->values > vector->cols && range[0] == range[1] &&
                           (range[0] == (float)stored->calls || range[0] == 0);
    vector->divisor = is_filler ? 0 : (double)stored->calls;
    return true;
}

static bool cut_into_vectors(const Reader *self, Entry *entry, uint32_t cols) {
    const Fp8ImatrixEntry *stored = entry->stored;
    const uint64_t count = stored->values / cols;
    if (count > MOST_EXPERTS)
        return FP8_FAIL(self->arena->error, "it has more experts than the limit of %d",
                        MOST_EXPERTS);
    bool *unseen = FP8_NEW(self->arena, bool, count);
    if (!unseen || !(entry->vectors = FP8_NEW(self->arena, Fp8Moments, count)))
        return false;
    const Fp8Moments first = {.name = stored->name,
                              .source = self->calibration->file.source,
                              .cols = cols,
                              .squares_offset = stored->offset,
                              .squares_count = 1};
    entry->pooled = first;
    entry->pooled.squares_count = count;
    entry->pooled.unseen = unseen;
    for (uint64_t i = 0; i < count; i++) {
        Fp8Moments *vector = &entry->vectors[i];
        *vector = first;
        vector->squares_offset += i * cols * sizeof(float);
        if (!read_divisor(vector, stored, i, self->arena->error))
            return false;
        unseen[i] = vector->divisor == 0;
        entry->pooled.divisor += vector->divisor;
    }
    return true;
}

static bool fit_width(const Reader *self, Entry *entry, uint64_t cols, bool has_experts) {
    const Fp8ImatrixEntry *stored = entry->stored;
    uint64_t width = stored->values;
    if (entry->vectors)
        width = entry->pooled.cols;
    else if (stored->counts)
        width /= fp8_max(fp8_shape_elements(stored->counts->shape), 1);
    else if (has_experts && width && width % cols == 0)
        width = cols;
    if (width != cols || (!has_experts && stored->values != cols))
        return FP8_FAIL(self->arena->error,
                        FP8_OTHER_MODEL ": %s is for %" PRIu64
                                        " inputs, and the layer has %" PRIu64 FP8_CALIBRATE_AGAIN,
                        stored->name, width != cols ? width : stored->values, cols);
    if (cols > FP8_MOST_CALIBRATED_COLS)
        return FP8_FAIL(self->arena->error, "it has more inputs than the limit of %d",
                        FP8_MOST_CALIBRATED_COLS);
    return entry->vectors || cut_into_vectors(self, entry, (uint32_t)cols);
}

static bool fail_experts(const Entry *entry, Fp8Error *error) {
    return FP8_FAIL(error,
                    FP8_OTHER_MODEL ": %s is for %" PRIu64
                                    " experts, and this one has %s" FP8_CALIBRATE_AGAIN,
                    entry->stored->name, entry->pooled.squares_count,
                    entry->model_experts > entry->pooled.squares_count ? "more" : "fewer");
}

// 0 unless the weight has the form that its name promises, and it is known where its inputs run.
static uint64_t input_width(const Fp8Contents *contents, const Fp8Weight *weight, bool is_stack) {
    const Fp8Stack stack = fp8_stack_of(contents, weight);
    if (weight->companion || weight->shape->rank != (is_stack ? 3 : 2) ||
        !fp8_shape_elements(weight->shape) ||
        (is_stack && !stack.projections && !weight->restores_transposed))
        return 0;
    return fp8_shape_cols((Fp8Shape[]){fp8_stack_shape(weight, &stack)});
}

static bool add_weight(const Reader *self, const Fp8Weight *weight) {
    Fp8Arena *arena = self->arena;
    const Fp8ImatrixMatch match = fp8_imatrix_match(&self->entries, weight->name);
    Entry *entry = match.entry;
    const bool is_expert = match.has_experts && match.expert != UINT64_MAX;
    const bool is_stack = match.has_experts && !is_expert;
    const uint64_t cols = entry ? input_width(self->contents, weight, is_stack) : 0;
    if (!cols)
        return true;
    if (!fit_width(self, entry, cols, match.has_experts))
        return false;
    const uint64_t experts = is_stack ? weight->shape->dims[0] : is_expert ? match.expert + 1 : 0;
    entry->model_experts = fp8_max(entry->model_experts, experts);
    if (experts > entry->pooled.squares_count ||
        (is_stack && experts < entry->pooled.squares_count))
        return fail_experts(entry, arena->error);
    Fp8LayerStatistics *layer = FP8_NEW(arena, Fp8LayerStatistics, 1);
    if (!layer)
        return false;
    layer->shape = fp8_weight_dense_shape(weight);
    layer->moments = is_expert && entry->vectors[match.expert].divisor > 0
                         ? &entry->vectors[match.expert]
                     : entry->pooled.divisor > 0 ? &entry->pooled
                                                 : NULL;
    for (uint64_t i = 0; is_stack && i < experts; i++) {
        const Fp8Moments *own = entry->vectors[i].divisor > 0 ? &entry->vectors[i] : NULL;
        if (!FP8_APPEND(arena, layer->experts, (Fp8LayerStatistics){.moments = own}))
            return false;
    }
    return fp8_names_put(&self->calibration->layers, arena, weight->name, layer);
}

bool fp8_imatrix_read(Fp8Calibration *calibration, Fp8Arena *arena, const Fp8Contents *contents,
                      bool is_whole) {
    Reader self = {.calibration = calibration, .arena = arena, .contents = contents};
    Fp8ImatrixEntries stored = {0};
    if (!fp8_imatrix_list(&stored, arena, calibration->file.source))
        return false;
    if (!stored.count)
        return FP8_FAIL(arena->error, FP8_NO_CALIBRATION);
    Entry *entries = FP8_NEW(arena, Entry, stored.count);
    uint64_t depth = 0;
    bool ok = entries;
    for (size_t i = 0; ok && i < stored.count; i++) {
        const char *name = stored.items[i].name;
        uint64_t layer;
        if (fp8_starts_with(name, FP8_GGUF_LAYER) &&
            fp8_after_number(&layer, name + strlen(FP8_GGUF_LAYER)))
            depth = fp8_max(depth, layer + 1);
        entries[i].stored = &stored.items[i];
        ok = fp8_names_put(&self.entries, arena, name, &entries[i]);
    }
    ok = ok && (!is_whole || fp8_check_depth(depth, SPARED_LAYERS, contents, arena->error));
    for (size_t i = 0; ok && i < contents->weights.count; i++)
        ok = add_weight(&self, contents->weights.items[i]) ||
             FP8_LOCATE(arena->error, NULL, contents->weights.items[i]->name);
    // A model that was pruned of experts numbers the others anew.
    for (size_t i = 0; ok && is_whole && i < stored.count; i++)
        ok = !entries[i].model_experts ||
             entries[i].model_experts == entries[i].pooled.squares_count ||
             fail_experts(&entries[i], arena->error);
    return ok;
}
