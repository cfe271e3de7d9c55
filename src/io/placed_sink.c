// A file system lets one thread at a time write() to a file, at a fraction of what memory can take,
// so large files are written through a mapping where that is safe and many threads share one.
// Mixing the two ways costs more than the mapping alone, and so does converting straight into it.
#include <fcntl.h>
#include <stdlib.h>

#include "io/descriptor.h"
#include "io/mapping.h"
#include "io/sink.h"

enum { RESERVE_FROM_BYTES = 4 << 20 };

typedef struct {
    Fp8Sink base;
    int fd;
    const Fp8Framing *framing;
    Fp8Digest *digest;
    Fp8Mapping *mapping; // NULL if there is none
    atomic_uint_least64_t written, sum, weighted_sum;
} Sink;

static bool sink_write(Fp8Sink *sink, Fp8Extent extent, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    Fp8Digest digest = {0};
    if (self->digest)
        fp8_digest_add(&digest, extent.bytes, extent.size, extent.offset);
    self->written += extent.size;
    self->sum += digest.sum;
    self->weighted_sum += digest.weighted_sum;
    return (self->mapping && fp8_mapping_write(self->mapping, extent)) ||
           fp8_write_at(self->fd, extent.bytes, extent.size, extent.offset, error);
}

static bool write_piece(void *sink, Fp8Extent piece, Fp8Error *error) {
    return sink_write(sink, piece, error);
}

static bool sink_finish(Fp8Sink *sink, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    if (!fp8_composition_pour(self->framing->head, write_piece, sink, error))
        return false;
    for (size_t i = 0; i < self->framing->literals.count; i++)
        if (!sink_write(sink, self->framing->literals.items[i], error))
            return false;
    if (self->digest)
        *self->digest = (Fp8Digest){self->sum, self->weighted_sum};
    return self->written == self->framing->bytes || FP8_FAIL_INCOMPLETE(error);
}

static void sink_close(Fp8Sink *sink) {
    Sink *self = (Sink *)sink;
    fp8_mapping_close(self->mapping);
    free(self);
}

bool fp8_placed_sink_open(Fp8Sink **sink, int fd, const Fp8Framing *framing, uint64_t mapped_bytes,
                          Fp8Digest *digest, Fp8Error *error) {
    Sink *self = malloc(sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    *self = (Sink){.base = {sink_write, sink_finish, sink_close},
                   .fd = fd,
                   .framing = framing,
                   .digest = digest};
    *sink = &self->base;
    if (framing->bytes < RESERVE_FROM_BYTES)
        return true;
    if (fallocate(fd, 0, 0, (off_t)framing->bytes) != 0)
        return (errno != ENOSPC && errno != EDQUOT && errno != EFBIG && errno != EIO) ||
               FP8_FAIL_SYSTEM(error, errno, "cannot reserve its space");
    self->mapping = mapped_bytes ? fp8_mapping_open(fd, framing->bytes, mapped_bytes) : NULL;
    return true;
}
