#include "hub/snapshot.h"

#include <limits.h>
#include <unistd.h>

#include "base/json.h"
#include "io/files.h"
#include "io/source.h"

enum { MOST_LEVELS = 16 };

// Without the first kind the weights would be taken for something else. Other files than these are
// often left out on purpose.
#define DECISIVE "config.json adapter_config.json hf_quant_config.json"
#define NEEDED                                                                                   \
    "*config*.json quant*.json tokenizer* vocab* merges.txt *.jinja *.model model.safetensors* " \
    "model-*.safetensors"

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

// Newer versions of huggingface_hub keep the commit's listing. `*json` stays NULL without one.
static bool read_listing(cJSON **json, const Fp8Repository *repository, Fp8Arena *arena) {
    const char *path =
        fp8_arena_print(arena, "%s/trees/%s.json", repository->cache, repository->commit);
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > FP8_MAX_JSON_BYTES)
        return path;
    const size_t size = (size_t)status.st_size;
    char *text = FP8_NEW(arena, char, size + 1);
    Fp8Source *source = NULL;
    Fp8Error ignored;
    if (text && !(fp8_source_open(&source, path, true, &(Fp8Cancel){0}, &ignored) &&
                  fp8_source_read(source, text, size, 0, true, &ignored) &&
                  fp8_json_parse(json, text, size, "the listing", &ignored)))
        *json = NULL;
    fp8_source_close(source);
    return text;
}

// Folders of which the cache has nothing do not count.
static bool is_lacking(const Fp8Repository *repository, const cJSON *item) {
    const char *path = item->string;
    uint64_t size;
    if (!path || !fp8_is_plain_relative_path(path) ||
        !fp8_matches_any(fp8_base_name(path), NEEDED) ||
        !fp8_json_size(&size, fp8_json_get(item, "size")))
        return false;
    const Fp8HubEntry *file = fp8_names_get(&repository->entries, path);
    const char *slash = strrchr(path, '/');
    return file ? file->size != size
                : fp8_names_get_joined(&repository->entries, path,
                                       slash ? (size_t)(slash - path) : 0, "") != NULL;
}

static bool add_missing(Fp8Repository *repository, Fp8Arena *arena, const char *name) {
    const char *path = fp8_arena_string(arena, name);
    if (!path || !fp8_repository_add(repository, arena, path, 0, ""))
        return false;
    repository->files.items[repository->files.count - 1]->is_missing = true;
    return true;
}

static bool note_what_is_lacking(Fp8Repository *repository, Fp8Arena *arena) {
    cJSON *json = NULL;
    bool ok = read_listing(&json, repository, arena);
    const cJSON *files = fp8_json_get(json, "files");
    const char *first = NULL;
    size_t count = 0;
    FP8_JSON_EACH (item, files) {
        if (!ok || !is_lacking(repository, item))
            continue;
        first = count++ ? first : item->string;
        if (fp8_matches_any(fp8_base_name(item->string), DECISIVE) &&
            !fp8_names_get(&repository->entries, item->string))
            ok = add_missing(repository, arena, item->string);
    }
    ok = ok && (!count || (repository->warning = fp8_arena_print(
                               arena, "the cache has no true copy of %s%s; run hf download", first,
                               count > 1 ? fp8_label(" and %zu more", count - 1).text : "")));
    cJSON_Delete(json);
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
    return add_tree(repository, arena, "", 0) && note_what_is_lacking(repository, arena);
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
