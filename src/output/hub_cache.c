#include "output/hub_cache.h"

#include "base/names.h"
#include "io/files.h"

static bool is_repository(bool *found, Fp8Arena *arena, const char *path) {
    *found = false;
    if (!fp8_matches_any(fp8_base_name(path), "models--* datasets--* spaces--*"))
        return true;
    const char *snapshots = fp8_path_join(arena, path, "snapshots");
    *found = snapshots && fp8_is_folder(snapshots);
    return snapshots;
}

// The last name is not followed: what lies beside a link is not in the place that it leads to.
static const char *locate(Fp8Arena *arena, const char *path) {
    const char *parent = fp8_path_parent(arena, path);
    parent = parent ? fp8_path_resolve(arena, parent) : NULL;
    return parent ? fp8_path_join(arena, parent, fp8_base_name(path)) : NULL;
}

// Leaves `*repository` NULL if none is or holds the located path.
static bool find_repository(const char **repository, Fp8Arena *arena, const char *path) {
    *repository = NULL;
    for (; path && strchr(path, '/') && path[1]; path = fp8_path_parent(arena, path)) {
        bool found;
        if (!is_repository(&found, arena, path))
            return false;
        if (found) {
            *repository = path;
            break;
        }
    }
    return path;
}

bool fp8_hub_cache_holds(bool *held, Fp8Arena *arena, const char *folder) {
    const char *repository;
    if (!(folder = fp8_path_resolve(arena, folder)) || !find_repository(&repository, arena, folder))
        return false;
    *held = repository;
    Fp8Strings names = {0};
    // A folder that cannot be listed is nobody's cache.
    if (!*held && !fp8_folder_list(&names, arena, folder))
        return arena->error->kind != FP8_ERROR_MEMORY;
    for (size_t i = 0; !*held && i < names.count; i++) {
        const char *neighbour = fp8_path_join(arena, folder, names.items[i]);
        if (!neighbour || !is_repository(held, arena, neighbour))
            return false;
    }
    return true;
}

bool fp8_hub_cache_name(const char **name, Fp8Arena *arena, const char *path) {
    const char *repository;
    *name = NULL;
    if (!(path = locate(arena, path)) || !find_repository(&repository, arena, path))
        return false;
    if (!repository)
        return true;
    const char *own = fp8_base_name(repository);
    for (int i = 0; i < 2 && strstr(own, "--"); i++) // past the kind and the owner
        own = strstr(own, "--") + 2;
    const char *below = path + strlen(repository);
    if (fp8_starts_with(below, "/snapshots/"))
        below = strchrnul(below + strlen("/snapshots/"), '/');
    char *joined = fp8_arena_print(arena, "%s%s", own, below);
    for (char *slash = joined; slash && (slash = strchr(slash, '/'));)
        *slash = '-';
    return (*name = joined);
}
