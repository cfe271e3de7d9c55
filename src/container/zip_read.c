#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"
#include "container/zip.h"
#include "io/inflater.h"

enum { END_BYTES = 22, LOCATOR_BYTES = 20, CENTRAL_BYTES = 46, LOCAL_BYTES = 30 };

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

static bool read_entry(Fp8ZipMember *member, Fp8Arena *arena, Fp8Source *source, Fp8Range *unread,
                       uint64_t data_end, uint8_t *scratch) {
    Fp8Error *error = arena->error;
    uint8_t entry[CENTRAL_BYTES];
    if (!fp8_source_read(source, entry, sizeof entry, unread->begin, true, error))
        return false;
    if (fp8_load_le(entry, 4) != FP8_ZIP_CENTRAL)
        return fail_damaged(error);
    const size_t name_size = fp8_load_le(entry + 28, 2);
    const size_t extra_size = fp8_load_le(entry + 30, 2);
    if (!fp8_source_read(source, scratch, name_size + extra_size, unread->begin + sizeof entry,
                         true, error))
        return false;
    unread->begin += sizeof entry + name_size + extra_size + fp8_load_le(entry + 32, 2);
    const uint64_t method = fp8_load_le(entry + 10, 2);
    if ((entry[8] & 1) || (method != 0 && method != Z_DEFLATED))
        return FP8_FAIL(error, "the zip archive is encrypted, or compressed by another method than "
                               "deflate; save it with numpy.savez or savez_compressed");
    enum { SIZE, STORED_SIZE, HEADER_OFFSET };
    uint64_t values[] = {fp8_load_le(entry + 24, 4), fp8_load_le(entry + 20, 4),
                         fp8_load_le(entry + 42, 4)};
    widen(values, scratch + name_size, extra_size);
    *member = (Fp8ZipMember){.name = fp8_arena_copy(arena, scratch, name_size),
                             .deflated = method != 0,
                             .crc = (uint32_t)fp8_load_le(entry + 16, 4),
                             .size = values[SIZE]};
    uint8_t local[LOCAL_BYTES];
    if (!member->name || !fp8_source_read(source, local, sizeof local,
                                          fp8_min(values[HEADER_OFFSET], data_end), true, error))
        return false;
    member->stored.begin = values[HEADER_OFFSET] + sizeof local + fp8_load_le(local + 26, 2) +
                           fp8_load_le(local + 28, 2);
    return (fp8_load_le(local, 4) == FP8_ZIP_LOCAL && strlen(member->name) == name_size &&
            fp8_checked_add(&member->stored.end, member->stored.begin, values[STORED_SIZE]) &&
            member->stored.end <= data_end && member->size <= FP8_MAX_SIZE &&
            (member->deflated || member->size == values[STORED_SIZE])) ||
           fail_damaged(error);
}

static int by_place(const void *a, const void *b) {
    const uint64_t x = ((const Fp8ZipMember *)a)->stored.begin;
    const uint64_t y = ((const Fp8ZipMember *)b)->stored.begin;
    return (x > y) - (x < y);
}

bool fp8_zip_list(Fp8ZipMembers *members, Fp8Arena *arena, Fp8Source *source) {
    uint64_t size;
    Fp8Range unread;
    uint8_t *scratch = FP8_NEW(arena, uint8_t, 2 * UINT16_MAX);
    if (!scratch || !fp8_source_size(source, &size, arena->error) ||
        !find_directory(&unread, arena, source, size))
        return false;
    for (const uint64_t data_end = unread.begin; unread.begin < unread.end;) {
        Fp8ZipMember member;
        if (members->count == FP8_MAX_TENSORS)
            return FP8_FAIL(arena->error,
                            "there are more tensors than the limit of %d; split the file",
                            FP8_MAX_TENSORS);
        if (!read_entry(&member, arena, source, &unread, data_end, scratch) ||
            !FP8_APPEND(arena, *members, member))
            return false;
    }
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
