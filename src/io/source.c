#include "io/source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/names.h"
#include "io/descriptor.h"
#include "io/inflater.h"
#include "io/loan.h"
#include "io/spool.h"

enum { SKIP_BYTES = 256 << 10 };

struct Fp8Source {
    const char *name, *path, *version;
    const Fp8Cancel *cancel;
    int fd;                // -1 if the file is opened for each read, or there is an inflater
    const uint8_t *memory; // in place of a file; else NULL
    Fp8Remote *remote;     // likewise
    struct stat status;
    uint64_t start; // where standard input stood, if it is a file
    uint64_t size;  // of a stream: how much has arrived
    uint64_t expected;
    bool has_expected, exactly;
    Fp8Source *inner;   // what this is made from
    uint64_t inherited; // so many bytes are read from that, and come before this one's own

    bool is_stream, ended, keeps_everything;
    Fp8Inflater *inflater;
    uint8_t head[FP8_PEEK_BYTES];
    uint8_t *skipped;
    Fp8Spool spool;
    Fp8Ranges unwanted;
};

static bool fail_to_open(const char *path, int code, Fp8Error *error) {
    char target[PATH_MAX] = {0};
    if (code == ENOENT && readlink(path, target, sizeof target - 1) > 0)
        return FP8_FAIL(
            error,
            "it is a dangling link to %s; download the file again, or copy the model with cp -L",
            target);
    return FP8_FAIL_SYSTEM(error, code, "cannot open");
}

static bool open_descriptor(Fp8Source *source, const char *path, bool stay_open, Fp8Error *error) {
    const bool standard = fp8_equal(path, "-");
    // O_NONBLOCK, since opening a FIFO would otherwise wait where no signal can end it.
    source->fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                          : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (source->fd < 0 || fstat(source->fd, &source->status) != 0)
        return fail_to_open(path, errno, error);
    if (S_ISDIR(source->status.st_mode))
        return FP8_FAIL(error, "it is a folder where a file should be; check the path");
    source->is_stream = !S_ISREG(source->status.st_mode);
    if (source->is_stream) {
        fp8_widen_pipe(source->fd);
        return true;
    }
    const off_t start = standard ? lseek(source->fd, 0, SEEK_CUR) : 0;
    source->start = fp8_min(start > 0 ? (uint64_t)start : 0, (uint64_t)source->status.st_size);
    source->size = (uint64_t)source->status.st_size - source->start;
    if (!stay_open && !standard) {
        close(source->fd);
        source->fd = -1;
    }
    return true;
}

bool fp8_source_open(Fp8Source **source, const char *path, bool stay_open, const Fp8Cancel *cancel,
                     Fp8Error *error) {
    const char *name = fp8_equal(path, "-") ? "standard input" : path;
    *source = calloc(1, sizeof **source);
    if (!*source)
        return FP8_FAIL_MEMORY(error);
    (*source)->name = name;
    (*source)->path = path;
    (*source)->cancel = cancel;
    if (open_descriptor(*source, path, stay_open, error))
        return true;
    fp8_source_close(*source);
    *source = NULL;
    return FP8_LOCATE(error, name, NULL);
}

bool fp8_source_of_memory(Fp8Source **source, const char *name, const void *bytes, uint64_t size,
                          Fp8Error *error) {
    if (!(*source = malloc(sizeof **source)))
        return FP8_FAIL_MEMORY(error);
    **source = (Fp8Source){.name = name, .fd = -1, .memory = bytes, .size = size};
    return true;
}

bool fp8_source_of_remote(Fp8Source **source, Fp8Remote *remote, uint64_t size,
                          const Fp8Cancel *cancel, Fp8Error *error) {
    if (!fp8_source_of_memory(source, "", NULL, size, error))
        return false;
    (*source)->remote = remote;
    (*source)->cancel = cancel;
    return true;
}

void fp8_source_identify(Fp8Source *source, const char *name, const char *version) {
    source->name = name;
    source->version = version;
}

void fp8_source_close(Fp8Source *source) {
    if (!source)
        return;
    if (source->fd >= 0)
        close(source->fd);
    fp8_inflater_close(source->inflater);
    fp8_source_close(source->inner);
    fp8_spool_close(&source->spool);
    free(source->unwanted.items);
    free(source->skipped);
    free(source);
}

static bool wrap(Fp8Source **source, Fp8Error *error) {
    Fp8Source *outer = malloc(sizeof *outer);
    if (!outer)
        return FP8_FAIL_MEMORY(error);
    Fp8Source *inner = *source;
    *outer = (Fp8Source){.name = inner->name,
                         .version = inner->version,
                         .cancel = inner->cancel,
                         .fd = -1,
                         .status = inner->status,
                         .inner = inner};
    *source = outer;
    return true;
}

bool fp8_source_gunzip(Fp8Source **source, Fp8Error *error) {
    if (!wrap(source, error))
        return false;
    (*source)->is_stream = true;
    return fp8_inflater_open(&(*source)->inflater, fp8_source_read_some, (*source)->inner,
                             (Fp8Range){0, UINT64_MAX}, true, error);
}

