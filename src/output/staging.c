#include "output/staging.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/parallel.h"
#include "io/descriptor.h"
#include "io/files.h"
#include "output/guard.h"
#include "output/parts.h"
#include "output/publish.h"
#include "output/resume.h"
#include "output/work_folder.h"

typedef struct {
    int fd; // -1 if it is not open
    Fp8Sink *sink;
    Fp8Digest digest;
} OpenFile;

struct Fp8Staging {
    Fp8SinkSet sinks; // first, so that its address is the staging's
    Fp8Arena *arena;
    const Fp8Plan *plan;
    Fp8Results *results;
    OpenFile *files; // one for each of the plan's outputs
    unsigned threads;
    const Fp8OutputOptions *options;
    const Fp8Cancel *cancel;
    Fp8Destination destination;
    const char *target; // the destination, or the folder that it links to
    Fp8WorkFolder work;
    bool published;
    atomic_bool has_shards;
};

static Fp8Path path_of(const Fp8Staging *staging, const Fp8Output *output, const char *extension) {
    const char *name = output->file.name;
    const uint64_t hash = fp8_hash(FP8_HASH_START, name, strlen(name));
    return fp8_work_path(&staging->work, fp8_label("%016" PRIx64 ".%s", hash, extension).text);
}

static bool take_over(Fp8Staging *staging) {
    Fp8Error *error = staging->arena->error;
    const Fp8Path aside = fp8_work_path(&staging->work, FP8_SET_ASIDE);
    if (!fp8_publish_recover(staging->target, aside.text))
        return FP8_FAIL_SYSTEM(error, errno, "cannot put back the earlier output that lies in %s",
                               aside.text);
    // This only frees space. What stays is never used, and is told of when the folder is left.
    Fp8Error cause;
    (void)fp8_work_clear(&staging->work, staging->options->resume ? "*.data *.record *.trial" : "",
                         &cause);
    Fp8Strings names;
    if (!fp8_folder_list(&names, staging->arena, staging->work.path))
        return false;
    for (size_t i = 0; staging->options->resume && i < names.count; i++)
        staging->has_shards |= fp8_ends_with(names.items[i], ".record");
    return true;
}

bool fp8_staging_open(Fp8Staging **staging, Fp8Arena *arena, const Fp8Destination *destination,
                      const Fp8OutputOptions *options) {
    Fp8Staging *self = *staging = FP8_NEW(arena, Fp8Staging, 1);
    if (!self)
        return false;
    *self = (Fp8Staging){.arena = arena,
                         .options = options,
                         .destination = *destination,
                         .work = FP8_NO_WORK_FOLDER};
    if (destination->is_direct)
        return true;
    const char *target = self->target = fp8_is_folder(destination->path)
                                            ? fp8_path_resolve(arena, destination->path)
                                            : destination->path;
    const char *parent = target ? fp8_path_parent(arena, target) : NULL;
    if (!parent || !fp8_folder_make(parent, arena->error))
        return false;
    return (fp8_work_enter(&self->work, arena, target, options) &&
            (options->parts || take_over(self))) ||
           FP8_LOCATE(arena->error, destination->path, NULL);
}

const char *fp8_staging_trial_path(const Fp8Staging *staging, Fp8Arena *arena,
                                   const Fp8Output *output) {
    return staging->work.path ? fp8_arena_string(arena, path_of(staging, output, "trial").text)
                              : NULL;
}

static bool keeps_record(const Fp8Staging *staging, const Fp8Output *output) {
    return !staging->destination.container && output->is_shard;
}

static bool check_shard(void *context, size_t index, Fp8Error *error) {
    const Fp8Staging *staging = context;
    const Fp8Output *output = staging->plan->outputs.items[index];
    Fp8OutputState *state = &staging->results->outputs[index];
    if (*state == FP8_OUTPUT_TO_DO && keeps_record(staging, output) &&
        fp8_resume_restore(staging->results, output, path_of(staging, output, "record").text,
                           path_of(staging, output, "data").text, staging->cancel))
        *state = FP8_OUTPUT_RESUMED;
    return fp8_keep_going(staging->cancel, error);
}

// --resume after a run that had published already.
static bool must_equal_existing(const Fp8Staging *staging) {
    Fp8Strings names;
    return staging->options->resume && !staging->options->force &&
           fp8_path_exists(staging->target) &&
           (!fp8_is_folder(staging->target) ||
            !fp8_folder_list(&names, staging->arena, staging->target) || names.count);
}

typedef struct {
    const char *path;
    uint64_t bytes;
    bool differs;
} Existing;

static bool compare_piece(void *context, Fp8Extent piece, Fp8Error *error) {
    (void)error;
    Existing *file = context;
    file->differs = file->differs || !fp8_file_fits(file->path, file->bytes, piece);
    return true;
}

