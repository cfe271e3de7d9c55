// Where an output's bytes go. The outline's literals are the sink's own business; the caller
// writes every other byte exactly once. The descriptor and the outline stay the caller's.
#ifndef FP8_IO_SINK_H
#define FP8_IO_SINK_H

#include "base/system.h"
#include "io/digest.h"
#include "io/outline.h"

typedef struct Fp8Sink Fp8Sink;

struct Fp8Sink {
    // Each extent starts where the one before it ends.
    bool (*write)(Fp8Sink *sink, const Fp8Extent *extents, size_t count, Fp8Error *error);
    bool (*finish)(Fp8Sink *sink, Fp8Error *error); // fails if any byte is missing
    void (*close)(Fp8Sink *sink);
};

// For an empty regular file, from any number of threads. It keeps about `mapped_bytes` of the file
// resident; with 0 it maps none. `digest` may be NULL; else it is set when the sink is finished. On
// failure `*sink` may still need closing.
bool fp8_placed_sink_open(Fp8Sink **sink, int fd, const Fp8Outline *outline, uint64_t mapped_bytes,
                          Fp8Digest *digest, Fp8Error *error);

// For anything, from one thread at a time. Bytes that come early wait in a spool.
bool fp8_ordered_sink_open(Fp8Sink **sink, int fd, const Fp8Outline *outline, unsigned threads,
                           const Fp8Cancel *cancel, Fp8Error *error);

#define FP8_FAIL_INCOMPLETE(error) \
    FP8_FAIL(error, "the output does not have the planned bytes; this is a bug in fp8conv")

#endif
