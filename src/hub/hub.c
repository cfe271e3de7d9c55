#include "hub/hub.h"

#include <stdlib.h>

#include "hub/download.h"
#include "hub/listing.h"
#include "hub/request.h"
#include "hub/snapshot.h"
#include "io/files.h"

struct Fp8Hub {
    Fp8Error error;
    Fp8Arena arena;
    const Fp8Cancel *cancel;
    Fp8HubEnvironment environment;
    bool has_environment;
    const Fp8Curl *curl;
    Fp8Fetcher *fetcher;
    Fp8Names by_revision;
    FP8_LIST(Fp8Repository *) repositories;
};

bool fp8_hub_open(Fp8Hub **hub, const Fp8Cancel *cancel, Fp8Error *error) {
    if (!(*hub = malloc(sizeof **hub)))
        return FP8_FAIL_MEMORY(error);
    **hub = (Fp8Hub){.arena.error = &(*hub)->error, .cancel = cancel};
    return true;
}

void fp8_hub_close(Fp8Hub *hub) {
    if (!hub)
        return;
    fp8_fetcher_close(hub->fetcher);
    for (size_t i = 0; i < hub->repositories.count; i++)
        for (size_t k = 0; k < hub->repositories.items[i]->files.count; k++)
            fp8_text_free(&hub->repositories.items[i]->files.items[k]->shortcut);
    fp8_arena_free(&hub->arena);
    free(hub);
}

// The cache stands in for a Hub that cannot be asked, but never for one that refuses.
static bool list_files(Fp8Hub *hub, Fp8Repository *repository) {
    Fp8Arena *arena = &hub->arena;
    if (hub->environment.is_offline)
        return fp8_snapshot_list(repository, arena) &&
               (repository->files.count ||
                FP8_FAIL_HUB(&hub->error,
                             "the cache in %s lacks this revision, and HF_HUB_OFFLINE or "
                             "TRANSFORMERS_OFFLINE forbids fetching it; unset that, or run hf "
                             "download first",
                             hub->environment.cache));
    bool is_unavailable = !hub->curl && !fp8_curl_load(&hub->curl, arena);
    repository->curl = hub->curl;
    if (!is_unavailable && fp8_listing_fetch(repository, &is_unavailable, arena, hub->cancel))
        return true;
    return is_unavailable && fp8_snapshot_list(repository, arena) && repository->files.count &&
           (repository->warning = fp8_arena_print(
                arena, "the cache's copy is used, which may be old or lack files: %s%s%s",
                hub->error.message, repository->warning ? "; " : "",
                repository->warning ? repository->warning : ""));
}

static Fp8Repository *add_repository(Fp8Hub *hub, const Fp8Address *address, const char *key) {
    Fp8Arena *arena = &hub->arena;
    if (!hub->has_environment && !fp8_hub_environment_read(&hub->environment, arena))
        return NULL;
    hub->has_environment = true;
    Fp8Repository *repository = FP8_NEW(arena, Fp8Repository, 1);
    Fp8Error *failure = FP8_NEW(arena, Fp8Error, 1);
    const char *cache = fp8_arena_print(arena, "%s/models--%s--%s", hub->environment.cache,
                                        address->owner, address->name);
    if (!repository || !failure || !cache || !FP8_APPEND(arena, hub->repositories, repository))
        return NULL;
    *repository = (Fp8Repository){.environment = &hub->environment,
                                  .address = *address,
                                  .cache = cache,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!fp8_names_put(&hub->by_revision, arena, key, repository))
        return NULL;
    if (!list_files(hub, repository)) {
        *failure = hub->error;
        repository->failure = failure;
    }
    return repository;
}

// NULL with the hub's error set, if there is no such entry.
static Fp8HubEntry *find(Fp8Hub *hub, const char *path) {
    Fp8Address address;
    if (!fp8_address_parse(&address, &hub->arena, path))
        return NULL;
    const char *key =
        fp8_arena_print(&hub->arena, "%s/%s@%s", address.owner, address.name, address.revision);
    Fp8Repository *repository = key ? fp8_names_get(&hub->by_revision, key) : NULL;
    if (!key || (!repository && !(repository = add_repository(hub, &address, key))))
        return NULL;
    if (repository->failure) {
        hub->error = *repository->failure;
        return NULL;
    }
    Fp8HubEntry *entry = fp8_names_get(&repository->entries, address.file);
    if (!entry)
        fp8_error_set(
            &hub->error, FP8_ERROR_NOT_FOUND, 0,
            repository->is_from_cache
                ? "the cache has no such file or folder for commit %s; download it"
                : "commit %s has no such file or folder; check the name on the model's page",
            repository->commit);
    return entry;
}

static bool is_remote(const Fp8Hub *hub, const char *path) {
    return hub && fp8_is_hub_address(path);
}

static bool pass_on(Fp8Error *error, const Fp8Hub *hub, const char *path) {
    *error = hub->error;
    return error->kind != FP8_ERROR_USAGE && FP8_LOCATE(error, path, NULL);
}

