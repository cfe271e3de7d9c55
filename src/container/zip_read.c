#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"
#include "container/zip.h"
#include "io/inflater.h"

enum { END_BYTES = 22, LOCATOR_BYTES = 20, CENTRAL_BYTES = 46, LOCAL_BYTES = 30 };

enum { WINDOW_BYTES = 256 << 10 }; // holds any entry of the directory

// The directory is read in large pieces, since a read may be a request to a server.
typedef struct {
    Fp8Source *source;
    Fp8Range unread, held;
    uint8_t *window;
} Directory;

static bool fail_damaged(Fp8Error *error) {
    return FP8_FAIL(error, "the zip archive is damaged or truncated; download or save it again");
}

static bool find_directory(Fp8Range *directory, Fp8Arena *arena, Fp8Source *source, uint64_t size) {
    const size_t tail_size = fp8_min(size, LOCATOR_BYTES + END_BYTES + UINT16_MAX);
    uint8_t *tail = FP8_NEW(arena, uint8_t, tail_size);
    if (!tail || !fp8_source_read(source, tail, tail_size, size - tail_size, true, arena->error))
        return false;
    size_t after = tail_size;
    while (after >= END_BYTES && fp8_load_le(tail + after - END_BYTES, 4) != FP8_ZIP_END)
        after--;
    if (after < END_BYTES)
        return fail_damaged(arena->error);
    const uint8_t *end = tail + after - END_BYTES;
    uint64_t bytes = fp8_load_le(end + 12, 4);
    directory->begin = fp8_load_le(end + 16, 4);
    if (end - tail >= LOCATOR_BYTES && fp8_load_le(end - LOCATOR_BYTES, 4) == FP8_ZIP_LOCATOR) {
        uint8_t end64[56];
        const uint64_t offset = fp8_min(fp8_load_le(end - LOCATOR_BYTES + 8, 8), size);
        if (!fp8_source_read(source, end64, sizeof end64, offset, true, arena->error))
            return false;
        bytes = fp8_load_le(end64 + 40, 8);
        directory->begin = fp8_load_le(end64 + 48, 8);
    }
    return (fp8_checked_add(&directory->end, directory->begin, bytes) && directory->end <= size) ||
           fail_damaged(arena->error);
}

// The zip64 field holds, in order, those of the three values that did not fit in 32 bits.
static void widen(uint64_t values[3], const uint8_t *extra, size_t size) {
    while (size >= 4) {
        const size_t length = fp8_min(fp8_load_le(extra + 2, 2), size - 4);
        for (size_t i = 0, at = 0; fp8_load_le(extra, 2) == 1 && i < 3 && at + 8 <= length; i++)
            if (values[i] == UINT32_MAX) {
                values[i] = fp8_load_le(extra + 4 + at, 8);
                at += 8;
            }
        extra += 4 + length;
        size -= 4 + length;
    }
}

// The next `size` unread bytes, until the next call. NULL on failure.
static const uint8_t *peek(Directory *self, size_t size, Fp8Error *error) {
    const uint64_t begin = self->unread.begin;
    if (size > self->unread.end - begin && !fail_damaged(error))
        return NULL;
    if (begin + size > self->held.end) {
        self->held = (Fp8Range){begin, fp8_min(begin + WINDOW_BYTES, self->unread.end)};
        if (!fp8_source_read(self->source, self->window, self->held.end - begin, begin, true,
                             error))
            return NULL;
    }
    return self->window + (begin - self->held.begin);
}

// Leaves the stored range as if the member had no local header.
static bool read_entry(Fp8ZipMember *member, Fp8Arena *arena, Directory *directory) {
    Fp8Error *error = arena->error;
    const uint8_t *entry = peek(directory, CENTRAL_BYTES, error);
    if (!entry)
        return false;
    if (fp8_load_le(entry, 4) != FP8_ZIP_CENTRAL)
        return fail_damaged(error);
    const size_t name_size = fp8_load_le(entry + 28, 2);
    const size_t extra_size = fp8_load_le(entry + 30, 2);
    if (!(entry = peek(directory, CENTRAL_BYTES + name_size + extra_size, error)))
        return false;
    const uint8_t *name = entry + CENTRAL_BYTES;
    directory->unread.begin += CENTRAL_BYTES + name_size + extra_size + fp8_load_le(entry + 32, 2);
    const uint64_t method = fp8_load_le(entry + 10, 2);
    if ((entry[8] & 1) || (method != 0 && method != Z_DEFLATED))
        return FP8_FAIL(error, "the zip archive is encrypted, or compressed by another method than "
                               "deflate; save it with numpy.savez or torch.save");
    enum { SIZE, STORED_SIZE, HEADER_OFFSET };
    uint64_t values[] = {fp8_load_le(entry + 24, 4), fp8_load_le(entry + 20, 4),
                         fp8_load_le(entry + 42, 4)};
    widen(values, name + name_size, extra_size);
    *member = (Fp8ZipMember){.name = fp8_arena_copy(arena, name, name_size),
                             .deflated = method != 0,
                             .crc = (uint32_t)fp8_load_le(entry + 16, 4),
                             .size = values[SIZE],
                             .stored.begin = values[HEADER_OFFSET]};
    return member->name &&
           ((strlen(member->name) == name_size && member->size <= FP8_MAX_SIZE &&
             fp8_checked_add(&member->stored.end, member->stored.begin, values[STORED_SIZE]) &&
             (member->deflated || member->size == values[STORED_SIZE])) ||
            fail_damaged(error));
}

