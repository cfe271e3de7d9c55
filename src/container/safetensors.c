#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "container/container.h"

#define DAMAGED "the header is damaged, so download or write the file again"

static bool probe(const uint8_t *head, size_t size) {
    size_t first = 8;
    while (first < size && head[first] && strchr(" \t\r\n", head[first]))
        first++;
    return first < size && head[first] == '{' && fp8_load_le(head, 8) <= FP8_MAX_JSON_BYTES;
}

static bool read_metadata(Fp8File *file, Fp8Arena *arena, const cJSON *metadata) {
    if (!cJSON_IsObject(metadata) && !cJSON_IsNull(metadata))
        return FP8_FAIL(arena->error, "__metadata__ is not an object: " DAMAGED);
    FP8_JSON_EACH (item, metadata) {
        if (!cJSON_IsString(item))
            return FP8_FAIL(arena->error, "the __metadata__ entry %s is not a string: " DAMAGED,
                            item->string);
        const Fp8Pair pair = {fp8_arena_string(arena, item->string),
                              fp8_arena_string(arena, item->valuestring)};
        if (!pair.key || !pair.value || !FP8_APPEND(arena, file->metadata, pair))
            return false;
    }
    return true;
}

static bool read_entry(Fp8File *file, Fp8Arena *arena, const cJSON *entry, uint64_t data_start) {
    Fp8Error *error = arena->error;
    if (file->tensors.count == FP8_MAX_TENSORS)
        return FP8_FAIL(error, "there are more tensors than the limit of %d; split the file",
                        FP8_MAX_TENSORS);
    const char *type = fp8_json_get_string(entry, "dtype");
    Fp8Shape shape;
    Fp8Tensor tensor = {.dtype = fp8_dtype_in_safetensors(type), .shape = &shape};
    if (!tensor.dtype)
        return FP8_FAIL(error, "its dtype \"%s\" is none that safetensors has: " DAMAGED, type);
    const cJSON *offsets = fp8_json_get(entry, "data_offsets");
    uint64_t begin;
    uint64_t end;
    if (!offsets || !cJSON_IsArray(offsets) || cJSON_GetArraySize(offsets) != 2 ||
        !fp8_json_size(&begin, offsets->child) || !fp8_json_size(&end, offsets->child->next) ||
        end < begin)
        return FP8_FAIL(error, "its data_offsets are not a range of bytes below 2^53: " DAMAGED);
    tensor.name = fp8_arena_string(arena, entry->string);
    tensor.offset = data_start + begin;
    if (!tensor.name || !fp8_shape_from_json(&shape, fp8_json_get(entry, "shape"), error))
        return false;
    const Fp8Tensor *added = fp8_file_add_tensor(file, arena, &tensor);
    return added && (added->bytes == end - begin ||
                     FP8_FAIL(error,
                              "%s of shape %s needs %" PRIu64
                              " bytes, and its offsets span %" PRIu64 ": " DAMAGED,
                              type, fp8_shape_label(added->shape).text, added->bytes, end - begin));
}

static int by_place(const void *a, const void *b) {
    const Fp8Tensor *x = *(Fp8Tensor *const *)a;
    const Fp8Tensor *y = *(Fp8Tensor *const *)b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return x->bytes != y->bytes ? (x->bytes < y->bytes ? -1 : 1) : strcmp(x->name, y->name);
}

static bool check_tiling(Fp8File *file, uint64_t position, Fp8Error *error) {
    if (file->tensors.count)
        qsort(file->tensors.items, file->tensors.count, sizeof(Fp8Tensor *), by_place);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        if (tensor->offset != position)
            return FP8_FAIL(error, "its data_offsets %s: " DAMAGED,
                            tensor->offset < position ? "overlap another tensor's"
                                                      : "leave a hole before it") ||
                   FP8_LOCATE(error, NULL, tensor->name);
        position += tensor->bytes;
    }
    return fp8_source_expect(file->source, position, false, error);
}

typedef struct {
    Fp8File *file;
    Fp8Arena *arena;
    uint64_t data_start;
} Reader;

static bool read_member(void *context, const cJSON *member) {
    const Reader *self = context;
    if (fp8_equal(member->string, "__metadata__"))
        return read_metadata(self->file, self->arena, member);
    return read_entry(self->file, self->arena, member, self->data_start) ||
           FP8_LOCATE(self->arena->error, NULL, member->string);
}

static bool read_header(Fp8File *file, Fp8Arena *arena, uint64_t size) {
    Fp8Error *error = arena->error;
    char *text = calloc(size + 1, 1);
    const bool ok = (text || FP8_FAIL_MEMORY(error)) &&
                    fp8_source_read(file->source, text, size, 8, false, error) &&
                    fp8_json_parse_members(text, size, "its header", read_member,
                                           &(Reader){file, arena, 8 + size}, error);
    free(text);
    return ok;
}

uint64_t fp8_safetensors_header_end(const uint8_t *head, size_t size) {
    return size > 8 && head[8] == '{' && fp8_load_le(head, 8) <= FP8_MAX_JSON_BYTES
               ? 8 + fp8_load_le(head, 8)
               : 0;
}

