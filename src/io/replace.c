#include "io/replace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/names.h"
#include "io/descriptor.h"
#include "io/files.h"

// Returns the file, locked and empty, or -1 if it is not ours to use.
static int claim(const char *path) {
    struct stat named;
    if (lstat(path, &named) == 0 && named.st_uid != geteuid())
        return -1;
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
    if (fd < 0)
        return -1;
    // A file system without locks would otherwise keep the empty file for ever.
    const bool locked = flock(fd, LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK)
        (void)unlink(path);
    // ext4 sends a truncated file to the disk as it is closed, behind all the shards' data.
    struct stat held;
    if (locked && fstat(fd, &held) == 0 && lstat(path, &named) == 0 &&
        fp8_same_file(&held, &named) && S_ISREG(held.st_mode) && held.st_nlink == 1 &&
        (!held.st_size || ftruncate(fd, 0) == 0))
        return fd;
    close(fd);
    return -1;
}

// The name follows from the target's, so that what a killed run left is used up by the next one.
// Returns the lock on it, or -1 with a name of this thread's own.
static int name_temporary(char temporary[PATH_MAX], const char *path) {
    const char *name = fp8_base_name(path);
    const int folder_length = (int)(name - path);
    snprintf(temporary, PATH_MAX, "%.*s.fp8conv-%016" PRIx64 ".partial", folder_length, path,
             fp8_hash(FP8_HASH_START, name, strlen(name)));
    const int lock = claim(temporary);
    if (lock < 0)
        snprintf(temporary, PATH_MAX, "%.*s.fp8conv-%d-%d.partial", folder_length, path,
                 (int)getpid(), (int)gettid());
    return lock;
}

typedef struct {
    int fd;
    const Fp8Cancel *cancel;
} Stream;

static bool write_piece(void *context, Fp8Extent piece, Fp8Error *error) {
    const Stream *stream = context;
    return fp8_write_unless_stalled(stream->fd, piece.bytes, piece.size, stream->cancel, error);
}

// A locked file is written through its lock, since SMB refuses any other descriptor. Closing the
// copy reports errors while the lock is still held.
static bool write_file(const char *path, int lock, Fp8Composition contents, const Fp8Cancel *cancel,
                       Fp8Error *error) {
    int fd = lock >= 0 ? fcntl(lock, F_DUPFD_CLOEXEC, 0) : -1;
    const bool ok = (fd >= 0 || fp8_open_to_write(&fd, path, cancel, error)) &&
                    fp8_composition_pour(contents, write_piece, &(Stream){fd, cancel}, error);
    if (fd >= 0 && close(fd) != 0 && ok)
        return FP8_FAIL_SYSTEM(error, errno, "cannot write");
    return ok;
}

bool fp8_file_replace_with(const char *path, Fp8Composition contents, const Fp8Cancel *cancel,
                           Fp8Error *error) {
    // Renaming over /dev/stdout, or any other link or device, would destroy it.
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_file(path, -1, contents, cancel, error) || FP8_LOCATE(error, path, NULL);
    char temporary[PATH_MAX];
    const int lock = name_temporary(temporary, path);
    const bool ok =
        write_file(temporary, lock, contents, cancel, error) &&
        (rename(temporary, path) == 0 || FP8_FAIL_SYSTEM(error, errno, "cannot create"));
    if (!ok)
        (void)unlink(temporary);
    if (lock >= 0)
        close(lock);
    return ok || FP8_LOCATE(error, path, NULL);
}

static void add_extent(Fp8Text *text, const void *subject) {
    const Fp8Extent *extent = subject;
    fp8_text_append(text, extent->bytes, extent->size);
}

bool fp8_file_replace(const char *path, const void *bytes, size_t size, const Fp8Cancel *cancel,
                      Fp8Error *error) {
    return fp8_file_replace_with(path, (Fp8Composition){add_extent, &(Fp8Extent){0, bytes, size}},
                                 cancel, error);
}
