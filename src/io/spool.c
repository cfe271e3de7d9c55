#include "io/spool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/descriptor.h"

bool fp8_spool_put(Fp8Spool *spool, const void *bytes, size_t size, uint64_t offset,
                   Fp8Error *error) {
    if (!spool->is_open && !fp8_open_scratch(&spool->fd, error))
        return false;
    spool->is_open = true;
    if (!fp8_write_at(spool->fd, bytes, size, offset, error))
        return FP8_FAIL_SYSTEM(error, error->system_error,
                               "cannot hold part of the stream in a temporary file ($TMPDIR)");
    return fp8_ranges_add(&spool->held, (Fp8Range){offset, offset + size}, error);
}

bool fp8_spool_take(Fp8Spool *spool, void *bytes, size_t size, uint64_t offset, bool keep,
                    Fp8Error *error) {
    const Fp8Range member = fp8_ranges_from(&spool->held, offset);
    size_t got = 0;
    if (member.begin <= offset && offset + size <= member.end &&
        !fp8_read_at(spool->fd, bytes, size, offset, &got, error))
        return false;
    if (got != size)
        return FP8_FAIL(
            error,
            "part of the stream is needed again but was not kept; save the input as a file first");
    if (keep)
        return true;
    (void)fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                    (off_t)size);
    return fp8_ranges_remove(&spool->held, (Fp8Range){offset, offset + size}, error);
}

void fp8_spool_close(Fp8Spool *spool) {
    if (spool->is_open)
        close(spool->fd);
    free(spool->held.items);
    *spool = (Fp8Spool){0};
}
