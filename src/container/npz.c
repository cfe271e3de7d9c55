// A zip of .npy members. One more member, an array of JSON bytes, carries what NumPy cannot:
// {"metadata": {KEY: VALUE}, "types": {NAME: TYPE}}, the types being those stored as uint8.
#include "base/checked.h"
#include "base/json_writer.h"
#include "container/npy_order.h"
#include "container/pytorch.h"
#include "container/torch_archive.h"

#define SIDECAR "__metadata__.npy"

static bool probe(const uint8_t *head, size_t size) {
    return size >= 4 &&
           (fp8_load_le(head, 4) == FP8_ZIP_LOCAL || fp8_load_le(head, 4) == FP8_ZIP_END);
}

static bool check_names(const Fp8ZipMembers *members, Fp8Error *error) {
    for (size_t i = 0; i < members->count; i++) {
        const char *name = members->items[i].name;
        if (!fp8_ends_with(name, ".npy"))
            return FP8_FAIL(
                error, "it is a zip archive and not an .npz, since it holds %s; unzip it", name);
        if (fp8_matches_any(name, "/* ../* */../*"))
            return FP8_FAIL(
                error,
                "the member %s names a path outside the archive; save it again with plain names",
                name);
        for (const char *at = name; *at; at += fp8_utf8_length(at))
            if (!fp8_utf8_length(at))
                return FP8_FAIL(
                    error, "the member name %s is not UTF-8; save it again with numpy.savez", name);
    }
    return true;
}

// Adds the member's tensor, with an offset from the member's start.
static bool read_member(Fp8NpyHeader *header, Fp8File *file, Fp8Arena *arena,
                        const Fp8ZipMember *member, const Fp8Dtype *given) {
    Fp8Error *error = arena->error;
    const char *name = fp8_arena_copy(arena, member->name, strlen(member->name) - strlen(".npy"));
    uint8_t prefix[FP8_NPY_PREFIX_BYTES];
    size_t offset;
    if (!name || !fp8_zip_read(prefix, sizeof prefix, file->source, member, error) ||
        !fp8_npy_data_offset(&offset, prefix, error))
        return FP8_LOCATE(error, NULL, name);
    uint8_t *bytes = FP8_NEW(arena, uint8_t, offset + 1);
    if (!bytes || !fp8_zip_read(bytes, offset, file->source, member, error) ||
        !fp8_npy_parse(header, bytes, given, error))
        return FP8_LOCATE(error, NULL, name);
    const Fp8Tensor *tensor = fp8_file_add_tensor(
        file, arena,
        &(Fp8Tensor){
            .name = name, .dtype = header->dtype, .shape = &header->shape, .offset = offset});
    return tensor && (offset + tensor->bytes == member->size ||
                      FP8_FAIL(error, "its member's size does not fit its shape, so the archive is "
                                      "damaged or truncated; save it again") ||
                      FP8_LOCATE(error, NULL, name));
}

static bool apply_sidecar(Fp8File *file, Fp8Arena *arena, const cJSON *json) {
    FP8_JSON_EACH (item, fp8_json_get(json, "metadata")) {
        if (!item->string || !cJSON_IsString(item))
            continue;
        const Fp8Pair pair = {fp8_arena_string(arena, item->string),
                              fp8_arena_string(arena, item->valuestring)};
        if (!pair.key || !pair.value || !FP8_APPEND(arena, file->metadata, pair))
            return false;
    }
    Fp8Names types = {0};
    FP8_JSON_EACH (item, fp8_json_get(json, "types"))
        if (item->string && cJSON_IsString(item) &&
            !fp8_names_put(&types, arena, item->string, fp8_dtype_named(item->valuestring)))
            return false;
    for (size_t i = 0; i < file->tensors.count; i++) {
        Fp8Tensor *tensor = file->tensors.items[i];
        const Fp8Dtype *dtype = fp8_names_get(&types, tensor->name);
        if (dtype && dtype->bits == 8 && tensor->dtype->bits == 8)
            tensor->dtype = dtype;
    }
    return true;
}

static bool read_sidecar(Fp8File *file, Fp8Arena *arena, const Fp8ZipMember *member) {
    Fp8Error *error = arena->error;
    if (member->size > FP8_MAX_JSON_BYTES)
        return FP8_FAIL(error, SIDECAR " is over the limit of %d bytes; remove it",
                        FP8_MAX_JSON_BYTES);
    uint8_t *bytes = FP8_NEW(arena, uint8_t, member->size + FP8_NPY_PREFIX_BYTES);
    size_t offset;
    if (!bytes || !fp8_zip_extract(NULL, 0, file->source, member, error) ||
        !fp8_zip_read(bytes, member->size, file->source, member, error) ||
        !fp8_npy_data_offset(&offset, bytes, error))
        return false;
    offset = fp8_min(offset, member->size);
    cJSON *json;
    const bool ok = fp8_json_parse(&json, (const char *)bytes + offset, member->size - offset,
                                   SIDECAR, error) &&
                    apply_sidecar(file, arena, json);
    cJSON_Delete(json);
    return ok;
}

