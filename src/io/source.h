// Reads at any offset from a file, here or far away, or from a stream: a pipe, or the contents of
// a gzip file. A file may be read from several threads at once, a stream from one at a time.
// Errors name the source.
#pragma once

#include <sys/stat.h>

#include "base/system.h"
#include "io/remote.h"

enum { FP8_PEEK_BYTES = 512 }; // a stream's first bytes can always be read again

typedef struct Fp8Source Fp8Source;

// "-" is standard input. `path` must outlive the source. Unless `stay_open`, a file is opened for
// each read, so that any number of them fit under the descriptor limit.
bool fp8_source_open(Fp8Source **source, const char *path, bool stay_open, const Fp8Cancel *cancel,
                     Fp8Error *error);
// The bytes stay the caller's. Such a source is only read and closed.
bool fp8_source_of_memory(Fp8Source **source, const char *name, const void *bytes, uint64_t size,
                          Fp8Error *error);
bool fp8_source_of_remote(Fp8Source **source, Fp8Remote *remote, uint64_t size,
                          const Fp8Cancel *cancel, Fp8Error *error);
// Gives it a name for messages, and a text that stands for its contents wherever they lie. Both
// must outlive it.
void fp8_source_identify(Fp8Source *source, const char *name, const char *version);
void fp8_source_close(Fp8Source *source);

// Replaces a source by its gunzipped contents, which then own it.
bool fp8_source_gunzip(Fp8Source **source, Fp8Error *error);

// Replaces a source by an empty temporary file, which then owns it and is filled by the caller.
bool fp8_source_stand_in(Fp8Source **source, Fp8Error *error);
// The same, but the file only continues the source, whose size must be known. No read may span
// both.
bool fp8_source_extend(Fp8Source **source, Fp8Error *error);
bool fp8_source_fill(Fp8Source *source, const void *bytes, size_t size, uint64_t offset,
                     Fp8Error *error);

const char *fp8_source_name(const Fp8Source *source);
const char *fp8_source_version(const Fp8Source *source); // NULL unless it was identified
Fp8Remote *fp8_source_remote(const Fp8Source *source);   // NULL if it is read from here
bool fp8_source_is_stream(const Fp8Source *source);
const struct stat *fp8_source_status(const Fp8Source *source); // of the file, when it was opened

// `keep` says that these bytes will be read again. A stream keeps what it has to skip.
bool fp8_source_read(Fp8Source *source, void *bytes, size_t size, uint64_t offset, bool keep,
                     Fp8Error *error);
bool fp8_source_read_some(Fp8Source *source, void *bytes, size_t size, uint64_t offset, bool keep,
                          size_t *got, Fp8Error *error);
// The bytes in place, aligned for any element, until fp8_loan_end. NULL if they have to be read.
const uint8_t *fp8_source_lend(Fp8Source *source, size_t size, uint64_t offset);
void fp8_source_keep_everything(Fp8Source *source);
// For scattered small reads, which a remote file then fetches side by side.
void fp8_source_will_read(Fp8Source *source, uint64_t offset, uint64_t size);
bool fp8_source_will_not_read(Fp8Source *source, Fp8Range range, Fp8Error *error);

// A stream is read to its end for this, and kept.
bool fp8_source_size(Fp8Source *source, uint64_t *size, Fp8Error *error);

// States the size that the headers promise. A shorter file fails here, a shorter stream when it
// ends; if `exactly`, so does a longer one.
bool fp8_source_expect(Fp8Source *source, uint64_t size, bool exactly, Fp8Error *error);

// Confirms that a file did not change, or reads a stream to its end, where its checksum lies.
bool fp8_source_finish(Fp8Source *source, Fp8Error *error);

// How many bytes follow the expected ones; for a stream, known once it is finished.
uint64_t fp8_source_surplus(const Fp8Source *source);
