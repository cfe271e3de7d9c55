// Where an output's bytes go. The framing's head and literals are the sink's own business; the
// caller writes every other byte exactly once. The descriptor and the framing stay the caller's.
#pragma once

#include "base/system.h"
#include "io/digest.h"
#include "io/framing.h"

typedef struct Fp8Sink Fp8Sink;

struct Fp8Sink {
    bool (*write)(Fp8Sink *sink, Fp8Extent extent, Fp8Error *error);
    bool (*finish)(Fp8Sink *sink, Fp8Error *error); // fails if any byte is missing
    void (*close)(Fp8Sink *sink);
};

// For an empty regular file, from any number of threads. It keeps about `mapped_bytes` of the file
// resident; with 0 it maps none. `digest` may be NULL; else it is set when the sink is finished. On
// failure `*sink` may still need closing.
bool fp8_placed_sink_open(Fp8Sink **sink, int fd, const Fp8Framing *framing, uint64_t mapped_bytes,
                          Fp8Digest *digest, Fp8Error *error);

// For anything, from one thread at a time. Bytes that come early wait in a spool.
bool fp8_ordered_sink_open(Fp8Sink **sink, int fd, const Fp8Framing *framing, unsigned threads,
                           const Fp8Cancel *cancel, Fp8Error *error);

// A set of files, by index, for a writer that knows no paths. The sinks stay the set's. From any
// thread; a file is opened once, and finished after its last write.
typedef struct Fp8SinkSet {
    bool is_stream; // what is written cannot be taken back, and must come in order
    // `mapped_bytes` as above.
    bool (*open)(struct Fp8SinkSet *set, size_t index, uint64_t mapped_bytes, Fp8Sink **sink,
                 Fp8Error *error);
    bool (*finish)(struct Fp8SinkSet *set, size_t index, Fp8Error *error);
    void (*locate)(const struct Fp8SinkSet *set, size_t index, Fp8Error *error); // names the file
} Fp8SinkSet;

#define FP8_FAIL_INCOMPLETE(error) \
    FP8_FAIL(error, "the output does not have the planned bytes; this is a bug in fp8conv")
