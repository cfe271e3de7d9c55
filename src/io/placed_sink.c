// A file system lets one thread at a time write() to a file, at a fraction of what memory can take,
// so large files are written through a mapping where that is safe and many threads share one.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "base/checked.h"
#include "io/descriptor.h"
#include "io/mapping.h"
#include "io/sink.h"

enum { RESERVE_FROM_BYTES = 4 << 20, VECTOR_LENGTH = 64 };

typedef struct {
    Fp8Sink base;
    int fd;
    const Fp8Outline *outline;
    Fp8Digest *digest;
    Fp8Mapping *mapping; // NULL if there is none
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
    return (self->mapping && fp8_mapping_write(self->mapping, extents, count)) ||
           write_vector(self, extents, count, error);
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
    fp8_mapping_close(self->mapping);
    free(self);
}

bool fp8_placed_sink_open(Fp8Sink **sink, int fd, const Fp8Outline *outline, uint64_t mapped_bytes,
                          Fp8Digest *digest, Fp8Error *error) {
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
    self->mapping = mapped_bytes ? fp8_mapping_open(fd, outline->bytes, mapped_bytes) : NULL;
    return true;
}
