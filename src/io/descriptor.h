// Whole reads and writes on file descriptors, through signals and short counts.
#pragma once

#include <stddef.h>

#include "base/system.h"

// `*got` is less than `size` only at the end of the file.
bool fp8_read_at(int fd, void *bytes, size_t size, uint64_t offset, size_t *got, Fp8Error *error);
bool fp8_write_at(int fd, const void *bytes, size_t size, uint64_t offset, Fp8Error *error);

// The same for pipes and the like. They notice a cancellation even if the other end is stalled.
bool fp8_read_on(int fd, void *bytes, size_t size, size_t *got, const Fp8Cancel *cancel,
                 Fp8Error *error);
bool fp8_write_on(int fd, const void *bytes, size_t size, const Fp8Cancel *cancel, Fp8Error *error);

// For a report, which a stopped run writes too: the stop ends it only if its reader has stalled.
bool fp8_write_unless_stalled(int fd, const void *bytes, size_t size, const Fp8Cancel *cancel,
                              Fp8Error *error);

// Creates or truncates `path`; a FIFO is waited on until it has a reader. /dev/stdout and
// /dev/stderr give those streams as they stand.
bool fp8_open_to_write(int *fd, const char *path, const Fp8Cancel *cancel, Fp8Error *error);

// If `fd` is a pipe, lets it hold more, so that both ends wake less often.
void fp8_widen_pipe(int fd);

// Opens a file without a name, in $TMPDIR.
bool fp8_open_scratch(int *fd, Fp8Error *error);