Fp8EntryKind fp8_entry_kind(Fp8Hub *hub, const char *path) {
    if (is_remote(hub, path)) {
        const Fp8HubEntry *entry = find(hub, path);
        return !entry ? FP8_NO_ENTRY : entry->is_folder ? FP8_FOLDER_ENTRY : FP8_FILE_ENTRY;
    }
    struct stat status;
    if (stat(path, &status) != 0)
        return fp8_path_exists(path) ? FP8_OTHER_ENTRY : FP8_NO_ENTRY;
    return S_ISDIR(status.st_mode)   ? FP8_FOLDER_ENTRY
           : S_ISREG(status.st_mode) ? FP8_FILE_ENTRY
                                     : FP8_OTHER_ENTRY;
}

bool fp8_entry_check(Fp8Hub *hub, const char *path, Fp8Error *error) {
    return !is_remote(hub, path) || find(hub, path) || pass_on(error, hub, path);
}

bool fp8_entry_list(Fp8Strings *names, Fp8Hub *hub, Fp8Arena *arena, const char *path) {
    if (!is_remote(hub, path))
        return fp8_folder_list(names, arena, path);
    const Fp8HubEntry *folder = find(hub, path);
    *names = (Fp8Strings){0};
    if (!folder)
        return pass_on(arena->error, hub, path);
    for (size_t i = 0; i < folder->names.count; i++)
        if (!FP8_APPEND(arena, *names, folder->names.items[i]))
            return false;
    fp8_strings_sort(names);
    return true;
}

// The file's copy in the cache; else "", and then it has a remote. NULL if memory ran out.
static const char *reach(Fp8Hub *hub, Fp8HubEntry *file) {
    const char *copy = file->remote ? "" : fp8_snapshot_find(file, &hub->arena);
    if (!copy || *copy || file->remote)
        return copy;
    return (hub->fetcher ||
            fp8_fetcher_open(&hub->fetcher, fp8_hub_transport, hub->cancel, &hub->error)) &&
                   fp8_remote_open(&file->remote, hub->fetcher, file, file->size, &hub->error)
               ? copy
               : NULL;
}

static bool open_local(Fp8Source **source, const char *path, bool stay_open,
                       const Fp8Cancel *cancel, Fp8Error *error) {
    if (fp8_source_open(source, path, stay_open, cancel, error))
        return true;
    const Fp8Label guess = fp8_address_guess(path);
    if (error->kind == FP8_ERROR_NOT_FOUND && *guess.text)
        fp8_error_set(error, error->kind, 0, "%s, or write %s for the Hugging Face Hub's model",
                      error->message, guess.text);
    return FP8_LOCATE(error, path, NULL);
}

bool fp8_entry_open(Fp8Source **source, Fp8Hub *hub, const char *path, bool stay_open,
                    const Fp8Cancel *cancel, Fp8Error *error) {
    if (!is_remote(hub, path))
        return open_local(source, path, stay_open, cancel, error);
    *source = NULL;
    Fp8HubEntry *file = find(hub, path);
    if (file && file->is_folder)
        return FP8_FAIL(error, "it is a folder where a file should be; add /FILE") ||
               FP8_LOCATE(error, path, NULL);
    if (file && file->is_missing)
        return FP8_FAIL_HUB(error, "the cache lacks this file, and the Hub is not being asked; run "
                                   "hf download first") ||
               FP8_LOCATE(error, path, NULL);
    const char *copy = file ? reach(hub, file) : NULL;
    const char *version = !copy ? NULL
                          : *file->hash
                              ? file->hash
                              : fp8_path_join(&hub->arena, file->repository->commit, file->path);
    if (!version)
        return pass_on(error, hub, path);
    if (!(*copy ? fp8_source_open(source, copy, stay_open, cancel, error)
                : fp8_source_of_remote(source, file->remote, file->size, cancel, error)))
        return false;
    fp8_source_identify(*source, path, version);
    return true;
}

void fp8_entry_expect(Fp8Hub *hub, const char *path, Fp8HeaderEnd *header_end) {
    Fp8HubEntry *file = is_remote(hub, path) ? find(hub, path) : NULL;
    if (file && !file->is_folder && reach(hub, file) && file->remote)
        fp8_remote_peek(file->remote, header_end);
}

const char *fp8_entry_place(Fp8Hub *hub, Fp8Arena *arena, const char *path) {
    const Fp8HubEntry *entry = is_remote(hub, path) ? find(hub, path) : NULL;
    return entry ? fp8_snapshot_path(entry->repository, arena, entry->path) : path;
}

const char *fp8_entry_commit(Fp8Hub *hub, const char *path) {
    const Fp8HubEntry *entry = is_remote(hub, path) ? find(hub, path) : NULL;
    return entry ? entry->repository->commit : NULL;
}

bool fp8_hub_uses(Fp8HubUses *uses, Fp8Arena *arena, const Fp8Hub *hub) {
    for (size_t i = 0; hub && i < hub->repositories.count; i++) {
        const Fp8Repository *from = hub->repositories.items[i];
        if (from->failure || !from->commit)
            continue;
        const Fp8HubUse use = {
            fp8_path_join(arena, from->address.owner, from->address.name),
            fp8_arena_string(arena, from->address.revision), fp8_arena_string(arena, from->commit),
            from->warning ? fp8_arena_string(arena, from->warning) : NULL, from->fetched_bytes};
        if (!use.repository || !use.revision || !use.commit || (from->warning && !use.warning) ||
            !FP8_APPEND(arena, *uses, use))
            return false;
    }
    return true;
}
