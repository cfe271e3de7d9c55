#include "container/shard_index.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_edit.h"
#include "base/json_writer.h"

#define MAP "weight_map"

bool fp8_shard_index_drop_map(Fp8Document *index, Fp8Arena *arena) {
    cJSON_Delete(index->json);
    index->json = NULL;
    return (index->text = fp8_json_edit(arena, index->text, NULL, MAP, "{}")) &&
           fp8_json_parse(&index->json, index->text, strlen(index->text), "the file", arena->error);
}

typedef struct {
    const char *text; // with an empty map
    size_t folder_length;
    Fp8Tensors tensors; // by name
} Index;

static void compose(Fp8Text *text, const void *subject) {
    const Index *index = subject;
    const Fp8JsonSpan map = fp8_json_span(index->text, MAP);
    fp8_text_append(text, index->text, (size_t)(map.begin - index->text));
    fp8_text_add(text, "{");
    for (size_t i = 0; i < index->tensors.count; i++) {
        const Fp8Tensor *tensor = index->tensors.items[i];
        fp8_text_add(text, i ? "," : "");
        fp8_text_append(text, map.line_break, map.line_break_length);
        fp8_text_add(text, map.line_break_length ? "  " : "");
        fp8_json_quote(text, tensor->name);
        fp8_text_add(text, ": ");
        fp8_json_quote(text, tensor->file->name + index->folder_length);
    }
    fp8_text_append(text, map.line_break, index->tensors.count ? map.line_break_length : 0);
    fp8_text_add(text, "}");
    fp8_text_add(text, map.end);
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(Fp8Tensor *const *)a)->name, (*(Fp8Tensor *const *)b)->name);
}

static const char *with_total(Fp8Arena *arena, const Fp8Document *index, uint64_t total) {
    const char *text = fp8_json_edit(arena, strchr(index->text, '{'), NULL, MAP, "{}");
    if (text && !cJSON_IsObject(fp8_json_get(index->json, "metadata")))
        text = fp8_json_edit(arena, text, NULL, "metadata", "{}");
    return text ? fp8_json_edit(arena, text, "metadata", "total_size",
                                fp8_label("%" PRIu64, total).text)
                : NULL;
}

bool fp8_shard_index_lay_out(Fp8Framing *framing, Fp8Arena *arena, const Fp8Document *index,
                             Fp8Tensors tensors) {
    Index *self = FP8_NEW(arena, Index, 1);
    if (!self)
        return false;
    uint64_t total = 0;
    for (size_t i = 0; i < tensors.count; i++)
        total += tensors.items[i]->bytes;
    self->tensors = tensors;
    self->folder_length = (size_t)(fp8_base_name(index->name) - index->name);
    framing->head = (Fp8Composition){compose, self};
    // The size is the same in any order, and in this one the tensors follow each other in memory.
    if (!(self->text = with_total(arena, index, total)) ||
        !fp8_composition_size(&framing->bytes, framing->head, arena->error))
        return false;
    if (tensors.count)
        qsort(tensors.items, tensors.count, sizeof(Fp8Tensor *), by_name);
    return true;
}
