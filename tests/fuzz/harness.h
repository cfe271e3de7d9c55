// What the fuzz targets share. Their current folder is a private one below $TMPDIR, and their stdin
// is empty.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fp8conv/fp8conv.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) fuzz_require(condition, #condition)
void fuzz_require(bool holds, const char *condition);

// Empties the current folder.
void fuzz_clear(void);

// Creates the file, and its folder if that is missing.
void fuzz_write(const char *path, const void *data, size_t size);

// Copies the file or flat folder `name` from the fixtures that seeds.py wrote to `path`.
void fuzz_copy_fixture(const char *path, const char *name);

// Runs only the parsers, which is many times quicker than a job. True if a job could read the
// input.
bool fuzz_parse(const char *path);

// Runs a job, and requires a report that is JSON and, on failure, a message.
Fp8Status fuzz_run_arguments(int count, const char *const *arguments);

// The same for a command line of words between single spaces, on one CPU thread.
Fp8Status fuzz_run(const char *line);