bool fp8_source_stand_in(Fp8Source **source, Fp8Error *error) {
    return wrap(source, error) && fp8_open_scratch(&(*source)->fd, error);
}

bool fp8_source_extend(Fp8Source **source, Fp8Error *error) {
    if (!fp8_source_stand_in(source, error))
        return false;
    (*source)->inherited = (*source)->inner->size;
    return true;
}

bool fp8_source_fill(Fp8Source *source, const void *bytes, size_t size, uint64_t offset,
                     Fp8Error *error) {
    offset -= source->inherited;
    source->size = fp8_max(source->size, offset + size);
    return fp8_keep_going(source->cancel, error) &&
           (fp8_write_at(source->fd, bytes, size, offset, error) ||
            FP8_FAIL_SYSTEM(error, error->system_error,
                            "cannot unpack it into a temporary file ($TMPDIR)"));
}

const char *fp8_source_name(const Fp8Source *source) {
    return source->name;
}

const char *fp8_source_version(const Fp8Source *source) {
    return source->version;
}

Fp8Remote *fp8_source_remote(const Fp8Source *source) {
    return source->inherited ? source->inner->remote : source->remote;
}

bool fp8_source_is_stream(const Fp8Source *source) {
    return source->inherited ? source->inner->is_stream : source->is_stream;
}

const struct stat *fp8_source_status(const Fp8Source *source) {
    return &source->status;
}

static bool fail_changed(Fp8Error *error) {
    return FP8_FAIL(
        error,
        "the file changed or shrank while it was being read; run again once nothing writes to it");
}

static bool fail_short(const Fp8Source *source, uint64_t needed, Fp8Error *error) {
    return FP8_FAIL(
        error, "it is truncated: %" PRIu64 " bytes were expected, but there are %" PRIu64 "; %s",
        fp8_max(needed, source->expected), source->size,
        source->exactly     ? "check --dtype and --shape"
        : source->is_stream ? "check what writes the stream, or download it again"
                            : "download it again");
}

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// A writer can set the modification time back, but not the change time. That one also moves with
// links and permissions, which are harmless.
static bool check_unchanged(const Fp8Source *source, int fd, Fp8Error *error) {
    const struct stat *then = &source->status;
    struct stat now;
    if ((fd >= 0 ? fstat(fd, &now) : stat(source->path, &now)) != 0)
        return fail_changed(error);
    const bool explained = now.st_nlink != then->st_nlink || now.st_mode != then->st_mode ||
                           now.st_uid != then->st_uid || now.st_gid != then->st_gid;
    return (now.st_ino == then->st_ino && now.st_size == then->st_size &&
            same_time(now.st_mtim, then->st_mtim) &&
            (explained || same_time(now.st_ctim, then->st_ctim))) ||
           fail_changed(error);
}

static bool read_file(Fp8Source *source, void *bytes, size_t size, uint64_t offset, bool keep,
                      size_t *got, Fp8Error *error) {
    size = offset < source->size ? fp8_min(size, source->size - offset) : 0;
    if (source->remote)
        return fp8_remote_read(source->remote, bytes, *got = size, offset, keep, error);
    if (source->memory) {
        memcpy(bytes, source->memory + fp8_min(offset, source->size), *got = size);
        return true;
    }
    const int fd =
        source->fd >= 0 ? source->fd : open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_to_open(source->path, errno, error);
    // The name may lead to another file by now.
    const bool ok = fp8_read_at(fd, bytes, size, source->start + offset, got, error) &&
                    (fd == source->fd || check_unchanged(source, fd, error));
    if (fd != source->fd)
        close(fd);
    return ok && (*got == size || fail_changed(error));
}

// Takes the stream's next bytes.
static bool pull(Fp8Source *source, uint8_t *bytes, size_t size, bool keep, size_t *got,
                 Fp8Error *error) {
    const uint64_t offset = source->size;
    *got = 0;
    if (source->ended)
        return true;
    if (!(source->inflater ? fp8_inflater_read(source->inflater, bytes, size, got, error)
                           : fp8_read_on(source->fd, bytes, size, got, source->cancel, error)))
        return false;
    source->ended = *got < size;
    source->size += *got;
    const size_t in_head = offset < FP8_PEEK_BYTES ? fp8_min(*got, FP8_PEEK_BYTES - offset) : 0;
    if (in_head)
        memcpy(source->head + offset, bytes, in_head);
    return !keep || *got == in_head ||
           fp8_spool_put(&source->spool, bytes + in_head, *got - in_head, offset + in_head, error);
}

static bool skip_to(Fp8Source *source, uint64_t offset, bool keep, Fp8Error *error) {
    while (source->size < offset && !source->ended) {
        if (!source->skipped && !(source->skipped = malloc(SKIP_BYTES)))
            return FP8_FAIL_MEMORY(error);
        const Fp8Range unwanted = fp8_ranges_from(&source->unwanted, source->size);
        const bool wanted = unwanted.begin > source->size;
        const uint64_t end = fp8_min(offset, wanted ? unwanted.begin : unwanted.end);
        size_t got;
        if (!fp8_keep_going(source->cancel, error) ||
            !pull(source, source->skipped, fp8_min(end - source->size, SKIP_BYTES), keep && wanted,
                  &got, error))
            return false;
    }
    return true;
}

