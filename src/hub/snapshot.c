#include "hub/snapshot.h"

#include <limits.h>
#include <unistd.h>

#include "io/files.h"

enum { MOST_LEVELS = 16 };

const char *fp8_snapshot_path(const Fp8Repository *repository, Fp8Arena *arena, const char *path) {
    return fp8_arena_print(arena, "%s/snapshots/%s%s%s", repository->cache, repository->commit,
                           *path ? "/" : "", path);
}

// A file is a link to the blob that is named by its hash.
static bool add_tree(Fp8Repository *repository, Fp8Arena *arena, const char *path, int level) {
    const char *place = fp8_snapshot_path(repository, arena, path);
    struct stat status;
    if (!place || stat(place, &status) != 0)
        return place;
    if (S_ISREG(status.st_mode)) {
        char target[PATH_MAX];
        const ssize_t length = readlink(place, target, sizeof target);
        const char *blob = fp8_arena_copy(arena, target, length > 0 ? (size_t)length : 0);
        return blob && fp8_repository_add(repository, arena, path, (uint64_t)status.st_size,
                                          fp8_base_name(blob));
    }
    Fp8Strings names = {0};
    bool ok =
        !S_ISDIR(status.st_mode) || level > MOST_LEVELS || fp8_folder_list(&names, arena, place);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *below = fp8_path_join(arena, path, names.items[i]);
        ok = below && add_tree(repository, arena, below, level + 1);
    }
    return ok;
}

bool fp8_snapshot_list(Fp8Repository *repository, Fp8Arena *arena) {
    const char *commit = repository->address.revision;
    if (!fp8_is_hash(commit, 40)) {
        const char *ref = fp8_arena_print(arena, "%s/refs/%s", repository->cache, commit);
        if (!ref || !(commit = fp8_read_word(arena, ref)))
            return false;
    }
    if (!fp8_is_hash(commit, 40))
        return true;
    repository->commit = commit;
    repository->is_from_cache = true;
    return add_tree(repository, arena, "", 0);
}

static bool is_whole(const char *path, const Fp8HubEntry *file) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (uint64_t)status.st_size == file->size && access(path, R_OK) == 0;
}

// A blob may be there from another commit.
const char *fp8_snapshot_find(const Fp8HubEntry *file, Fp8Arena *arena) {
    const char *path = fp8_snapshot_path(file->repository, arena, file->path);
    if (!path || file->repository->is_from_cache || is_whole(path, file))
        return path;
    path = fp8_arena_print(arena, "%s/blobs/%s", file->repository->cache, file->hash);
    return !path || is_whole(path, file) ? path : "";
}
