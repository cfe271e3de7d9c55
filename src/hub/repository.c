#include "hub/repository.h"

#include "hub/request.h"

enum { MOST_ENTRIES = 1000000, LONGEST_PATH = 1024 };

bool fp8_is_hash(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool fail_listing(Fp8Arena *arena, const char *path, const char *fault) {
    return FP8_FAIL_HUB(arena->error, "its listing %s: %.300s; do not trust this repository", fault,
                        path);
}

static Fp8HubEntry *add_entry(Fp8Repository *repository, Fp8Arena *arena, const char *path) {
    Fp8HubEntry *entry = FP8_NEW(arena, Fp8HubEntry, 1);
    if (!entry || !fp8_names_put(&repository->entries, arena, path, entry))
        return NULL;
    *entry = (Fp8HubEntry){.repository = repository, .path = path, .is_folder = true, .hash = ""};
    if (!*path)
        return entry;
    const char *name = fp8_base_name(path);
    const size_t length = name == path ? 0 : (size_t)(name - 1 - path);
    Fp8HubEntry *parent = fp8_names_get_joined(&repository->entries, path, length, "");
    if (!parent) {
        const char *above = fp8_arena_copy(arena, path, length);
        parent = above ? add_entry(repository, arena, above) : NULL;
    }
    return parent && (parent->is_folder || fail_listing(arena, path, "has a path inside a file")) &&
                   FP8_APPEND(arena, parent->names, name)
               ? entry
               : NULL;
}

bool fp8_repository_add(Fp8Repository *repository, Fp8Arena *arena, const char *path, uint64_t size,
                        const char *hash) {
    if (!fp8_is_plain_relative_path(path) || strlen(path) > LONGEST_PATH)
        return fail_listing(arena, path, "has a path that leaves its folder or is malformed");
    if (fp8_names_get(&repository->entries, path))
        return fail_listing(arena, path, "has a path twice");
    if (repository->entries.count >= MOST_ENTRIES)
        return FP8_FAIL_HUB(arena->error,
                            "it has more files than the limit of %d; download those you need",
                            MOST_ENTRIES);
    Fp8HubEntry *entry = add_entry(repository, arena, path);
    if (!entry)
        return false;
    entry->is_folder = false;
    entry->size = size;
    entry->hash = fp8_is_hash(hash, 40) || fp8_is_hash(hash, 64) ? hash : "";
    return FP8_APPEND(arena, repository->files, entry);
}