static bool read_stream(Fp8Source *source, uint8_t *bytes, size_t size, uint64_t offset, bool keep,
                        size_t *got, Fp8Error *error) {
    keep |= source->keeps_everything;
    *got = 0;
    if (!skip_to(source, offset, true, error))
        return false;
    if (offset > source->size)
        return true;
    const size_t past = fp8_min(size, source->size - offset);
    const size_t in_head = offset < FP8_PEEK_BYTES ? fp8_min(past, FP8_PEEK_BYTES - offset) : 0;
    if (in_head)
        memcpy(bytes, source->head + offset, in_head);
    if (past > in_head && !fp8_spool_take(&source->spool, bytes + in_head, past - in_head,
                                          offset + in_head, keep, error))
        return false;
    if (past < size && !pull(source, bytes + past, size - past, keep, got, error))
        return false;
    *got += past;
    return true;
}

bool fp8_source_read_some(Fp8Source *source, void *bytes, size_t size, uint64_t offset, bool keep,
                          size_t *got, Fp8Error *error) {
    if (offset < source->inherited)
        return fp8_source_read_some(source->inner, bytes, size, offset, keep, got, error);
    offset -= source->inherited;
    return (source->is_stream ? read_stream(source, bytes, size, offset, keep, got, error)
                              : read_file(source, bytes, size, offset, keep, got, error)) ||
           FP8_LOCATE(error, source->name, NULL);
}

bool fp8_source_read(Fp8Source *source, void *bytes, size_t size, uint64_t offset, bool keep,
                     Fp8Error *error) {
    size_t got = 0;
    return fp8_source_read_some(source, bytes, size, offset, keep, &got, error) &&
           (got == size || fail_short(source, offset + size, error) ||
            FP8_LOCATE(error, source->name, NULL));
}

const uint8_t *fp8_source_lend(Fp8Source *source, size_t size, uint64_t offset) {
    if (offset < source->inherited)
        return fp8_source_lend(source->inner, size, offset);
    offset -= source->inherited;
    return source->fd >= 0 && !source->is_stream && offset + size <= source->size &&
                   (source->start + offset) % sizeof(double) == 0
               ? fp8_loan_take(source->fd, source->start + offset, size)
               : NULL;
}

void fp8_source_keep_everything(Fp8Source *source) {
    source->keeps_everything = true;
    if (fp8_source_remote(source))
        fp8_remote_keep_everything(fp8_source_remote(source));
}

void fp8_source_will_read(Fp8Source *source, uint64_t offset, uint64_t size) {
    Fp8Remote *remote = fp8_source_remote(source);
    if (remote && offset < FP8_MAX_SIZE)
        fp8_remote_announce(remote, (Fp8Range){offset, offset + size});
}

bool fp8_source_will_not_read(Fp8Source *source, Fp8Range range, Fp8Error *error) {
    return !source->is_stream || fp8_ranges_add(&source->unwanted, range, error);
}

bool fp8_source_size(Fp8Source *source, uint64_t *size, Fp8Error *error) {
    if (source->is_stream && !skip_to(source, UINT64_MAX, true, error))
        return FP8_LOCATE(error, source->name, NULL);
    *size = source->size;
    return true;
}

static bool check_size(const Fp8Source *source, Fp8Error *error) {
    if (source->size < source->expected)
        return fail_short(source, 0, error);
    return !source->exactly || source->size == source->expected ||
           FP8_FAIL(error,
                    "%" PRIu64 " bytes were expected, but there are %s%" PRIu64
                    "; check --dtype and --shape",
                    source->expected, source->is_stream ? "at least " : "", source->size);
}

bool fp8_source_expect(Fp8Source *source, uint64_t size, bool exactly, Fp8Error *error) {
    source->expected = size;
    source->has_expected = true;
    source->exactly = exactly;
    return (source->is_stream && !source->ended) || check_size(source, error) ||
           FP8_LOCATE(error, source->name, NULL);
}

bool fp8_source_finish(Fp8Source *source, Fp8Error *error) {
    const uint64_t end = source->exactly ? source->expected + 1 : UINT64_MAX;
    const bool ok =
        source->is_stream
            ? skip_to(source, end, false, error) && check_size(source, error)
            : source->inner || source->remote || check_unchanged(source, source->fd, error);
    if (!ok)
        return FP8_LOCATE(error, source->name, NULL);
    return !source->inner || fp8_source_finish(source->inner, error);
}

uint64_t fp8_source_surplus(const Fp8Source *source) {
    if (source->has_expected)
        return source->size > source->expected ? source->size - source->expected : 0;
    return source->inner ? fp8_source_surplus(source->inner) : 0;
}
