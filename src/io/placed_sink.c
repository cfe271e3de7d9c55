// A file system lets one thread at a time write() to a file, at a fraction of what memory can take.
// Threads that find it busy copy into a shared mapping instead, where that is safe.
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/checked.h"
#include "io/descriptor.h"
#include "io/sink.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum { RESERVE_FROM_BYTES = 4 << 20, HUGE_PAGE_BYTES = 2 << 20, VECTOR_LENGTH = 64 };

typedef struct {
    Fp8Sink base;
    int fd;
    const Fp8Outline *outline;
    Fp8Digest *digest;
    uint8_t *mapping; // NULL if there is none
    atomic_bool writing;
    atomic_uint_least64_t written, sum, weighted_sum;
} Sink;

static bool write_vector(Sink *self, const Fp8Extent *extents, size_t count, Fp8Error *error) {
    while (count) {
        struct iovec vector[VECTOR_LENGTH];
        const size_t length = fp8_min(count, VECTOR_LENGTH);
        for (size_t i = 0; i < length; i++)
            vector[i] = (struct iovec){(void *)extents[i].bytes, extents[i].size};
        const ssize_t result =
            length > 1 ? pwritev(self->fd, vector, (int)length, (off_t)extents->offset) : 0;
        // What that left is written piece by piece, which also tells the reason.
        size_t done = result > 0 ? (size_t)result : 0;
        for (size_t i = 0; i < length; i++, extents++, count--) {
            const size_t part = fp8_min(done, extents->size);
            if (!fp8_write_at(self->fd, extents->bytes + part, extents->size - part,
                              extents->offset + part, error))
                return false;
            done -= part;
        }
    }
    return true;
}

// Populating first turns what would be a SIGBUS into a plain refusal.
static bool copy_to_mapping(Sink *self, const Fp8Extent *extents, size_t count) {
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t begin = extents->offset / page * page;
    const uint64_t end = extents[count - 1].offset + extents[count - 1].size;
    if (madvise(self->mapping + begin, end - begin, MADV_POPULATE_WRITE) != 0)
        return false;
    for (size_t i = 0; i < count; i++)
        memcpy(self->mapping + extents[i].offset, extents[i].bytes, extents[i].size);
    // The data stays in the page cache; this only keeps it out of our resident set.
    (void)madvise(self->mapping + begin, end - begin, MADV_DONTNEED);
    return true;
}

static bool sink_write(Fp8Sink *sink, const Fp8Extent *extents, size_t count, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    Fp8Digest digest = {0};
    for (size_t i = 0; i < count; i++) {
        if (self->digest)
            fp8_digest_add(&digest, extents[i].bytes, extents[i].size, extents[i].offset);
        self->written += extents[i].size;
    }
    self->sum += digest.sum;
    self->weighted_sum += digest.weighted_sum;

    const bool busy = atomic_exchange(&self->writing, true);
    if (busy && self->mapping && copy_to_mapping(self, extents, count))
        return true;
    const bool ok = write_vector(self, extents, count, error);
    if (!busy)
        self->writing = false;
    return ok;
}

static bool sink_finish(Fp8Sink *sink, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    for (size_t i = 0; i < self->outline->literals.count; i++)
        if (!sink_write(sink, &self->outline->literals.items[i], 1, error))
            return false;
    if (self->digest)
        *self->digest = (Fp8Digest){self->sum, self->weighted_sum};
    return self->written == self->outline->bytes || FP8_FAIL_INCOMPLETE(error);
}

static void sink_close(Fp8Sink *sink) {
    Sink *self = (Sink *)sink;
    if (self->mapping)
        munmap(self->mapping, self->outline->bytes);
    free(self);
}

// Local file systems that overwrite in place, so that reserved space really is reserved.
static bool mapping_is_safe(int fd) {
    struct statfs status;
    return fstatfs(fd, &status) == 0 &&
           (status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC ||
            status.f_type == TMPFS_MAGIC || status.f_type == OVERLAYFS_SUPER_MAGIC);
}

bool fp8_placed_sink_open(Fp8Sink **sink, int fd, const Fp8Outline *outline, Fp8Digest *digest,
                          Fp8Error *error) {
    Sink *self = malloc(sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    *self = (Sink){.base = {sink_write, sink_finish, sink_close},
                   .fd = fd,
                   .outline = outline,
                   .digest = digest};
    *sink = &self->base;
    if (outline->bytes < RESERVE_FROM_BYTES)
        return true;
    if (fallocate(fd, 0, 0, (off_t)outline->bytes) != 0)
        return (errno != ENOSPC && errno != EDQUOT && errno != EFBIG && errno != EIO) ||
               FP8_FAIL_SYSTEM(error, errno, "cannot reserve its space");
    void *mapping = mapping_is_safe(fd)
                        ? mmap(NULL, outline->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                        : MAP_FAILED;
    if (mapping != MAP_FAILED) {
        (void)madvise(mapping, outline->bytes, MADV_HUGEPAGE);
        self->mapping = mapping;
    }
    return true;
}
