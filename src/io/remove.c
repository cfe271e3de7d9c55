#include "io/remove.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/names.h"
#include "io/files.h"

static bool fail_to_remove(const char *path, int code, Fp8Error *error) {
    return FP8_FAIL_SYSTEM(error, code, "cannot remove it") || FP8_LOCATE(error, path, NULL);
}

// One buffer serves every level; it holds the same path afterwards.
static bool remove_at(char path[PATH_MAX], Fp8Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT || fail_to_remove(path, errno, error);
    if (!S_ISDIR(status.st_mode))
        return unlink(path) == 0 || errno == ENOENT || fail_to_remove(path, errno, error);
    if (fp8_is_mount_point(path))
        return FP8_FAIL(error, "it is a mount point, to be unmounted first") ||
               FP8_LOCATE(error, path, NULL);
    // A read-only folder would keep its files. If it is not ours to change, they say so below.
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        (void)chmod(path, status.st_mode | S_IRWXU);
    DIR *folder = opendir(path);
    if (!folder) {
        const int code = errno;
        return rmdir(path) == 0 || fail_to_remove(path, code, error);
    }
    const size_t length = strlen(path);
    const size_t room = PATH_MAX - length;
    bool ok = true;
    for (const struct dirent *entry; (entry = readdir(folder)); path[length] = '\0')
        if (!fp8_matches_any(entry->d_name, ". .."))
            ok &= (size_t)snprintf(path + length, room, "/%s", entry->d_name) < room
                      ? remove_at(path, error)
                      : fail_to_remove(path, ENAMETOOLONG, error);
    closedir(folder);
    return ok && (rmdir(path) == 0 || fail_to_remove(path, errno, error));
}

bool fp8_remove_tree(const char *path, Fp8Error *error) {
    char buffer[PATH_MAX];
    return snprintf(buffer, sizeof buffer, "%s", path) < PATH_MAX
               ? remove_at(buffer, error)
               : fail_to_remove(path, ENAMETOOLONG, error);
}
