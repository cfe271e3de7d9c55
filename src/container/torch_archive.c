#include "container/torch_archive.h"

#include <stdlib.h>

#include "base/checked.h"
#include "container/torch_tensor.h"

#define PICKLE_NAME "data.pkl"
#define LEGACY_MAGIC "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"

enum { MAGIC_WITHIN_BYTES = 24, LEGACY_VERSION = 1001, FIRST_READ_BYTES = 256 << 10 };
enum { MAGIC, VERSION, SYSTEM, OBJECT, KEYS, LEGACY_PICKLES };

static bool fail_too_long(Fp8Error *error) {
    return FP8_FAIL(error,
                    "its pickle is over the limit of %d bytes, not counting tensors; save the "
                    "model's state_dict() alone",
                    FP8_PICKLE_MAX_BYTES);
}

bool fp8_torch_is_legacy(const uint8_t *head, size_t size) {
    return size && head[0] == 0x80 &&
           memmem(head, fp8_min(size, MAGIC_WITHIN_BYTES), LEGACY_MAGIC, strlen(LEGACY_MAGIC));
}

const Fp8ZipMember *fp8_torch_find_pickle(const Fp8ZipMembers *members) {
    for (size_t i = 0; i < members->count; i++) {
        const char *slash = strchr(members->items[i].name, '/');
        if (slash && fp8_equal(slash + 1, PICKLE_NAME))
            return &members->items[i];
    }
    return NULL;
}

static bool read_byte_order(Fp8TorchArchive *archive, Fp8Source *source, const Fp8ZipMember *member,
                            Fp8Error *error) {
    char order[sizeof "little"] = {0};
    if (member->size < sizeof order &&
        !fp8_zip_read((uint8_t *)order, member->size, source, member, error))
        return false;
    archive->big_endian = fp8_equal(order, "big");
    return archive->big_endian || fp8_equal(order, "little") ||
           FP8_FAIL(error, "its byteorder is neither little nor big, " FP8_PICKLE_DAMAGED);
}

bool fp8_torch_read_zip(Fp8TorchArchive *archive, Fp8Arena *arena, Fp8Source *source,
                        const Fp8ZipMembers *members) {
    Fp8Error *error = arena->error;
    const Fp8ZipMember *pickle = fp8_torch_find_pickle(members);
    const size_t folder = strlen(pickle->name) - strlen(PICKLE_NAME);
    *archive = (Fp8TorchArchive){.pickle_bytes = pickle->size};
    for (const Fp8ZipMember *at = members->items; at < members->items + members->count; at++) {
        if (at != pickle && fp8_torch_find_pickle(&(Fp8ZipMembers){(Fp8ZipMember *)at, 1, 1}))
            return FP8_FAIL(error, "the zip archive holds several PyTorch files; zip each apart");
        const char *name = strncmp(at->name, pickle->name, folder) == 0 ? at->name + folder : "";
        if (fp8_equal(name, "constants.pkl"))
            return FP8_FAIL(error, "it is a TorchScript program, not a file of torch.save; save "
                                   "the state_dict() of what torch.jit.load gives");
        if ((fp8_equal(name, "byteorder") && !read_byte_order(archive, source, at, error)) ||
            (fp8_starts_with(name, "data/") &&
             !fp8_names_put(&archive->storages, arena, name + strlen("data/"), at)))
            return false;
    }
    if (pickle->size > FP8_PICKLE_MAX_BYTES)
        return fail_too_long(error);
    uint8_t *bytes = FP8_NEW(arena, uint8_t, pickle->size);
    // torch.save can be told to leave CRCs at 0.
    return bytes && (!pickle->crc || fp8_zip_extract(NULL, 0, source, pickle, error)) &&
           fp8_zip_read(bytes, pickle->size, source, pickle, error) &&
           fp8_pickle_read(&archive->root, &(Fp8PickleInput){.bytes = bytes, .size = pickle->size},
                           arena);
}

