#include "output/publish.h"

#include <fcntl.h>
#include <stdio.h>

#include "io/files.h"

static bool fail_to_rename(int code, Fp8Error *error) {
    if (code == EEXIST || code == ENOTEMPTY)
        return FP8_FAIL_SYSTEM(error, code,
                               "the output appeared during the run, and only -f replaces it");
    return FP8_FAIL_SYSTEM(error, code, "cannot give the output its name");
}

static bool exchange(const char *finished, const char *path, const char *aside, Fp8Error *error) {
    if (renameat2(AT_FDCWD, finished, AT_FDCWD, path, RENAME_EXCHANGE) == 0)
        return true;
    if (rename(path, aside) == 0 && rename(finished, path) == 0)
        return true;
    const int code = errno;
    fp8_publish_recover(path, aside);
    return fail_to_rename(code, error);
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

void fp8_publish_recover(const char *path, const char *aside) {
    if (!fp8_path_exists(path))
        (void)rename(aside, path);
}
