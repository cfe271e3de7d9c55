#include "run/stage.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "io/descriptor.h"
#include "io/files.h"
#include "run/guard.h"
#include "run/parts.h"
#include "run/publish.h"
#include "run/record.h"

enum { LONGEST_NAME = 200 };

struct Fp8Stage {
    Fp8Arena *arena;
    const Fp8Settings *settings;
    const Fp8Cancel *cancel;
    Fp8Destination destination;
    const char *target; // the destination, or the folder that it links to
    const char *folder; // NULL until it is ours
    int lock, part_lock;
    bool published;
    atomic_bool has_shards;
};

typedef struct {
    char text[PATH_MAX];
} Path;

static Path inside(const Fp8Stage *stage, const char *name) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", stage->folder, name);
    return path;
}

static Path path_of(const Fp8Stage *stage, const Fp8Output *output, const char *extension) {
    const char *name = output->file.name;
    return inside(stage, fp8_label("%016" PRIx64 ".%s",
                                   fp8_hash(FP8_HASH_START, name, strlen(name)), extension)
                             .text);
}

// A file system without locks is no reason to refuse the work.
static bool take_lock(int *fd, const char *path, int kind, Fp8Error *error) {
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (*fd < 0)
        return FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
    if (flock(*fd, kind | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    fp8_error_set(
        error, FP8_FAILED, 0,
        "another run of fp8conv is writing this output; wait for it, or choose another -o");
    error->system_error = EBUSY;
    return false;
}

// The last holder may remove the folder between our opening the lock file and getting the lock.
static bool enter(Fp8Stage *stage, const char *folder, Fp8Error *error) {
    const Fp8Stage candidate = {.folder = folder};
    const Path lock = inside(&candidate, "lock");
    for (int attempt = 0; !stage->folder; attempt++) {
        struct stat held;
        struct stat named;
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
        if (lstat(folder, &named) == 0 && !S_ISDIR(named.st_mode))
            return FP8_FAIL(error, "%s is in the way of the work folder; remove it", folder);
        const bool locked =
            take_lock(&stage->lock, lock.text, stage->settings->parts ? LOCK_SH : LOCK_EX, error);
        if (!locked && (error->system_error != ENOENT || attempt > 100)) {
            (void)rmdir(folder);
            return false;
        }
        if (locked && fstat(stage->lock, &held) == 0 && stat(lock.text, &named) == 0 &&
            fp8_same_file(&held, &named))
            stage->folder = folder;
        else if (stage->lock >= 0)
            close(stage->lock);
    }
    return !stage->settings->parts ||
           take_lock(&stage->part_lock,
                     inside(stage, fp8_label("lock-%" PRIu64 "-of-%" PRIu64, stage->settings->part,
                                             stage->settings->parts)
                                       .text)
                         .text,
                     LOCK_EX, error);
}

static bool clear(Fp8Stage *stage, const char *spared) {
    Fp8Strings names;
    if (!fp8_folder_list(&names, stage->arena, stage->folder))
        return false;
    stage->has_shards = false;
    for (size_t i = 0; i < names.count; i++)
        if (!fp8_matches_any(names.items[i], spared))
            (void)fp8_remove_tree(inside(stage, names.items[i]).text);
        else if (fp8_ends_with(names.items[i], ".record"))
            stage->has_shards = true;
    return true;
}

bool fp8_stage_open(Fp8Stage **stage, Fp8Arena *arena, const Fp8Destination *destination,
                    const Fp8Settings *settings) {
    Fp8Stage *self = *stage = FP8_NEW(arena, Fp8Stage, 1);
    if (!self)
        return false;
    *self = (Fp8Stage){.arena = arena,
                       .settings = settings,
                       .destination = *destination,
                       .lock = -1,
                       .part_lock = -1};
    if (destination->is_direct)
        return true;
    const char *target = self->target = fp8_is_folder(destination->path)
                                            ? fp8_path_resolve(arena, destination->path)
                                            : destination->path;
    const char *parent = target ? fp8_path_parent(arena, target) : NULL;
    if (!parent || !fp8_folder_make(parent, arena->error))
        return false;
    const char *name = fp8_base_name(target);
    const Fp8Label shortened =
        fp8_label("%016" PRIx64, fp8_hash(FP8_HASH_START, name, strlen(name)));
    const char *folder = fp8_arena_print(arena, "%.*s.%s.partial", (int)(name - target), target,
                                         strlen(name) > LONGEST_NAME ? shortened.text : name);
    if (!folder || !enter(self, folder, arena->error))
        return FP8_LOCATE(arena->error, destination->path, NULL);
    if (settings->parts)
        return true;
    fp8_publish_recover(target, inside(self, "old").text);
    return clear(self, settings->resume ? "lock *.data *.record" : "lock");
}

bool fp8_stage_is_direct(const Fp8Stage *stage) {
    return stage->destination.is_direct;
}

bool fp8_stage_keeps_record(const Fp8Stage *stage, const Fp8Output *output) {
    return !stage->destination.container && output->is_shard;
}

typedef struct {
    const Fp8Stage *stage;
    const Fp8Plan *plan;
    const Fp8Cancel *cancel;
} Checker;

static bool check_shard(void *context, size_t index, Fp8Arena *arena) {
    const Checker *checker = context;
    const Fp8Stage *stage = checker->stage;
    Fp8Output *output = checker->plan->outputs.items[index];
    output->resumed = !output->skipped && fp8_stage_keeps_record(stage, output) &&
                      fp8_record_restore(output, path_of(stage, output, "record").text,
                                         path_of(stage, output, "data").text, checker->cancel);
    return fp8_keep_going(checker->cancel, arena->error);
}

// --resume after a run that had published already.
static bool must_equal_existing(const Fp8Stage *stage) {
    Fp8Strings names;
    return stage->settings->resume && !stage->settings->force && fp8_path_exists(stage->target) &&
           (!fp8_is_folder(stage->target) ||
            !fp8_folder_list(&names, stage->arena, stage->target) || names.count);
}

// Headers hold the recipe, so they and the sizes tell of most differences before any work is done.
static bool may_equal_existing(const Fp8Stage *stage, const Fp8Plan *plan) {
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        const Fp8Outline *outline = &output->outline;
        const char *path = fp8_path_join(stage->arena, stage->target, output->file.name);
        if (path && !fp8_outline_needs_order(outline) &&
            !fp8_file_fits(path, outline->bytes,
                           outline->literals.count ? outline->literals.items[0] : (Fp8Extent){0}))
            return false;
    }
    return true;
}

static bool fail_different(const Fp8Stage *stage) {
    Fp8Error *error = stage->arena->error;
    fp8_error_set(error, FP8_FAILED, 0,
                  "the output exists, and is not what these options make; use -f to replace it");
    error->system_error = EEXIST;
    return FP8_LOCATE(error, stage->destination.path, NULL);
}

bool fp8_stage_prepare(Fp8Stage *stage, Fp8Plan *plan, unsigned threads, const Fp8Cancel *cancel) {
    const Fp8Settings *settings = stage->settings;
    Fp8Error *error = stage->arena->error;
    stage->cancel = cancel;
    if (!stage->folder)
        return true;
    if (must_equal_existing(stage) && !may_equal_existing(stage, plan))
        return fail_different(stage);
    if (settings->parts && !fp8_parts_assign(plan, stage->arena, settings->part, settings->parts))
        return false;
    if ((settings->parts || settings->resume) &&
        !fp8_parallel(stage->arena, plan->outputs.count, threads, check_shard,
                      &(Checker){stage, plan, cancel}))
        return false;
    uint64_t needed = 0;
    stage->has_shards = false;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        stage->has_shards |= output->resumed;
        if (output->skipped || output->resumed)
            continue;
        (void)unlink(path_of(stage, output, "record").text);
        (void)unlink(path_of(stage, output, "data").text);
        needed += output->outline.gzip ? 0 : output->outline.bytes;
    }
    struct statvfs disk;
    if (statvfs(stage->folder, &disk) != 0 || !disk.f_blocks)
        return true;
    const uint64_t available =
        (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    return needed <= available ||
           FP8_FAIL_SYSTEM(error, ENOSPC, "the output needs %s, and %s are free",
                           fp8_size_label(needed).text, fp8_size_label(available).text) ||
           FP8_LOCATE(error, stage->destination.path, NULL);
}

bool fp8_stage_open_file(const Fp8Stage *stage, const Fp8Output *output, int *fd, Fp8Error *error) {
    if (stage->folder) {
        *fd =
            open(path_of(stage, output, "data").text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return *fd >= 0 || FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
    }
    const char *path = stage->destination.path;
    if (!fp8_open_to_write(fd, fp8_equal(path, "-") ? "/dev/stdout" : path, stage->cancel, error))
        return false;
    if (!isatty(*fd))
        return true;
    close(*fd);
    *fd = -1;
    return FP8_FAIL_TERMINAL(error);
}

static bool must_sync(const Fp8Stage *stage) {
    return stage->settings->sync || (stage->settings->force && fp8_path_exists(stage->target));
}

bool fp8_stage_finish_file(Fp8Stage *stage, const Fp8Output *output, Fp8Error *error) {
    if (!stage->folder)
        return true;
    // Publishing syncs again, which then costs little; here it overlaps with other shards.
    if (must_sync(stage) && !fp8_sync_path(path_of(stage, output, "data").text, error))
        return false;
    if (!fp8_stage_keeps_record(stage, output))
        return true;
    if (!fp8_record_write(path_of(stage, output, "record").text, output, error))
        return false;
    stage->has_shards = true;
    return true;
}

bool fp8_stage_locate(const Fp8Stage *stage, const Fp8Output *output, Fp8Error *error) {
    const char *path = stage->destination.path;
    Path located;
    snprintf(located.text, sizeof located.text, "%s%s%s",
             fp8_equal(path, "-") ? "standard output" : path, *output->file.name ? "/" : "",
             output->file.name);
    return FP8_LOCATE(error, located.text, NULL);
}

static bool assemble(Fp8Stage *stage, const Fp8Plan *plan, const char *assembled) {
    Fp8Arena *arena = stage->arena;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        const char *path = fp8_path_join(arena, assembled, output->file.name);
        const char *parent = path ? fp8_path_parent(arena, path) : NULL;
        if (!parent || (!fp8_is_folder(parent) && !fp8_folder_make(parent, arena->error)))
            return false;
        // A second name keeps the shard for --resume, should publishing fail.
        const Path data = path_of(stage, output, "data");
        if ((!fp8_stage_keeps_record(stage, output) || link(data.text, path) != 0) &&
            rename(data.text, path) != 0)
            return FP8_FAIL_SYSTEM(arena->error, errno, "cannot give the output its name");
    }
    return true;
}

// A folder that was made private for the output stays so.
static void inherit_access(const char *path, const char *replaced) {
    struct stat status;
    if (fp8_is_folder(path) != fp8_is_folder(replaced) || lstat(replaced, &status) != 0 ||
        S_ISLNK(status.st_mode))
        return;
    if (chown(path, (uid_t)-1, status.st_gid) != 0)
        status.st_mode &= ~(mode_t)S_ISGID;
    (void)chmod(path, (status.st_mode & 07777) | S_IRUSR | S_IWUSR);
}

bool fp8_stage_publish(Fp8Stage *stage, const Fp8Plan *plan) {
    const Fp8Settings *settings = stage->settings;
    Fp8Arena *arena = stage->arena;
    if (!stage->folder || settings->parts)
        return true;
    const Path assembled = inside(stage, "new");
    const bool sync = must_sync(stage);
    const char *parent = fp8_path_parent(arena, stage->target);
    bool ok = parent && assemble(stage, plan, assembled.text);
    if (ok && must_equal_existing(stage)) {
        bool equal;
        ok = fp8_trees_equal(&equal, arena, assembled.text, stage->target) &&
             (equal || fail_different(stage)) && (!sync || fp8_sync_tree(arena, stage->target));
    } else if (ok) {
        inherit_access(assembled.text, stage->target);
        ok = (!sync || fp8_sync_tree(arena, assembled.text)) &&
             fp8_publish(assembled.text, stage->target, inside(stage, "old").text, settings->force,
                         arena->error);
    }
    stage->published = ok;
    return (ok && (!sync || fp8_sync_path(parent, arena->error))) ||
           FP8_LOCATE(arena->error, stage->destination.path, NULL);
}

const char *fp8_stage_close(Fp8Stage *stage, bool may_resume) {
    if (!stage)
        return NULL;
    const bool stays = stage->folder && (stage->settings->parts ||
                                         (may_resume && stage->has_shards && !stage->published));
    // An earlier output that could not be put back must not go with the folder.
    if (stage->folder && !stays &&
        (stage->published || !fp8_path_exists(inside(stage, "old").text)))
        (void)fp8_remove_tree(stage->folder);
    if (stage->part_lock >= 0)
        close(stage->part_lock);
    if (stage->lock >= 0)
        close(stage->lock);
    return stays ? stage->folder : NULL;
}
