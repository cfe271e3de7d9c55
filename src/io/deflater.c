#include "io/deflater.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/checked.h"
#include "base/parallel.h"

enum { BLOCK_BYTES = 256 << 10 };

typedef struct {
    z_stream stream;
    size_t size;
    uLong crc;
    uint8_t plain[BLOCK_BYTES];
    uint8_t packed[BLOCK_BYTES + BLOCK_BYTES / 64]; // deflate adds a few bytes per stored block
} Block;

struct Fp8Deflater {
    int fd;
    const Fp8Cancel *cancel;
    uLong crc;
    uint64_t total;
    size_t filled, count; // blocks
    Block blocks[];
};

bool fp8_deflater_open(Fp8Deflater **deflater, int fd, unsigned threads, const Fp8Cancel *cancel,
                       Fp8Error *error) {
    Fp8Deflater *self = *deflater = calloc(1, sizeof *self + threads * sizeof(Block));
    if (!self)
        return FP8_FAIL_MEMORY(error);
    self->fd = fd;
    self->cancel = cancel;
    self->count = threads;
    // Weights have no repeats worth searching for: Z_RLE is both faster and smaller on them.
    for (size_t i = 0; i < self->count; i++)
        if (deflateInit2(&self->blocks[i].stream, 1, Z_DEFLATED, -MAX_WBITS, 8, Z_RLE) != Z_OK)
            return FP8_FAIL_MEMORY(error);
    static const uint8_t header[] = {0x1F, 0x8B, Z_DEFLATED, 0, 0, 0, 0, 0, 0, 3};
    return fp8_write_on(fd, header, sizeof header, cancel, error);
}

static bool compress_block(void *context, size_t index, Fp8Error *error) {
    Block *block = &((Fp8Deflater *)context)->blocks[index];
    z_stream *stream = &block->stream;
    deflateReset(stream);
    stream->next_in = block->plain;
    stream->avail_in = (uInt)block->size;
    stream->next_out = block->packed;
    stream->avail_out = sizeof block->packed;
    block->crc = crc32(0, block->plain, (uInt)block->size);
    return (deflate(stream, Z_SYNC_FLUSH) == Z_OK && stream->avail_out > 0) ||
           FP8_FAIL(error, "zlib failed; leave out --gzip");
}

static bool flush(Fp8Deflater *self, Fp8Error *error) {
    bool ok = fp8_parallel(self->filled, self->filled, compress_block, self, error);
    for (size_t i = 0; ok && i < self->filled; i++) {
        Block *block = &self->blocks[i];
        ok = fp8_write_on(self->fd, block->packed, block->stream.total_out, self->cancel, error);
        self->crc = crc32_combine(self->crc, block->crc, (z_off_t)block->size);
        self->total += block->size;
        block->size = 0;
    }
    self->filled = 0;
    return ok;
}

bool fp8_deflater_write(Fp8Deflater *deflater, const uint8_t *bytes, size_t size, Fp8Error *error) {
    while (size) {
        Block *block = &deflater->blocks[deflater->filled];
        const size_t count = fp8_min(size, BLOCK_BYTES - block->size);
        memcpy(block->plain + block->size, bytes, count);
        block->size += count;
        bytes += count;
        size -= count;
        deflater->filled += block->size == BLOCK_BYTES;
        if (deflater->filled == deflater->count && !flush(deflater, error))
            return false;
    }
    return true;
}

bool fp8_deflater_finish(Fp8Deflater *deflater, Fp8Error *error) {
    deflater->filled += deflater->blocks[deflater->filled].size > 0;
    if (!flush(deflater, error))
        return false;
    uint8_t trailer[10] = {3, 0}; // an empty last block
    fp8_store_le(trailer + 2, deflater->crc, 4);
    fp8_store_le(trailer + 6, deflater->total, 4);
    return fp8_write_on(deflater->fd, trailer, sizeof trailer, deflater->cancel, error);
}

void fp8_deflater_close(Fp8Deflater *deflater) {
    for (size_t i = 0; deflater && i < deflater->count; i++)
        deflateEnd(&deflater->blocks[i].stream);
    free(deflater);
}
