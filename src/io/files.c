#include "io/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/names.h"
#include "io/descriptor.h"

char *fp8_path_join(Fp8Arena *arena, const char *folder, const char *name) {
    const bool separate = *folder && *name && !fp8_ends_with(folder, "/");
    return fp8_arena_print(arena, "%s%s%s", folder, separate ? "/" : "", name);
}

char *fp8_path_parent(Fp8Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return fp8_arena_copy(arena, ".", 1);
    return fp8_arena_copy(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

char *fp8_path_trim(Fp8Arena *arena, const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return fp8_arena_copy(arena, path, length);
}

char *fp8_path_resolve(Fp8Arena *arena, const char *path) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved))
        return fp8_arena_string(arena, resolved);
    const char *parent = fp8_path_parent(arena, path);
    if (parent && fp8_equal(parent, path))
        return fp8_arena_string(arena, path);
    const char *folder = parent ? fp8_path_resolve(arena, parent) : NULL;
    const char *name = fp8_base_name(path);
    if (!folder)
        return NULL;
    if (fp8_equal(name, ".."))
        return fp8_path_parent(arena, folder);
    char *joined = fp8_path_join(arena, folder, fp8_equal(name, ".") ? "" : name);
    return joined && realpath(joined, resolved) ? fp8_arena_string(arena, resolved) : joined;
}

char *fp8_path_written_through(Fp8Arena *arena, const char *path) {
    enum { MOST_LINKS = 40 }; // as in Linux
    char *resolved = fp8_path_resolve(arena, path);
    for (int links = 0; resolved && links < MOST_LINKS; links++) {
        char target[PATH_MAX] = {0};
        if (readlink(resolved, target, sizeof target - 1) <= 0)
            break;
        const char *folder = *target == '/' ? "" : fp8_path_parent(arena, resolved);
        path = folder ? fp8_path_join(arena, folder, target) : NULL;
        resolved = path ? fp8_path_resolve(arena, path) : NULL;
    }
    return resolved;
}

bool fp8_path_is_within(const char *path, const char *folder) {
    const size_t length = strlen(folder);
    return fp8_starts_with(path, folder) && (length == 1 || !path[length] || path[length] == '/');
}

bool fp8_path_stays_inside(const char *path) {
    return *path && !fp8_matches_any(path, "/* *\\* .. ../* */.. */../*") && path[1] != ':';
}

bool fp8_is_standard_output(const char *path) {
    return path && fp8_matches_any(path, "- /dev/stdout");
}

// These links lead to whatever the stream is, which may be a plain file.
bool fp8_is_written_in_place(const char *path) {
    return fp8_is_standard_output(path) || fp8_matches_any(path, "/dev/stderr /dev/fd/*") ||
           fp8_is_special_file(path);
}

bool fp8_path_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

bool fp8_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool fp8_is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode);
}

// Devices tell only of folders, since overlayfs gives a file its layer's, and miss a bind mount.
bool fp8_is_mount_point(const char *path) {
    struct statx details;
    if (statx(AT_FDCWD, path, 0, 0, &details) == 0 &&
        details.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return true;
    char parent[PATH_MAX];
    struct stat own;
    struct stat above;
    return snprintf(parent, sizeof parent, "%s/..", path) < PATH_MAX && stat(path, &own) == 0 &&
           stat(parent, &above) == 0 && own.st_dev != above.st_dev;
}

bool fp8_folder_list(Fp8Strings *names, Fp8Arena *arena, const char *path) {
    *names = (Fp8Strings){0};
    DIR *folder = opendir(path);
    int code = folder ? 0 : errno;
    bool ok = true;
    while (folder && ok) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        code = errno;
        if (!entry)
            break;
        if (fp8_matches_any(entry->d_name, ". .."))
            continue;
        const char *name = fp8_arena_string(arena, entry->d_name);
        ok = name && FP8_APPEND(arena, *names, name);
    }
    if (folder)
        closedir(folder);
    if (code)
        return FP8_FAIL_SYSTEM(arena->error, code, "cannot list the folder") ||
               FP8_LOCATE(arena->error, path, NULL);
    fp8_strings_sort(names);
    return ok;
}

bool fp8_folder_make(const char *path, Fp8Error *error) {
    char partial[PATH_MAX];
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(partial, sizeof partial, "%.*s", (int)(end - path), path);
        const int code = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (code && !fp8_is_folder(partial))
            return FP8_FAIL_SYSTEM(error, code == EEXIST ? ENOTDIR : code,
                                   "cannot make the folder") ||
                   FP8_LOCATE(error, partial, NULL);
    }
    return true;
}

bool fp8_sync_path(const char *path, Fp8Error *error) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    // Some file systems cannot sync a folder, and say so with EINVAL.
    const int code = fd < 0 || (fsync(fd) != 0 && errno != EINVAL) ? errno : 0;
    if (fd >= 0)
        close(fd);
    return !code || FP8_FAIL_SYSTEM(error, code, "cannot sync to disk");
}

bool fp8_sync_tree(Fp8Arena *arena, const char *path) {
    Fp8Strings names = {0};
    if (fp8_is_folder(path) && !fp8_folder_list(&names, arena, path))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const char *child = fp8_path_join(arena, path, names.items[i]);
        if (!child || !fp8_sync_tree(arena, child))
            return false;
    }
    return fp8_sync_path(path, arena->error);
}

bool fp8_file_fits(const char *path, uint64_t size, Fp8Extent extent) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size != size)
        return false;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t *bytes = fd >= 0 && extent.size ? malloc(extent.size) : NULL;
    Fp8Error ignored;
    size_t got;
    const bool fits = !bytes ||
                      !fp8_read_at(fd, bytes, extent.size, extent.offset, &got, &ignored) ||
                      memcmp(bytes, extent.bytes, got) == 0;
    free(bytes);
    if (fd >= 0)
        close(fd);
    return fits;
}

static bool files_equal(bool *equal, const char *a, const char *b, Fp8Error *error) {
    const int fds[] = {open(a, O_RDONLY | O_CLOEXEC), open(b, O_RDONLY | O_CLOEXEC)};
    uint8_t bytes[2][32 << 10];
    size_t got[2] = {1, 1};
    bool ok = true;
    *equal = fds[0] >= 0 && fds[1] >= 0;
    for (uint64_t offset = 0; ok && *equal && got[0]; offset += got[0]) {
        ok = fp8_read_at(fds[0], bytes[0], sizeof bytes[0], offset, &got[0], error) &&
             fp8_read_at(fds[1], bytes[1], sizeof bytes[1], offset, &got[1], error);
        *equal = ok && got[0] == got[1] && memcmp(bytes[0], bytes[1], got[0]) == 0;
    }
    for (int i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    return ok;
}

bool fp8_trees_equal(bool *equal, Fp8Arena *arena, const char *a, const char *b) {
    *equal = fp8_is_folder(a) == fp8_is_folder(b);
    if (!*equal || !fp8_is_folder(a))
        return !*equal || files_equal(equal, a, b, arena->error);
    Fp8Strings names[2];
    if (!fp8_folder_list(&names[0], arena, a) || !fp8_folder_list(&names[1], arena, b))
        return false;
    *equal = names[0].count == names[1].count;
    for (size_t i = 0; *equal && i < names[0].count; i++) {
        const char *in_a = fp8_path_join(arena, a, names[0].items[i]);
        const char *in_b = fp8_path_join(arena, b, names[0].items[i]);
        if (!in_a || !in_b || !fp8_trees_equal(equal, arena, in_a, in_b))
            return false;
    }
    return true;
}