static bool starts_otherwise(const char *path, const Fp8Framing *framing) {
    if (!framing->head.compose)
        return !fp8_file_fits(path, framing->bytes,
                              framing->literals.count ? framing->literals.items[0]
                                                      : (Fp8Extent){0});
    Existing file = {path, framing->bytes, false};
    return fp8_composition_pour(framing->head, compare_piece, &file, &(Fp8Error){0}) &&
           file.differs;
}

// Headers hold the recipe, so they and the sizes tell of most differences before any work is done.
static bool may_equal_existing(const Fp8Staging *staging, const Fp8Plan *plan) {
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        const Fp8Framing *framing = &output->framing;
        const char *path = fp8_path_join(staging->arena, staging->target, output->file.name);
        if (path && !fp8_framing_needs_order(framing) && starts_otherwise(path, framing))
            return false;
    }
    return true;
}

static bool fail_different(const Fp8Staging *staging) {
    Fp8Error *error = staging->arena->error;
    return FP8_FAIL_AS(
               error, FP8_ERROR_OUTPUT_TAKEN,
               "the output exists, and is not what these options make; use -f to replace it") ||
           FP8_LOCATE(error, staging->destination.path, NULL);
}

static bool find_work(Fp8Staging *staging) {
    const Fp8OutputOptions *options = staging->options;
    const Fp8Plan *plan = staging->plan;
    Fp8Error *error = staging->arena->error;
    if (must_equal_existing(staging) && !may_equal_existing(staging, plan))
        return fail_different(staging);
    if (options->parts &&
        !fp8_parts_assign(staging->results, staging->arena, plan, options->part, options->parts))
        return false;
    if ((options->parts || options->resume) &&
        !fp8_parallel(plan->outputs.count, staging->threads, check_shard, staging, error))
        return false;
    uint64_t needed = 0;
    staging->has_shards = false;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        staging->has_shards |= staging->results->outputs[i] == FP8_OUTPUT_RESUMED;
        if (staging->results->outputs[i] != FP8_OUTPUT_TO_DO)
            continue;
        if (!fp8_work_vacate(&staging->work, path_of(staging, output, "record").text, error) ||
            !fp8_work_vacate(&staging->work, path_of(staging, output, "data").text, error))
            return false;
        needed += output->framing.gzip ? 0 : output->framing.bytes;
    }
    struct statvfs disk;
    if (statvfs(staging->work.path, &disk) != 0 || !disk.f_blocks)
        return true;
    const uint64_t available =
        (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    return needed <= available ||
           FP8_FAIL_SYSTEM(error, ENOSPC, "the output needs %s, and %s are free",
                           fp8_size_label(needed).text, fp8_size_label(available).text) ||
           FP8_LOCATE(error, staging->destination.path, NULL);
}

static bool open_descriptor(const Fp8Staging *staging, const Fp8Output *output, int *fd,
                            Fp8Error *error) {
    if (staging->work.path) {
        *fd = open(path_of(staging, output, "data").text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                   0666);
        return *fd >= 0 || FP8_FAIL_SYSTEM(error, errno, "cannot create the output");
    }
    const char *path = staging->destination.path;
    if (!fp8_open_to_write(fd, fp8_equal(path, "-") ? "/dev/stdout" : path, staging->cancel, error))
        return false;
    if (!isatty(*fd))
        return true;
    close(*fd);
    *fd = -1;
    return FP8_FAIL_TERMINAL(error);
}

static bool close_file(OpenFile *file, Fp8Error *error) {
    if (file->sink)
        file->sink->close(file->sink);
    // Network file systems report a full disk only here.
    const bool ok =
        file->fd < 0 || close(file->fd) == 0 || FP8_FAIL_SYSTEM(error, errno, "cannot write");
    file->sink = NULL;
    file->fd = -1;
    return ok;
}

static bool open_file(Fp8SinkSet *sinks, size_t index, uint64_t mapped_bytes, Fp8Sink **sink,
                      Fp8Error *error) {
    Fp8Staging *staging = (Fp8Staging *)sinks;
    const Fp8Output *output = staging->plan->outputs.items[index];
    OpenFile *file = &staging->files[index];
    // Another thread may try after one has failed, and must fail for the same cause.
    if (file->sink)
        file->sink->close(file->sink);
    file->sink = NULL;
    const bool ok =
        (file->fd >= 0 || open_descriptor(staging, output, &file->fd, error)) &&
        (sinks->is_stream || fp8_framing_needs_order(&output->framing)
             ? fp8_ordered_sink_open(&file->sink, file->fd, &output->framing, staging->threads,
                                     staging->cancel, error)
             : fp8_placed_sink_open(&file->sink, file->fd, &output->framing, mapped_bytes,
                                    keeps_record(staging, output) ? &file->digest : NULL, error));
    *sink = ok ? file->sink : NULL;
    return ok;
}

static bool must_sync(const Fp8Staging *staging) {
    return staging->options->sync || (staging->options->force && fp8_path_exists(staging->target));
}

