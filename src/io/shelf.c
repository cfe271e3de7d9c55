#include "io/shelf.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "io/descriptor.h"

bool fp8_shelf_reserve(Fp8Place *place, Fp8Shelf *shelf, Fp8Arena *arena, uint64_t size) {
    *place = (Fp8Place){0};
    if (size <= FP8_SMALL_BLOCK)
        return (place->memory = malloc(size)) || FP8_FAIL_MEMORY(arena->error);
    if (!shelf->is_open && !fp8_open_scratch(&shelf->fd, arena->error))
        return false;
    shelf->is_open = true;
    place->offset = shelf->vacant.count ? shelf->vacant.items[--shelf->vacant.count] : shelf->end;
    shelf->end = fp8_max(shelf->end, place->offset + FP8_LARGEST_BLOCK);
    return true;
}

void fp8_shelf_vacate(Fp8Shelf *shelf, Fp8Arena *arena, Fp8Place *place) {
    if (place->memory) {
        free(place->memory);
    } else {
        // Pages that are given up in time never reach the disk.
        (void)fallocate(shelf->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)place->offset,
                        FP8_LARGEST_BLOCK);
        (void)FP8_APPEND(arena, shelf->vacant, place->offset);
    }
    *place = (Fp8Place){0};
}

bool fp8_shelf_write(const Fp8Shelf *shelf, Fp8Place place, const void *bytes, size_t size,
                     uint64_t offset, Fp8Error *error) {
    if (place.memory)
        memcpy(place.memory + offset, bytes, size);
    return place.memory || fp8_write_at(shelf->fd, bytes, size, place.offset + offset, error) ||
           FP8_FAIL_SYSTEM(error, error->system_error,
                           "cannot hold part of the download in a temporary file ($TMPDIR)");
}

bool fp8_shelf_read(const Fp8Shelf *shelf, Fp8Place place, void *bytes, size_t size,
                    uint64_t offset, Fp8Error *error) {
    size_t got = size;
    if (place.memory)
        memcpy(bytes, place.memory + offset, size);
    else if (!fp8_read_at(shelf->fd, bytes, size, place.offset + offset, &got, error))
        return false;
    return got == size || FP8_FAIL_SYSTEM(error, EIO, "a temporary file ($TMPDIR) lost bytes");
}

uint64_t fp8_shelf_free_bytes(void) {
    Fp8Error ignored;
    struct statvfs status;
    int fd;
    if (!fp8_open_scratch(&fd, &ignored))
        return 0;
    const bool known = fstatvfs(fd, &status) == 0;
    close(fd);
    return known ? (uint64_t)status.f_bavail * status.f_frsize : 0;
}

void fp8_shelf_close(Fp8Shelf *shelf) {
    if (shelf->is_open)
        close(shelf->fd);
    *shelf = (Fp8Shelf){0};
}
