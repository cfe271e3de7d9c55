// A fallible function returns false and fills an Fp8Error.
#ifndef FP8_BASE_ERROR_H
#define FP8_BASE_ERROR_H

#include <errno.h>
#include <stdbool.h>

#include "fp8conv/fp8conv.h"

#define FP8_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct {
    Fp8Status status;
    int system_error; // errno, or 0
    char file[1024];  // empty where none is concerned
    char tensor[512];
    char message[2048]; // the cause, then the remedy
} Fp8Error;

FP8_PRINTF(4)
void fp8_error_set(Fp8Error *error, Fp8Status status, int system_error, const char *format, ...);

// Names the file and the tensor, unless the error already does. Either may be NULL.
void fp8_error_locate(Fp8Error *error, const char *file, const char *tensor);

// These are false, for `return FP8_FAIL(...)`. FP8_FAIL_SYSTEM appends what the errno means.
#define FP8_FAIL(error, ...) (fp8_error_set(error, FP8_FAILED, 0, __VA_ARGS__), false)
#define FP8_FAIL_SYSTEM(error, code, ...) \
    (fp8_error_set(error, FP8_FAILED, code, __VA_ARGS__), false)
#define FP8_FAIL_USAGE(error, ...) (fp8_error_set(error, FP8_MISUSE, 0, __VA_ARGS__), false)
#define FP8_FAIL_MEMORY(error) FP8_FAIL_SYSTEM(error, ENOMEM, "out of memory")
#define FP8_LOCATE(error, file, tensor) (fp8_error_locate(error, file, tensor), false)

#endif
