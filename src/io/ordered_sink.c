// Puts an output's bytes in order for a pipe, for gzip, or for zip's checksums.
#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"
#include "io/deflater.h"
#include "io/sink.h"
#include "io/spool.h"

typedef struct {
    Fp8Sink base;
    int fd;
    const Fp8Framing *framing;
    const Fp8Cancel *cancel;
    Fp8Deflater *deflater; // NULL without gzip
    Fp8Spool spool;
    uint64_t position;
    size_t next_literal, next_checksum;
    uLong crc;
    uint8_t buffer[256 << 10];
} Sink;

static void update_checksums(Sink *self, const uint8_t *bytes, size_t size) {
    const uint64_t end = self->position + size;
    for (; self->next_checksum < self->framing->checksums.count; self->next_checksum++) {
        const Fp8Checksum *checksum = &self->framing->checksums.items[self->next_checksum];
        const uint64_t from = fp8_max(checksum->begin, self->position);
        const uint64_t to = fp8_min(checksum->end, end);
        if (from < to)
            self->crc = crc32_z(self->crc, bytes + (from - self->position), to - from);
        if (checksum->end > end)
            return;
        fp8_store_le(checksum->places[0], self->crc, 4);
        fp8_store_le(checksum->places[1], self->crc, 4);
        self->crc = 0;
    }
}

static bool emit(Sink *self, const uint8_t *bytes, size_t size, Fp8Error *error) {
    update_checksums(self, bytes, size);
    self->position += size;
    return self->deflater ? fp8_deflater_write(self->deflater, bytes, size, error)
                          : fp8_write_on(self->fd, bytes, size, self->cancel, error);
}

static bool emit_piece(void *self, Fp8Extent piece, Fp8Error *error) {
    return emit(self, piece.bytes, piece.size, error);
}

// Emits the head, literals and spooled bytes whose turn has come.
static bool catch_up(Sink *self, Fp8Error *error) {
    const Fp8Framing *framing = self->framing;
    if (!self->position && !fp8_composition_pour(framing->head, emit_piece, self, error))
        return false;
    for (;;) {
        const Fp8Range held = fp8_ranges_from(&self->spool.held, self->position);
        if (self->next_literal < framing->literals.count &&
            framing->literals.items[self->next_literal].offset == self->position) {
            const Fp8Extent *literal = &framing->literals.items[self->next_literal++];
            if (!emit(self, literal->bytes, literal->size, error))
                return false;
        } else if (held.begin == self->position) {
            const size_t size = fp8_min(held.end - held.begin, sizeof self->buffer);
            if (!fp8_spool_take(&self->spool, self->buffer, size, held.begin, false, error) ||
                !emit(self, self->buffer, size, error))
                return false;
        } else {
            return true;
        }
    }
}

static bool sink_write(Fp8Sink *sink, Fp8Extent extent, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    return catch_up(self, error) &&
           (extent.offset == self->position
                ? emit(self, extent.bytes, extent.size, error)
                : fp8_spool_put(&self->spool, extent.bytes, extent.size, extent.offset, error));
}

static bool sink_finish(Fp8Sink *sink, Fp8Error *error) {
    Sink *self = (Sink *)sink;
    if (!catch_up(self, error))
        return false;
    if (self->spool.held.count ||
        (!self->framing->endless && self->position != self->framing->bytes))
        return FP8_FAIL_INCOMPLETE(error);
    return !self->deflater || fp8_deflater_finish(self->deflater, error);
}

static void sink_close(Fp8Sink *sink) {
    Sink *self = (Sink *)sink;
    fp8_deflater_close(self->deflater);
    fp8_spool_close(&self->spool);
    free(self);
}

bool fp8_ordered_sink_open(Fp8Sink **sink, int fd, const Fp8Framing *framing, unsigned threads,
                           const Fp8Cancel *cancel, Fp8Error *error) {
    Sink *self = calloc(1, sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    self->base = (Fp8Sink){sink_write, sink_finish, sink_close};
    self->fd = fd;
    self->framing = framing;
    self->cancel = cancel;
    *sink = &self->base;
    fp8_widen_pipe(fd);
    return !framing->gzip || fp8_deflater_open(&self->deflater, fd, threads, cancel, error);
}
