// The zip archives that .npz files are: stored and deflated members, with or without zip64.
#pragma once

#include "container/container.h"

typedef struct {
    const char *name;
    bool deflated;
    uint32_t crc;
    uint64_t size;   // of its contents
    Fp8Range stored; // where they lie in the archive
} Fp8ZipMember;

typedef FP8_LIST(Fp8ZipMember) Fp8ZipMembers;

// In the order of their bytes. A stream is read to its end for this, since the directory is there.
bool fp8_zip_list(Fp8ZipMembers *members, Fp8Arena *arena, Fp8Source *source);

// Reads the first `size` bytes of a member's contents.
bool fp8_zip_read(uint8_t *bytes, size_t size, Fp8Source *source, const Fp8ZipMember *member,
                  Fp8Error *error);

// Checks a member's size and CRC, and copies its contents to `offset` in `copy` unless that is
// NULL.
bool fp8_zip_extract(Fp8Source *copy, uint64_t offset, Fp8Source *source,
                     const Fp8ZipMember *member, Fp8Error *error);

// Lays out stored members one by one, in a form that a pipe can take. Zero all but the first two
// fields to start. Finishing frees the writer's memory, and must also follow a failure.
typedef struct {
    Fp8Framing *framing;
    Fp8Arena *arena;
    Fp8Text directory;
    FP8_LIST(size_t) crc_offsets; // within the directory
} Fp8ZipWriter;

// The member holds `start`, followed by the tensor's bytes if there is a tensor.
bool fp8_zip_add(Fp8ZipWriter *writer, const char *name, const Fp8Text *start, Fp8Tensor *tensor);
bool fp8_zip_finish(Fp8ZipWriter *writer);

enum {
    FP8_ZIP_LOCAL = 0x04034B50,
    FP8_ZIP_DESCRIPTOR = 0x08074B50,
    FP8_ZIP_CENTRAL = 0x02014B50,
    FP8_ZIP_END = 0x06054B50,
    FP8_ZIP_END64 = 0x06064B50,
    FP8_ZIP_LOCATOR = 0x07064B50,
};
