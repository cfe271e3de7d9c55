#include "output/work_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "io/files.h"
#include "io/remove.h"

enum { LONGEST_NAME = 200, ATTEMPTS = 100, PAUSE_MILLISECONDS = 10 };

#define LOCK "lock"
#define TRASH "trash"

static Fp8Path inside(const char *folder, const char *name) {
    Fp8Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

static Fp8Path unused(const char *stem) {
    Fp8Path path;
    snprintf(path.text, sizeof path.text, "%s", stem);
    for (unsigned number = 1; fp8_path_exists(path.text); number++)
        if (snprintf(path.text, sizeof path.text, "%s-%u", stem, number) >= PATH_MAX)
            break;
    return path;
}

Fp8Path fp8_work_path(const Fp8WorkFolder *work, const char *name) {
    return inside(work->path, name);
}

Fp8Path fp8_work_unused_path(const Fp8WorkFolder *work, const char *name) {
    return unused(inside(work->path, name).text);
}

// A file system without locks is no reason to refuse the work.
static bool take_lock(int *fd, const char *path, int kind, Fp8Error *error) {
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (*fd < 0)
        return FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
    if (flock(*fd, kind | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    return FP8_FAIL_AS(
        error, FP8_ERROR_OUTPUT_TAKEN,
        "another run of fp8conv is writing this output; wait for it, or choose another -o");
}

// A run that has ended may have been another user's, such as root in a container.
static bool move_foreign_folder(Fp8WorkFolder *work, const char *folder, Fp8Error *error) {
    const int lock = open(inside(folder, LOCK).text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    const bool is_idle = lock >= 0 ? flock(lock, LOCK_EX | LOCK_NB) == 0 : errno == ENOENT;
    const Fp8Path aside = unused(folder);
    const bool moved = is_idle && rename(folder, aside.text) == 0;
    if (lock >= 0)
        close(lock);
    if (!moved)
        return FP8_FAIL_SYSTEM(error, EACCES,
                               "another user's work folder is in the way; choose another -o, or "
                               "have them remove %s",
                               folder);
    fp8_error_set(&work->leftover, FP8_ERROR_SYSTEM, 0, "another user's run left it");
    fp8_error_locate(&work->leftover, aside.text, NULL);
    return true;
}

// The last holder may remove the folder between our opening the lock file and getting the lock.
static bool lock_folder(Fp8WorkFolder *work, const char *folder, int kind, Fp8Error *error) {
    const Fp8Path lock = inside(folder, LOCK);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        struct stat held;
        struct stat named;
        const bool made = mkdir(folder, 0777) == 0;
        if (!made && errno != EEXIST)
            return FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
        if (lstat(folder, &named) == 0 && !S_ISDIR(named.st_mode))
            return FP8_FAIL(error, "%s is in the way of the work folder; remove it", folder);
        if (take_lock(&work->lock, lock.text, kind, error)) {
            if (fstat(work->lock, &held) == 0 && stat(lock.text, &named) == 0 &&
                fp8_same_file(&held, &named)) {
                work->path = folder;
                return true;
            }
            close(work->lock);
            work->lock = -1;
        } else if (!made && error->system_error == EACCES) {
            if (rmdir(folder) != 0 && !move_foreign_folder(work, folder, error))
                return false;
        } else if (error->kind != FP8_ERROR_NOT_FOUND) {
            (void)rmdir(folder); // it goes only if it is empty, and so nobody's
            return false;
        }
    }
    return FP8_FAIL_AS(error, FP8_ERROR_SYSTEM, "cannot lock %s; choose another -o", folder);
}

bool fp8_work_enter(Fp8WorkFolder *work, Fp8Arena *arena, const char *target,
                    const Fp8OutputOptions *options) {
    const char *name = fp8_base_name(target);
    const Fp8Label shortened =
        fp8_label("%016" PRIx64, fp8_hash(FP8_HASH_START, name, strlen(name)));
    const char *folder = fp8_arena_print(arena, "%.*s.%s.partial", (int)(name - target), target,
                                         strlen(name) > LONGEST_NAME ? shortened.text : name);
    const Fp8Label part = fp8_label(LOCK "-%" PRIu64 "-of-%" PRIu64, options->part, options->parts);
    return folder && lock_folder(work, folder, options->parts ? LOCK_SH : LOCK_EX, arena->error) &&
           (!options->parts ||
            take_lock(&work->part_lock, inside(folder, part.text).text, LOCK_EX, arena->error));
}

// The name is part of the new one, since parts do this side by side.
static bool move_to_trash(Fp8Path *moved, const Fp8WorkFolder *work, const char *path) {
    *moved = fp8_work_unused_path(work, fp8_label(TRASH "-%.200s", fp8_base_name(path)).text);
    return rename(path, moved->text) == 0;
}

bool fp8_work_vacate(const Fp8WorkFolder *work, const char *path, Fp8Error *error) {
    Fp8Path moved;
    Fp8Error cause;
    if (fp8_remove_tree(path, &cause) || move_to_trash(&moved, work, path))
        return true;
    *error = cause;
    return false;
}

static bool discard(const Fp8WorkFolder *work, const char *name, Fp8Error *error) {
    const Fp8Path path = inside(work->path, name);
    Fp8Path moved;
    // Half of an earlier output must never be taken for one to put back.
    if (fp8_equal(name, FP8_SET_ASIDE) && move_to_trash(&moved, work, path.text))
        return fp8_remove_tree(moved.text, error);
    return fp8_remove_tree(path.text, error);
}

bool fp8_work_clear(const Fp8WorkFolder *work, const char *spared, Fp8Error *error) {
    DIR *folder = opendir(work->path);
    if (!folder)
        return FP8_FAIL_SYSTEM(error, errno, "cannot list the folder") ||
               FP8_LOCATE(error, work->path, NULL);
    bool ok = true;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!fp8_matches_any(entry->d_name, ". .. " LOCK " " FP8_OPEN_BUT_REMOVED) &&
            !fp8_matches_any(entry->d_name, spared))
            ok &= discard(work, entry->d_name, error);
    closedir(folder);
    return ok;
}

// FUSE and NFS keep a removed file, under a hidden name, until a moment after it is closed.
static bool wait_for_release(int *attempt, const Fp8Error *error) {
    if ((error->system_error != ENOTEMPTY && error->system_error != EBUSY) ||
        ++*attempt >= ATTEMPTS)
        return false;
    (void)poll(NULL, 0, PAUSE_MILLISECONDS);
    return true;
}

// The lock's name goes while it is still held, or another run could take a lock that has no name.
static bool empty_folder(const Fp8WorkFolder *work, Fp8Error *error) {
    for (int attempt = 0; !fp8_work_clear(work, "", error);)
        if (!wait_for_release(&attempt, error))
            return false;
    return fp8_remove_tree(inside(work->path, LOCK).text, error);
}

// Without the lock only hidden names are ours: anything else is the next run's already.
static bool remove_folder(const char *path, Fp8Error *error) {
    for (int attempt = 0; rmdir(path) != 0 && errno != ENOENT;) {
        fp8_error_set(error, FP8_ERROR_SYSTEM, errno, "cannot remove it");
        if (fp8_path_exists(inside(path, LOCK).text))
            return true;
        if (!wait_for_release(&attempt, error))
            return FP8_LOCATE(error, path, NULL);
        DIR *folder = opendir(path);
        for (const struct dirent *entry; folder && (entry = readdir(folder));)
            if (fp8_matches_any(entry->d_name, FP8_OPEN_BUT_REMOVED))
                (void)unlinkat(dirfd(folder), entry->d_name, 0); // the next rmdir tells
        if (folder)
            closedir(folder);
    }
    return true;
}

void fp8_work_leave(Fp8WorkFolder *work, bool removes) {
    Fp8Error error;
    removes &= work->path != NULL;
    const bool emptied = removes && empty_folder(work, &error);
    if (work->part_lock >= 0)
        close(work->part_lock);
    if (work->lock >= 0)
        close(work->lock);
    if (removes && !(emptied && remove_folder(work->path, &error)))
        work->leftover = error;
}
