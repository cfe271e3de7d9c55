#include "output/publish.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "io/files.h"
#include "io/remove.h"

static bool fail_to_rename(int code, Fp8Error *error) {
    if (code == EEXIST || code == ENOTEMPTY)
        return FP8_FAIL_SYSTEM(error, code,
                               "the output appeared during the run, and only -f replaces it");
    return FP8_FAIL_SYSTEM(error, code, "cannot give the output its name");
}

static bool is_on_overlay(const char *path) {
    struct statfs disk;
    return statfs(path, &disk) == 0 && disk.f_type == OVERLAYFS_SUPER_MAGIC;
}

static bool exchange(const char *finished, const char *path, const char *aside, Fp8Error *error) {
    if (renameat2(AT_FDCWD, finished, AT_FDCWD, path, RENAME_EXCHANGE) == 0)
        return true;
    if (rename(path, aside) != 0) {
        // overlayfs cannot rename a folder of a lower layer, such as a container's image.
        const int code = errno;
        if (code != EXDEV || !is_on_overlay(path))
            return fail_to_rename(code, error);
        return fp8_remove_tree(path, error) &&
               (rename(finished, path) == 0 || fail_to_rename(errno, error));
    }
    if (rename(finished, path) == 0)
        return true;
    const int code = errno;
    return fp8_publish_recover(path, aside)
               ? fail_to_rename(code, error)
               : FP8_FAIL_SYSTEM(error, code,
                                 "cannot give the output its name, nor put back the earlier one, "
                                 "which lies in %s",
                                 aside);
}

bool fp8_publish(const char *finished, const char *path, const char *aside, bool replace,
                 Fp8Error *error) {
    // A plain rename replaces any file, but of folders only an empty one.
    if (fp8_is_folder(finished) && replace && fp8_path_exists(path))
        return exchange(finished, path, aside, error);
    if (!fp8_is_folder(finished) && !replace) {
        if (renameat2(AT_FDCWD, finished, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
            return true;
        if (fp8_path_exists(path))
            return fail_to_rename(EEXIST, error);
    }
    return rename(finished, path) == 0 || fail_to_rename(errno, error);
}

bool fp8_publish_recover(const char *path, const char *aside) {
    return fp8_path_exists(path) || !fp8_path_exists(aside) || rename(aside, path) == 0;
}