static bool skip_local_header(Fp8Range *stored, Fp8Source *source, uint64_t data_end,
                              Fp8Error *error) {
    uint8_t local[LOCAL_BYTES];
    if (!fp8_source_read(source, local, sizeof local, fp8_min(stored->begin, data_end), true,
                         error))
        return false;
    const uint64_t size = sizeof local + fp8_load_le(local + 26, 2) + fp8_load_le(local + 28, 2);
    *stored = (Fp8Range){stored->begin + size, stored->end + size};
    return (fp8_load_le(local, 4) == FP8_ZIP_LOCAL && stored->end <= data_end) ||
           fail_damaged(error);
}

static int by_place(const void *a, const void *b) {
    const uint64_t x = ((const Fp8ZipMember *)a)->stored.begin;
    const uint64_t y = ((const Fp8ZipMember *)b)->stored.begin;
    return (x > y) - (x < y);
}

bool fp8_zip_list(Fp8ZipMembers *members, Fp8Arena *arena, Fp8Source *source) {
    uint64_t size;
    Directory directory = {.source = source, .window = FP8_NEW(arena, uint8_t, WINDOW_BYTES)};
    if (!directory.window || !fp8_source_size(source, &size, arena->error) ||
        !find_directory(&directory.unread, arena, source, size))
        return false;
    const uint64_t data_end = directory.unread.begin;
    while (directory.unread.begin < directory.unread.end) {
        Fp8ZipMember member;
        if (members->count == FP8_MAX_TENSORS)
            return FP8_FAIL(arena->error,
                            "there are more tensors than the limit of %d; split the file",
                            FP8_MAX_TENSORS);
        if (!read_entry(&member, arena, &directory) || !FP8_APPEND(arena, *members, member))
            return false;
    }
    for (size_t i = 0; i < members->count; i++)
        fp8_source_will_read(source, members->items[i].stored.begin, LOCAL_BYTES);
    for (size_t i = 0; i < members->count; i++)
        if (!skip_local_header(&members->items[i].stored, source, data_end, arena->error))
            return false;
    if (members->count)
        qsort(members->items, members->count, sizeof *members->items, by_place);
    for (size_t i = 1; i < members->count; i++)
        if (members->items[i].stored.begin < members->items[i - 1].stored.end)
            return fail_damaged(arena->error);
    return true;
}

// Reads on from `offset` within the member; `inflater` is NULL for a stored one.
static bool read_next(uint8_t *bytes, size_t size, uint64_t offset, Fp8Inflater *inflater,
                      Fp8Source *source, const Fp8ZipMember *member, Fp8Error *error) {
    size_t got;
    if (offset + size > member->size)
        return fail_damaged(error);
    if (!inflater)
        return fp8_source_read(source, bytes, size, member->stored.begin + offset, true, error);
    return fp8_inflater_read(inflater, bytes, size, &got, error) &&
           (got == size || fail_damaged(error));
}

bool fp8_zip_read(uint8_t *bytes, size_t size, Fp8Source *source, const Fp8ZipMember *member,
                  Fp8Error *error) {
    Fp8Inflater *inflater = NULL;
    const bool ok = (!member->deflated || fp8_inflater_open(&inflater, fp8_source_read_some, source,
                                                            member->stored, false, error)) &&
                    read_next(bytes, size, 0, inflater, source, member, error);
    fp8_inflater_close(inflater);
    return ok;
}

bool fp8_zip_extract(Fp8Source *copy, uint64_t offset, Fp8Source *source,
                     const Fp8ZipMember *member, Fp8Error *error) {
    uint8_t bytes[64 << 10];
    Fp8Inflater *inflater = NULL;
    bool ok = !member->deflated || fp8_inflater_open(&inflater, fp8_source_read_some, source,
                                                     member->stored, false, error);
    uLong crc = 0;
    for (uint64_t done = 0; ok && done < member->size; done += sizeof bytes) {
        const size_t size = fp8_min(sizeof bytes, member->size - done);
        ok = read_next(bytes, size, done, inflater, source, member, error) &&
             (!copy || fp8_source_fill(copy, bytes, size, offset + done, error));
        crc = ok ? crc32_z(crc, bytes, size) : 0;
    }
    fp8_inflater_close(inflater);
    return ok && (crc == member->crc || FP8_FAIL(error,
                                                 "the member %s fails its CRC check, so the "
                                                 "archive is damaged; download or save it again",
                                                 member->name));
}
