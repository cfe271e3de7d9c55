// Files that lie far away. Threads of their own fetch them in large pieces, ahead of the readers as
// far as those have said what they will read. Such forecasts only make it faster: any byte can be
// read at any time, from any thread. Nothing here knows a protocol.
#pragma once

#include "io/transport.h"

typedef struct Fp8Fetcher Fp8Fetcher;
typedef struct Fp8Remote Fp8Remote;

bool fp8_fetcher_open(Fp8Fetcher **fetcher, Fp8Transport transport, const Fp8Cancel *cancel,
                      Fp8Error *error);
void fp8_fetcher_close(Fp8Fetcher *fetcher);

// It lasts as long as the fetcher. `file` is for the transport.
bool fp8_remote_open(Fp8Remote **remote, Fp8Fetcher *fetcher, void *file, uint64_t size,
                     Fp8Error *error);

// The range lies within the file. `keep` says that these bytes will be read again.
bool fp8_remote_read(Fp8Remote *remote, void *bytes, size_t size, uint64_t offset, bool keep,
                     Fp8Error *error);

// Starts to fetch the first bytes, and then up to the offset that `header_end` finds in those.
void fp8_remote_peek(Fp8Remote *remote, Fp8HeaderEnd *header_end);

// For scattered small reads: all that were announced are fetched side by side at the next read.
void fp8_remote_announce(Fp8Remote *remote, Fp8Range range);
bool fp8_remote_expects(Fp8Remote *remote, uint64_t offset); // it is here or on its way

// Claimed ranges are fetched in the order of the claims, from `start` on, and held until they are
// released or read without `keep`. `bytes_to_follow` is about how much will be claimed after this.
void fp8_remote_claim(Fp8Remote *remote, Fp8Range range, uint64_t bytes_to_follow);
void fp8_remote_start(Fp8Remote *remote); // all files of its fetcher
void fp8_remote_release(Fp8Remote *remote, Fp8Range range);

// For several passes over the file. It has no effect once temporary space would get short.
void fp8_remote_keep_everything(Fp8Remote *remote);
