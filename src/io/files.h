// Paths, folders and small files. Functions that take an arena report through its error.
#pragma once

#include <sys/stat.h>

#include "base/arena.h"
#include "base/system.h"
#include "io/framing.h"

char *fp8_path_join(Fp8Arena *arena, const char *folder, const char *name); // either may be ""
char *fp8_path_parent(Fp8Arena *arena, const char *path);                   // "." at least
char *fp8_path_trim(Fp8Arena *arena, const char *path);                     // of final slashes

// The absolute path without links, as far as it exists.
char *fp8_path_resolve(Fp8Arena *arena, const char *path);
char *fp8_path_written_through(Fp8Arena *arena, const char *path); // follows dangling links too

// For resolved paths. A folder counts as within itself.
bool fp8_path_is_within(const char *path, const char *folder);

// False for an absolute path, one with a ".." part, and one that Windows would read as either.
bool fp8_path_stays_inside(const char *path);

bool fp8_is_standard_output(const char *path); // accepts NULL

// Standard output or error, a descriptor, a device or a FIFO: what cannot be replaced by renaming.
bool fp8_is_written_in_place(const char *path);

bool fp8_path_exists(const char *path); // a dangling link does
bool fp8_is_folder(const char *path);
bool fp8_is_special_file(const char *path); // a device, FIFO or socket
bool fp8_is_mount_point(const char *path);

static inline bool fp8_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool fp8_folder_list(Fp8Strings *names, Fp8Arena *arena, const char *path); // sorted
bool fp8_folder_make(const char *path, Fp8Error *error);                    // parents too

// Flushes a file, or a folder and all below it, to disk.
bool fp8_sync_tree(Fp8Arena *arena, const char *path);
bool fp8_sync_path(const char *path, Fp8Error *error);

// Whether a file has this size, and these bytes in it. True if that cannot be told.
bool fp8_file_fits(const char *path, uint64_t size, Fp8Extent extent);

// Whether two files, or two folders and all below them, have the same names and bytes.
bool fp8_trees_equal(bool *equal, Fp8Arena *arena, const char *a, const char *b);