// Nothing tells where the pickles end, so ever longer beginnings of the file are tried.
static bool read_pickles(Fp8PickleValue **roots, Fp8PickleInput *input, Fp8Arena *arena,
                         Fp8Source *source, uint64_t file_size) {
    for (uint64_t wanted = FIRST_READ_BYTES;; wanted *= 4) {
        const size_t size = fp8_min(fp8_min(wanted, FP8_PICKLE_MAX_BYTES), file_size);
        uint8_t *bytes = FP8_NEW(arena, uint8_t, size);
        *input = (Fp8PickleInput){.bytes = bytes, .size = size};
        bool ok = bytes && fp8_source_read(source, bytes, size, 0, true, arena->error);
        for (int i = 0; ok && i < LEGACY_PICKLES; i++)
            ok = fp8_pickle_read(&roots[i], input, arena);
        if (ok || !input->ran_out || size == file_size)
            return ok;
        if (size == FP8_PICKLE_MAX_BYTES)
            return fail_too_long(arena->error);
        fp8_arena_free(arena);
    }
}

// The pickle's own statement of each storage, by key.
static bool list_stated(Fp8Names *stated, Fp8Arena *arena, const Fp8PickleValues *ids) {
    for (size_t i = 0; i < ids->count; i++) {
        Fp8TorchStorage storage;
        if (fp8_torch_is_data(ids->items[i]) &&
            (!fp8_torch_storage(&storage, ids->items[i], arena->error) ||
             !fp8_names_put(stated, arena, storage.key, ids->items[i])))
            return false;
    }
    return true;
}

// After the pickles, each storage is a count and its elements, little-endian on every machine.
bool fp8_torch_read_legacy(Fp8TorchArchive *archive, Fp8Arena *arena, Fp8Source *source) {
    Fp8Error *error = arena->error;
    Fp8PickleValue *roots[LEGACY_PICKLES];
    Fp8PickleInput input;
    Fp8Names stated = {0};
    uint64_t size, version;
    if (!fp8_source_size(source, &size, error) ||
        !read_pickles(roots, &input, arena, source, size) ||
        !list_stated(&stated, arena, &input.persistent))
        return false;
    if (!fp8_pickle_size(&version, roots[VERSION]) || version != LEGACY_VERSION)
        return FP8_FAIL(error, "its version is none of PyTorch's, " FP8_PICKLE_DAMAGED);
    *archive = (Fp8TorchArchive){.root = roots[OBJECT], .pickle_bytes = input.position};
    const Fp8PickleValues *keys = &roots[KEYS]->items;
    Fp8ZipMember *members = FP8_NEW(arena, Fp8ZipMember, keys->count);
    uint64_t *counts = members ? FP8_NEW(arena, uint64_t, keys->count) : NULL;
    uint64_t end = input.position;
    for (size_t i = 0; counts && i < keys->count; i++) {
        Fp8TorchStorage storage;
        const uint64_t begin = end + sizeof *counts;
        if (!fp8_torch_storage(&storage, fp8_names_get(&stated, fp8_pickle_string(keys->items[i])),
                               error) ||
            !fp8_names_put(&archive->storages, arena, storage.key, &members[i]))
            return false;
        end = fp8_min(begin + storage.bytes, FP8_MAX_SIZE);
        members[i] = (Fp8ZipMember){storage.key, .size = storage.bytes, .stored = {begin, end}};
        counts[i] = storage.bytes / storage.element_bytes;
        fp8_source_will_read(source, begin - sizeof *counts, sizeof *counts);
    }
    if (!counts || !fp8_source_expect(source, end, false, error))
        return false;
    for (size_t i = 0; i < keys->count; i++) {
        uint8_t count[sizeof *counts];
        if (!fp8_source_read(source, count, sizeof count, members[i].stored.begin - sizeof count,
                             true, error))
            return false;
        if (fp8_load_le(count, sizeof count) != counts[i])
            return FP8_FAIL(error, "the storage %s has another size than its pickle says, %s",
                            members[i].name, FP8_PICKLE_DAMAGED);
    }
    return true;
}