static bool list(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    (void)options;
    Fp8Error *error = arena->error;
    uint8_t length[8];
    if (!fp8_source_read(file->source, length, 8, 0, true, error))
        return false;
    const uint64_t size = fp8_min(fp8_load_le(length, 8), FP8_MAX_JSON_BYTES);
    return fp8_source_expect(file->source, 8 + size, false, error) &&
           read_header(file, arena, size) && check_tiling(file, 8 + size, error);
}

// Tensors keep their order, so that a pipe can flow. Gaps are illegal, so those whose size would
// misalign the next one go last, widest type first.
static bool order_for_alignment(Fp8File *file, Fp8Arena *arena) {
    Fp8Tensors *tensors = &file->tensors;
    uint64_t widest = 1;
    for (size_t i = 0; i < tensors->count; i++)
        widest = fp8_max(widest, tensors->items[i]->dtype->bits / 8);
    Fp8Tensors odd = {0};
    size_t placed = 0;
    for (size_t i = 0; i < tensors->count; i++)
        if (tensors->items[i]->bytes % widest == 0)
            tensors->items[placed++] = tensors->items[i];
        else if (!FP8_APPEND(arena, odd, tensors->items[i]))
            return false;
    for (uint64_t size = widest; size; size /= 2)
        for (size_t i = 0; i < odd.count; i++)
            if (fp8_max(1, odd.items[i]->dtype->bits / 8) == size)
                tensors->items[placed++] = odd.items[i];
    return true;
}

// Nothing in it needs escaping, so it does without the writer, which would double a header's time.
static void compose_entry(Fp8Text *text, const Fp8Tensor *tensor, uint64_t offset) {
    fp8_text_add(text, "{\"dtype\":\"");
    fp8_text_add(text, tensor->dtype->safetensors);
    fp8_text_add(text, "\",\"shape\":[");
    for (uint32_t i = 0; i < tensor->shape->rank; i++) {
        if (i)
            fp8_text_add(text, ",");
        fp8_text_add_count(text, tensor->shape->dims[i]);
    }
    fp8_text_add(text, "],\"data_offsets\":[");
    fp8_text_add_count(text, offset);
    fp8_text_add(text, ",");
    fp8_text_add_count(text, offset + tensor->bytes);
    fp8_text_add(text, "]}");
}

static void compose_json(Fp8Text *text, const void *subject) {
    const Fp8File *file = subject;
    Fp8JsonWriter json = {.text = text};
    fp8_json_open(&json, NULL, '{');
    if (file->metadata.count) {
        fp8_json_open(&json, "__metadata__", '{');
        for (size_t i = 0; i < file->metadata.count; i++)
            fp8_json_string(&json, file->metadata.items[i].key, file->metadata.items[i].value);
        fp8_json_close(&json, '}');
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        fp8_json_raw(&json, file->tensors.items[i]->name, "");
        compose_entry(text, file->tensors.items[i], offset);
        offset += file->tensors.items[i]->bytes;
    }
    fp8_json_close(&json, '}');
}

typedef struct {
    const Fp8File *file;
    uint64_t json_bytes;
} Header;

static void compose_header(Fp8Text *text, const void *subject) {
    const Header *header = subject;
    uint8_t length[8];
    fp8_store_le(length, fp8_round_up(header->json_bytes, 8), 8);
    fp8_text_append(text, length, 8);
    compose_json(text, header->file);
    fp8_text_append(text, "       ", -header->json_bytes % 8);
}

static bool add_header(Fp8Framing *framing, Fp8Arena *arena, const Fp8File *file) {
    Fp8Error *error = arena->error;
    for (size_t i = 0; i < file->tensors.count; i++)
        if (!file->tensors.items[i]->dtype->safetensors)
            return FP8_FAIL_USAGE(error, "safetensors has no type %s; give --to",
                                  file->tensors.items[i]->dtype->name);
    Header *header = FP8_NEW(arena, Header, 1);
    if (!header ||
        !fp8_composition_size(&header->json_bytes, (Fp8Composition){compose_json, file}, error))
        return false;
    header->file = file;
    framing->head = (Fp8Composition){compose_header, header};
    framing->bytes = 8 + fp8_round_up(header->json_bytes, 8);
    return framing->bytes - 8 <= FP8_MAX_JSON_BYTES ||
           FP8_FAIL(error,
                    "its header would be over safetensors' limit of %d bytes; split the input into "
                    "shards",
                    FP8_MAX_JSON_BYTES);
}

static bool lay_out(Fp8Framing *framing, Fp8Arena *arena, Fp8File *file) {
    bool ok = order_for_alignment(file, arena) && add_header(framing, arena, file);
    for (size_t i = 0; ok && i < file->tensors.count; i++)
        ok = fp8_framing_add_tensor(framing, file->tensors.items[i], arena->error);
    return ok;
}

const Fp8Container fp8_safetensors = {
    "safetensors", {".safetensors", ".sft"}, probe, list, lay_out};