static bool finish_file(Fp8SinkSet *sinks, size_t index, Fp8Error *error) {
    Fp8Staging *staging = (Fp8Staging *)sinks;
    const Fp8Output *output = staging->plan->outputs.items[index];
    OpenFile *file = &staging->files[index];
    if (!file->sink->finish(file->sink, error) || !close_file(file, error))
        return false;
    if (!staging->work.path)
        return true;
    // Publishing syncs again, which then costs little; here it overlaps with other shards.
    if (must_sync(staging) && !fp8_sync_path(path_of(staging, output, "data").text, error))
        return false;
    if (!keeps_record(staging, output))
        return true;
    if (!fp8_resume_write(path_of(staging, output, "record").text, output, file->digest,
                          staging->results, error))
        return false;
    staging->has_shards = true;
    return true;
}

static void locate_file(const Fp8SinkSet *sinks, size_t index, Fp8Error *error) {
    const Fp8Staging *staging = (const Fp8Staging *)sinks;
    const Fp8Output *output = staging->plan->outputs.items[index];
    const char *path = staging->destination.path;
    Fp8Path located;
    snprintf(located.text, sizeof located.text, "%s%s%s",
             fp8_equal(path, "-") ? "standard output" : path, *output->file.name ? "/" : "",
             output->file.name);
    fp8_error_locate(error, located.text, NULL);
}

Fp8SinkSet *fp8_staging_prepare(Fp8Staging *staging, const Fp8Plan *plan, Fp8Results *results,
                                unsigned threads, const Fp8Cancel *cancel) {
    staging->sinks =
        (Fp8SinkSet){staging->destination.is_direct, open_file, finish_file, locate_file};
    staging->plan = plan;
    staging->results = results;
    staging->threads = threads;
    staging->cancel = cancel;
    staging->files = FP8_NEW(staging->arena, OpenFile, plan->outputs.count);
    for (size_t i = 0; staging->files && i < plan->outputs.count; i++)
        staging->files[i].fd = -1;
    return staging->files && (!staging->work.path || find_work(staging)) ? &staging->sinks : NULL;
}

// The folder is made here and each file was made, or checked, by this run, so nothing that an
// earlier run left can get into the output.
static bool assemble(Fp8Staging *staging, const Fp8Plan *plan, const char *assembled) {
    Fp8Arena *arena = staging->arena;
    if (!staging->destination.container && mkdir(assembled, 0777) != 0)
        return FP8_FAIL_SYSTEM(arena->error, errno, "cannot create the output");
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Output *output = plan->outputs.items[i];
        const char *path = fp8_path_join(arena, assembled, output->file.name);
        const char *parent = path ? fp8_path_parent(arena, path) : NULL;
        if (!parent || (!fp8_is_folder(parent) && !fp8_folder_make(parent, arena->error)))
            return false;
        // A second name keeps the shard for --resume, should publishing fail.
        const Fp8Path data = path_of(staging, output, "data");
        if ((!keeps_record(staging, output) || link(data.text, path) != 0) &&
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

bool fp8_staging_publish(Fp8Staging *staging) {
    const Fp8OutputOptions *options = staging->options;
    Fp8Arena *arena = staging->arena;
    if (!staging->work.path || options->parts)
        return true;
    const Fp8Path assembled = fp8_work_unused_path(&staging->work, "new");
    const Fp8Path aside = fp8_work_path(&staging->work, FP8_SET_ASIDE);
    const bool sync = must_sync(staging);
    const char *parent = fp8_path_parent(arena, staging->target);
    bool ok = parent && assemble(staging, staging->plan, assembled.text);
    if (ok && must_equal_existing(staging)) {
        bool equal;
        ok = fp8_trees_equal(&equal, arena, assembled.text, staging->target) &&
             (equal || fail_different(staging)) && (!sync || fp8_sync_tree(arena, staging->target));
    } else if (ok) {
        inherit_access(assembled.text, staging->target);
        ok = (!sync || fp8_sync_tree(arena, assembled.text)) &&
             fp8_publish(assembled.text, staging->target, aside.text, options->force, arena->error);
    }
    staging->published = ok;
    return (ok && (!sync || fp8_sync_path(parent, arena->error))) ||
           FP8_LOCATE(arena->error, staging->destination.path, NULL);
}

const char *fp8_staging_close(Fp8Staging *staging, bool may_resume, Fp8Error *leftover) {
    *leftover = (Fp8Error){0};
    if (!staging)
        return NULL;
    Fp8WorkFolder *work = &staging->work;
    Fp8Error ignored;
    for (size_t i = 0; staging->files && i < staging->plan->outputs.count; i++)
        (void)close_file(&staging->files[i], &ignored);
    const bool stays =
        staging->options->parts || (may_resume && staging->has_shards && !staging->published);
    // An earlier output that could not be put back must not go with the folder.
    const bool holds_earlier = work->path && !staging->published &&
                               fp8_path_exists(fp8_work_path(work, FP8_SET_ASIDE).text);
    fp8_work_leave(work, !stays && !holds_earlier);
    *leftover = work->leftover;
    return stays ? work->path : NULL;
}
