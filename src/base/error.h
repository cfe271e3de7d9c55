// A fallible function returns false and fills an Fp8Error.
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "fp8conv/fp8conv.h"

#define FP8_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// Decisions go by the kind; the text is only for people.
typedef enum {
    FP8_ERROR_INPUT, // the files are at fault
    FP8_ERROR_USAGE,
    // From here on the surroundings are at fault, so another try may go better.
    FP8_ERROR_NOT_FOUND,
    FP8_ERROR_SYSTEM,
    FP8_ERROR_MEMORY,
    FP8_ERROR_INTERRUPTED,
    FP8_ERROR_PIPE_CLOSED,
    FP8_ERROR_NO_DEVICE,
    FP8_ERROR_OUTPUT_TAKEN, // by another run, or by an earlier one's result
} Fp8ErrorKind;

typedef struct {
    Fp8ErrorKind kind;
    int system_error; // errno or 0, for wording the message anew
    char file[1024];  // empty where none is concerned
    char tensor[512];
    char message[2048]; // the cause, then the remedy
} Fp8Error;

// A `system_error` other than 0 sets the kind, and its meaning is appended.
FP8_PRINTF(4)
void fp8_error_set(Fp8Error *error, Fp8ErrorKind kind, int system_error, const char *format, ...);

static inline bool fp8_error_is_transient(const Fp8Error *error) {
    return error->kind >= FP8_ERROR_NOT_FOUND;
}

// Names the file and the tensor, unless the error already does. Either may be NULL.
void fp8_error_locate(Fp8Error *error, const char *file, const char *tensor);

// These are false, for `return FP8_FAIL(...)`.
#define FP8_FAIL_AS(error, kind, ...) (fp8_error_set(error, kind, 0, __VA_ARGS__), false)
#define FP8_FAIL(error, ...) FP8_FAIL_AS(error, FP8_ERROR_INPUT, __VA_ARGS__)
#define FP8_FAIL_USAGE(error, ...) FP8_FAIL_AS(error, FP8_ERROR_USAGE, __VA_ARGS__)
#define FP8_FAIL_SYSTEM(error, code, ...) \
    (fp8_error_set(error, FP8_ERROR_INPUT, code, __VA_ARGS__), false)
#define FP8_FAIL_MEMORY(error) FP8_FAIL_SYSTEM(error, ENOMEM, "out of memory")
#define FP8_LOCATE(error, file, tensor) (fp8_error_locate(error, file, tensor), false)