// Makes the tensors' offsets those of a source that holds their plain bytes.
static bool unpack(Fp8File *file, const Fp8ZipMembers *members, Fp8Need need, Fp8Error *error) {
    Fp8Source *archive = file->source;
    bool deflated = false;
    for (size_t i = 0; i < members->count; i++)
        deflated |= members->items[i].deflated && need != FP8_NEED_HEADERS;
    if (deflated && !fp8_source_stand_in(&file->source, error))
        return false;
    uint64_t end = 0;
    for (size_t i = 0; i < members->count; i++) {
        const Fp8ZipMember *member = &members->items[i];
        const uint64_t start = deflated ? end : member->stored.begin;
        if ((deflated || need == FP8_NEED_ALL_DATA) &&
            !fp8_zip_extract(deflated ? file->source : NULL, start, archive, member, error))
            return false;
        file->tensors.items[i]->offset += start;
        end = start + member->size;
    }
    return true;
}

static bool list(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    Fp8ZipMembers members = {0};
    if (!fp8_zip_list(&members, arena, file->source))
        return false;
    if (fp8_torch_find_pickle(&members))
        return fp8_pytorch_list_zip(file, arena, options, &members);
    if (!check_names(&members, arena->error))
        return false;
    Fp8NpyHeader *headers = FP8_NEW(arena, Fp8NpyHeader, members.count);
    Fp8ZipMember sidecar = {0};
    size_t count = 0;
    for (size_t i = 0; headers && i < members.count; i++) {
        const Fp8ZipMember member = members.items[i];
        if (fp8_equal(member.name, SIDECAR)) {
            sidecar = member;
            continue;
        }
        if (!read_member(&headers[count], file, arena, &member, options->dtype))
            return false;
        members.items[count++] = member;
    }
    members.count = count;
    return headers && (!sidecar.name || read_sidecar(file, arena, &sidecar)) &&
           unpack(file, &members, options->need, arena->error) &&
           (options->need == FP8_NEED_HEADERS || fp8_npy_normalise(file, headers, arena->error));
}

// False if there is nothing to carry.
static bool write_sidecar(Fp8Text *text, const Fp8File *file) {
    Fp8JsonWriter json = {.text = text};
    bool needed = false;
    fp8_json_open(&json, NULL, '{');
    fp8_json_open(&json, "metadata", '{');
    for (size_t i = 0; i < file->metadata.count; i++) {
        fp8_json_string(&json, file->metadata.items[i].key, file->metadata.items[i].value);
        needed |= !fp8_equal(file->metadata.items[i].key, "format");
    }
    fp8_json_close(&json, '}');
    fp8_json_open(&json, "types", '{');
    for (size_t i = 0; i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        if (!tensor->dtype->numpy)
            fp8_json_string(&json, tensor->name, tensor->dtype->name);
        needed |= !tensor->dtype->numpy;
    }
    fp8_json_close(&json, '}');
    fp8_json_close(&json, '}');
    return needed || text->failed;
}

static bool add_sidecar(Fp8ZipWriter *writer, const Fp8File *file) {
    Fp8Text json = {0};
    Fp8Text member = {0};
    bool ok = true;
    if (write_sidecar(&json, file)) {
        const Fp8Tensor array = {.dtype = fp8_dtype_named("u8"),
                                 .shape = &(Fp8Shape){1, {json.size}}};
        ok = fp8_npy_write_header(&member, &array, writer->arena->error);
        fp8_text_append(&member, json.bytes, json.size);
        member.failed |= json.failed;
        ok = ok && fp8_zip_add(writer, SIDECAR, &member, NULL);
    }
    fp8_text_free(&json);
    fp8_text_free(&member);
    return ok;
}

static bool lay_out(Fp8Framing *framing, Fp8Arena *arena, Fp8File *file) {
    Fp8ZipWriter writer = {.framing = framing, .arena = arena};
    bool ok = true;
    for (size_t i = 0; ok && i < file->tensors.count; i++) {
        Fp8Tensor *tensor = file->tensors.items[i];
        const Fp8ZipMember member = {.name = fp8_arena_print(arena, "%s.npy", tensor->name)};
        Fp8Text header = {0};
        ok = member.name &&
             check_names(&(Fp8ZipMembers){(Fp8ZipMember *)&member, 1, 1}, arena->error) &&
             fp8_npy_write_header(&header, tensor, arena->error) &&
             fp8_zip_add(&writer, member.name, &header, tensor);
        fp8_text_free(&header);
    }
    ok = ok && add_sidecar(&writer, file);
    return fp8_zip_finish(&writer) && ok;
}

const Fp8Container fp8_npz = {"npz", {".npz"}, probe, list, lay_out};
